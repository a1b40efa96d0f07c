/** @import { ComponentChildren } from "preact" */
/** @import { Payload, Placed, Position } from "../types" */
import { useServices } from "../context.js";
import { count } from "../format.js";
import { copy } from "../transfer.js";
import { useUncut } from "./uncut.js";

// New cells move the page, so the second click of a double click would land on something else.
const DOUBLE_CLICK_MS = 300;

/** @type {(payload: Payload, index: number, side: Position["side"]) => Position} */
export const failedCell = (payload, index, side) =>
  cellAt(payload, payload.remedies[index].failed_cell, side);

/** @type {(payload: Payload, number: number | null, side: Position["side"]) => Position} */
export const cellAt = ({ record }, number, side) => ({
  side,
  number,
  source: record.sources[`In[${number}]`],
});

/**
 * Puts cells into the notebook, and runs nothing. Where that cannot work, it says from the start that it copies.
 * @param {object} props
 * @param {string[]} props.cells
 * @param {boolean} props.cut
 * @param {Position} props.position
 * @param {string} [props.copyLabel]
 * @param {boolean} [props.primary]
 * @param {string} [props.title]
 * @param {ComponentChildren} props.children
 */
export function NewCellButton({
  cells,
  cut,
  position,
  copyLabel = "Copy as a cell",
  primary,
  title,
  children,
}) {
  const { announce, host } = useServices();
  const withCells = useUncut(() => ({ cells, position }), cut);

  /** @param {{ cells: string[], position: Position }} whole */
  const insert = async ({ cells, position }) => {
    if (host.notebook) await new Promise((resolve) => setTimeout(resolve, DOUBLE_CLICK_MS));
    const placed = host.notebook?.place(cells, position);
    if (placed) announce(inWords(placed, cells.length, position));
    else if (await copy(cells.join("\n\n")))
      announce(
        `${host.notebook ? "Cannot add a cell here, so it was copied" : "Copied"}. Paste it into a cell.`,
      );
    else announce("Cannot add a cell here, and the browser refused to copy.");
  };

  return (
    <button
      type="button"
      class={primary ? "button primary" : "button"}
      title={title}
      onClick={(event) => event.detail < 2 && withCells(insert)}
    >
      {host.notebook ? children : copyLabel}
    </button>
  );
}

/**
 * @param {Placed} placed
 * @param {number} total The number of cells.
 * @param {Position} wanted
 */
function inWords({ side, found }, total, wanted) {
  const name = `In[${wanted.number}]`;
  const added = `Added ${count(total, "cell")} ${side} ${found ? name : "this one"}`;
  if (wanted.side !== "instead") return `${added}. Nothing has been run.`;
  if (side === "already") return "These cells are in the notebook already.";
  if (side === "below")
    return `${added}, since the cell that ran is ${found ? "edited or locked" : "gone"}. The last one takes its place: remove the old one before Run All.`;
  const changes = [];
  if (total > 1) changes.push(`Added ${count(total - 1, "cell")} above ${name}.`);
  if (side === "instead") changes.push(`Replaced the text of ${name}; Undo in that cell brings it back.`);
  return `${changes.join(" ")} Nothing has been run: run ${total > 1 ? "them in order" : "it"}.`;
}
