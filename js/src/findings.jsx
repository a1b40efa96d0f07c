// What did not stop the cell but may disappoint, worst first.
/** @import { Finding, FindingBrief } from "./types" */
import { useState } from "preact/hooks";
import { useServices } from "./context.js";
import { count } from "./format.js";
import { Hints } from "./overview.jsx";
import { Workarounds } from "./remedies.jsx";
import { Icon } from "./ui/icon.jsx";
import { cellAt } from "./ui/new-cell.jsx";
import { Prose } from "./ui/prose.jsx";
import { Snippet } from "./ui/snippet.jsx";

const AT_FIRST = 5;

export function Findings() {
  const { payload, loadWhole } = useServices();
  const [all, setAll] = useState(false);
  const { findings, failures } = payload.record;
  const shown = payload.findings.slice(0, all ? undefined : AT_FIRST);
  const hidden = payload.counts.findings - shown.length;
  if (shown.length === 0) return null;
  const showAll = () => {
    setAll(true);
    loadWhole();
  };
  return (
    <ol class="findings" aria-label="Findings">
      {shown.map((brief, index) => (
        <Item
          key={brief.headline + index}
          brief={brief}
          finding={findings.at(index)}
          leads={index === 0 && brief.serious && failures.length === 0 && !payload.profile}
        />
      ))}
      {hidden > 0 && (
        <li>
          <button type="button" class="link" aria-disabled={all} onClick={showAll}>
            … and {count(hidden, "more finding")}
          </button>
        </li>
      )}
    </ol>
  );
}

/** @param {{ brief: FindingBrief, finding: Finding | undefined, leads: boolean }} props */
function Item({ brief, finding, leads }) {
  const { payload } = useServices();
  const [chosen, choose] = useState(/** @type {boolean | null} */ (null));
  const open = chosen ?? (leads || brief.offers.length > 0 || Boolean(finding?.fix_note));
  return (
    <li class="finding">
      <button type="button" class="finding-line" aria-expanded={open} onClick={() => choose(!open)}>
        <Icon name={brief.serious ? "warning" : "idle"} />
        <span>
          <span class={brief.serious ? "serious" : undefined}>
            <Prose text={brief.headline} />
          </span>{" "}
          <span class="muted where">{brief.where}</span>
        </span>
        <Icon name="chevron" />
      </button>
      {open && (
        <div class="finding-body">
          {brief.source && (
            <div class="pane">
              <Snippet {...brief.source} label={brief.source.title} />
              {brief.other_locations.length > 0 && (
                <div class="pane-foot">See also {brief.other_locations.join("; ")}</div>
              )}
            </div>
          )}
          <Hints hints={brief.hints} />
          {finding && (
            <Workarounds
              of={finding}
              offers={brief.offers}
              position={cellAt(payload, payload.cell, "above")}
            />
          )}
          {brief.detail && (
            <details class="attempts">
              <summary>What torch said</summary>
              <pre>{brief.detail}</pre>
            </details>
          )}
        </div>
      )}
    </li>
  );
}
