/** @import { ComponentChildren } from "preact" */
/** @import { Position } from "../jupyter.js" */
/** @import { Payload } from "../types" */
import { useRef } from "preact/hooks";
import { useServices } from "../context.js";
import { inJupyter, insertCells } from "../jupyter.js";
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
 * Adds cells to the notebook, and runs nothing. Where that cannot work, it says from the start that it copies.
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
  const { announce, element } = useServices();
  const withCells = useUncut(() => cells, cut);
  const inserting = useRef(false);
  // A widget is first drawn before it is put on the page.
  const canInsert = element.isConnected
    ? inJupyter(element)
    : document.querySelector(".jp-Notebook") !== null;

  /** @param {string[]} sources */
  const insert = async (sources) => {
    if (inserting.current) return;
    inserting.current = true;
    await new Promise((resolve) => setTimeout(resolve, DOUBLE_CLICK_MS));
    const place = await insertCells(element, sources, position);
    const added = sources.length > 1 ? `${sources.length} cells` : "a cell";
    if (place) announce(`Added ${added} ${position.side} ${place}. Nothing has been run.`);
    else if (await copy(sources.join("\n\n")))
      announce(
        `${canInsert ? "Cannot add a cell here, so the code was copied" : "Copied"}. Paste it into a cell.`,
      );
    else announce("Cannot add a cell here, and the browser refused to copy.");
    inserting.current = false;
  };

  return (
    <button
      type="button"
      class={primary ? "button primary" : "button"}
      title={title}
      onClick={(event) => event.detail < 2 && withCells(insert)}
    >
      {canInsert ? children : copyLabel}
    </button>
  );
}
