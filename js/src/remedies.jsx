/** @import { Failure } from "./types" */
import { useServices } from "./context.js";
import { count } from "./format.js";
import { Icon } from "./ui/icon.jsx";
import { Pane } from "./ui/pane.jsx";
import { Snippet } from "./ui/snippet.jsx";

/**
 * What the searches for a workaround and for a small script found.
 * @param {{ failure: Failure }} props
 */
export function Remedies({ failure }) {
  const { workarounds, attempts, fix_note, repro, repro_note } = failure;
  return (
    <>
      {workarounds.map(({ title, code, cost }, index) => (
        <Script key={index} title={`Workaround: ${title}`} name="workaround.py" code={code} note={cost} />
      ))}
      {fix_note && <Note text={fix_note} />}
      {attempts.length > 0 && (
        <details class="attempts">
          <summary>Tried {count(attempts.length, "change")}</summary>
          <dl class="facts">
            {attempts.map(({ title, outcome }, index) => (
              <div key={index}>
                <dt>{title}</dt>
                <dd>{outcome}</dd>
              </div>
            ))}
          </dl>
        </details>
      )}
      {repro && <Script title="Script that reproduces it" name="repro.py" code={repro} note={repro_note} />}
      {!repro && repro_note && <Note text={repro_note} />}
    </>
  );
}

/** @param {{ title: string, name: string, code: string, note: string | null }} props */
function Script({ title, name, code, note }) {
  const { host, newCell } = useServices();
  // A repro may crash on purpose, so only workarounds get a cell: above, since they must run first.
  const tools = host.live && name === "workaround.py" && (
    <button type="button" class="button primary" onClick={() => newCell(code.trimEnd(), "above")}>
      Put in a new cell
    </button>
  );
  return (
    <Pane title={title} name={name} text={() => code} tools={tools}>
      <Snippet text={code} language="python" label={title} />
      {note && <div class="pane-foot">{note}</div>}
    </Pane>
  );
}

/** @param {{ text: string }} props */
function Note({ text }) {
  return (
    <p class="hint muted">
      <Icon name="idle" />
      <span>{text}</span>
    </p>
  );
}
