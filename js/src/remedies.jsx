// What the searches for a workaround and for a small script found.
/** @import { Failure, Offered, Position } from "./types" */
import { useServices } from "./context.js";
import { count } from "./format.js";
import { Listing } from "./ui/listing.jsx";
import { failedCell } from "./ui/new-cell.jsx";
import { Pane } from "./ui/pane.jsx";
import { Note, Prose } from "./ui/prose.jsx";
import { Snippet } from "./ui/snippet.jsx";
import { Workaround } from "./workaround.jsx";

/** @param {{ index: number }} props */
export function FailureWorkarounds({ index }) {
  const { payload } = useServices();
  return (
    <Workarounds
      offered={payload.remedies[index].offered}
      attempts={payload.record.failures[index].attempts}
      position={failedCell(payload, index, "above")}
    />
  );
}

/**
 * A repro may crash on purpose, so it has no button that puts it in a cell.
 * @param {{ index: number }} props
 */
export function Repro({ index }) {
  const { payload } = useServices();
  const { repro } = payload.record.failures[index];
  const { repro_note, repro_is_cut } = payload.remedies[index];
  if (!repro) return repro_note ? <Note text={repro_note} /> : null;
  // Only a Snippet can be selected with the mouse from end to end, but it draws every line.
  const Script = repro.split("\n").length > 300 ? Listing : Snippet;
  return (
    <Pane title="Script that reproduces it" name="repro.py" text={() => repro} cut={repro_is_cut}>
      <Script text={repro} language="python" label="Script that reproduces it" />
      {repro_note && (
        <div class="pane-foot">
          <Prose text={repro_note} />
          {repro_is_cut && " Only a part shows here; copy and download give all of it."}
        </div>
      )}
    </Pane>
  );
}

/** @param {{ offered: Offered, attempts: Failure["attempts"], position: Position }} props */
export function Workarounds({ offered: { offers, notes }, attempts, position }) {
  return (
    <>
      {offers.map((offer, at) => (
        <Workaround key={at} offer={offer} position={position} first={at === 0} />
      ))}
      {notes.map((note, at) => (
        <Note key={at} text={note} />
      ))}
      {attempts.length > 0 && (
        <details class="attempts">
          <summary>Tried {count(attempts.length, "change")}</summary>
          <dl class="facts">
            {attempts.map(({ title, outcome }, at) => (
              <div key={at}>
                <dt>
                  <Prose text={title} />
                </dt>
                <dd>
                  <Prose text={outcome} />
                </dd>
              </div>
            ))}
          </dl>
        </details>
      )}
    </>
  );
}
