/** @import { Failure, Finding, Offer } from "./types" */
/** @import { Position } from "./jupyter.js" */
import { Fragment } from "preact";
import { useServices } from "./context.js";
import { count } from "./format.js";
import { Diff } from "./ui/diff.jsx";
import { Listing } from "./ui/listing.jsx";
import { failedCell, NewCellButton } from "./ui/new-cell.jsx";
import { Pane, PaneHead } from "./ui/pane.jsx";
import { Note, Prose } from "./ui/prose.jsx";
import { Snippet } from "./ui/snippet.jsx";

/**
 * What the searches for a workaround and for a small script found.
 * @param {{ failure: Failure, index: number }} props
 */
export function Remedies({ failure, index }) {
  const { payload } = useServices();
  const { repro, repro_note } = failure;
  const { offers, repro_is_cut } = payload.remedies[index];
  // Only a Snippet can be selected with the mouse from end to end, but it draws every line.
  const Script = repro && repro.split("\n").length > 300 ? Listing : Snippet;
  return (
    <>
      <Workarounds of={failure} offers={offers} position={failedCell(payload, index, "above")} />
      {/* A repro may crash on purpose, so it has no button that puts it in a cell. */}
      {repro && (
        <Pane title="Script that reproduces it" name="repro.py" text={() => repro} cut={repro_is_cut}>
          <Script text={repro} language="python" label="Script that reproduces it" />
          {repro_note && (
            <div class="pane-foot">
              <Prose text={repro_note} />
            </div>
          )}
        </Pane>
      )}
      {!repro && repro_note && <Note text={repro_note} />}
    </>
  );
}

/** @param {{ of: Failure | Finding, offers: Offer[], position: Position }} props */
export function Workarounds({ of: { attempts, fix_note, workarounds }, offers, position }) {
  const hidden = workarounds.length - offers.length;
  return (
    <>
      {offers.map((offer, at) => (
        <Workaround key={at} offer={offer} position={position} first={at === 0} />
      ))}
      {hidden > 0 && <Note text={`… and ${count(hidden, "more workaround")}`} />}
      {fix_note && <Note text={fix_note} />}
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

/** @param {{ offer: Offer, position: Position, first: boolean }} props */
function Workaround({ offer, position, first }) {
  const { host } = useServices();
  const { code, diffs, cells, cut } = offer;
  const title = `Workaround: ${offer.title}`;
  const button = host.live && cells.length > 0 && (
    <NewCellButton cells={cells} cut={cut} position={position} primary={first}>
      {cells.length > 1 ? `Put in ${cells.length} new cells` : "Put in a new cell"}
    </NewCellButton>
  );
  return (
    <div class="pane workaround">
      {code ? (
        <>
          <PaneHead
            title={<Prose text={title} />}
            name="workaround.py"
            text={() => code}
            cut={cut}
            tools={button}
          />
          <Snippet text={code} language="python" label={title} />
        </>
      ) : (
        <div class="pane-head">
          <span class="title">
            <Prose text={title} />
          </span>
          {button}
        </div>
      )}
      {diffs.map(({ file, text, cell }, at) => (
        <Fragment key={at}>
          <PaneHead
            title={
              <span class="muted">
                Change {file}
                {cell === null && ", which is left for you to edit"}
              </span>
            }
            name={cell === null ? `${file.split(/[\\/]/).at(-1)}.diff` : "edited_cell.py"}
            text={() => cell ?? `${text}\n`}
            cut={cut}
          />
          <Diff text={text} label={`Change to ${file} for ${offer.title}`} />
        </Fragment>
      ))}
      <div class="pane-foot">
        <Prose text={`${offer.cost} ${offer.proof}`} />
      </div>
    </div>
  );
}
