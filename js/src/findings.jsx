// What did not stop the cell but may disappoint, worst first.
/** @import { FindingBrief } from "./types" */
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
  const { failures } = payload.record;
  const shown = [...payload.findings.entries()].filter(
    ([index, brief]) => all || index < AT_FIRST || brief.searched,
  );
  const hidden = payload.counts.findings - shown.length;
  if (shown.length === 0) return null;
  const showAll = () => {
    setAll(true);
    loadWhole();
  };
  return (
    <ol class="findings" aria-label="Findings">
      {shown.map(([index, brief]) => (
        <Item
          key={brief.headline + index}
          brief={brief}
          index={index}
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

/** @param {{ brief: FindingBrief, index: number, leads: boolean }} props */
function Item({ brief, index, leads }) {
  const [chosen, choose] = useState(/** @type {boolean | null} */ (null));
  const open = chosen ?? (leads || brief.searched);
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
          <FindingWorkarounds index={index} />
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

/** @param {{ index: number }} props */
export function FindingWorkarounds({ index }) {
  const { payload } = useServices();
  return (
    <Workarounds
      offered={payload.findings[index].offered}
      attempts={payload.record.findings.at(index)?.attempts ?? []}
      position={cellAt(payload, payload.cell, "above")}
    />
  );
}
