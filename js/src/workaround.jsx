/** @import { Offer, Position } from "./types" */
import { Fragment } from "preact";
import { useServices } from "./context.js";
import { fromBase64 } from "./transfer.js";
import { Diff } from "./ui/diff.jsx";
import { Icon } from "./ui/icon.jsx";
import { NewCellButton } from "./ui/new-cell.jsx";
import { PaneHead } from "./ui/pane.jsx";
import { Prose } from "./ui/prose.jsx";
import { Snippet } from "./ui/snippet.jsx";

/** @param {{ offer: Offer, position: Position, first: boolean }} props */
export function Workaround({ offer, position, first }) {
  const { code, cut } = offer;
  const label = `Workaround: ${offer.title}`;
  const title = (
    <>
      <Prose text={label} />
      {offer.differs.map((difference, at) => (
        <span key={at} class="differs">
          <Icon name="warning" />
          <Prose text={`Differs: ${difference}`} />
        </span>
      ))}
    </>
  );
  const button = <Apply offer={offer} position={position} primary={first} />;
  return (
    <div class="pane workaround">
      {code ? (
        <>
          <PaneHead title={title} name="workaround.py" text={() => code} cut={cut} tools={button} />
          <Snippet text={code} language="python" label={label} />
        </>
      ) : (
        <div class="pane-head">
          <span class="title">{title}</span>
          {button}
        </div>
      )}
      {offer.diffs.map((diff, at) => (
        <Change key={at} diff={diff} offer={offer} />
      ))}
      <Cells offer={offer} />
      <div class="pane-foot">
        <Prose text={`${offer.cost} ${offer.proof}`} />
      </div>
    </div>
  );
}

/** @param {{ offer: Offer, position: Position, primary: boolean }} props */
function Apply({ offer: { cells, replaces, cut }, position, primary }) {
  const { host } = useServices();
  // Several cells cannot be copied as one, since the last may begin with a magic. Each has its own button.
  if (!host.live || cells.length === 0 || (replaces !== null && !host.notebook)) return null;
  return replaces === null ? (
    <NewCellButton cells={cells} cut={cut} position={position} primary={primary}>
      Put in a new cell
    </NewCellButton>
  ) : (
    <NewCellButton
      cells={cells}
      cut={cut}
      position={{ side: "instead", number: position.number, source: replaces }}
      primary={primary}
      title="Adds the cells above the one that ran, and changes that one if need be. Runs nothing"
    >
      Put in the notebook
    </NewCellButton>
  );
}

/** @param {{ diff: Offer["diffs"][number], offer: Offer }} props */
function Change({ diff: { file, text, cell }, offer }) {
  const patch = Object.hasOwn(offer.patches, file) ? offer.patches[file] : null;
  return (
    <>
      <PaneHead
        title={
          <span class="muted">
            {offer.how ? `The lasting change, to ${file}` : `Change ${file}, which is left for you to edit`}
            {patch && `. The diff applies in ${patch.folder}`}
          </span>
        }
        name={cell === null ? `${file.split(/[\\/]/).at(-1)}.diff` : "edited_cell.py"}
        text={() => cell ?? (patch ? fromBase64(patch.content) : `${text}\n`)}
        cut={offer.cut}
      />
      <Diff text={text} label={`Change to ${file} for ${offer.title}`} />
    </>
  );
}

/**
 * Folded where a button puts them in, so that the diff stays what one sees first.
 * @param {{ offer: Offer }} props
 */
function Cells({ offer: { title, how, steps, cut } }) {
  const { host } = useServices();
  if (steps.length === 0) return how ? <div class="pane-foot">{how}.</div> : null;
  return (
    <details class="cells" open={host.live && !host.notebook}>
      <summary>{how}</summary>
      {steps.map((step, at) => (
        <Fragment key={at}>
          <PaneHead
            title={<span class="muted">{step.title}</span>}
            name={`cell_${at + 1}.py`}
            text={() => step.text}
            cut={cut}
          />
          <Snippet text={step.text} language="python" label={`Cell ${at + 1} of ${title}`} />
        </Fragment>
      ))}
    </details>
  );
}
