// The notebook that holds a widget, in JupyterLab 4 and Notebook 7. The kernel's `set_next_input` works only while
// a cell runs, and the page lacks cells that are scrolled away, so this works on the document's model.
/** @import { CellModel, NotebookModel } from "./notebook-model" */
/** @import { Notebook, Placed, Position } from "./types" */

/**
 * @param {unknown} manager The widget's.
 * @param {string} copy The name of the widget's static copy, by which its cell is found.
 * @returns {Notebook | null} Null in a front end that has no such model.
 */
export function notebookOf(manager, copy) {
  const model = /** @type {{ context?: { model?: NotebookModel } } | undefined} */ (manager)?.context?.model;
  if (!model?.sharedModel?.insertCells) return null;

  const findCopy = () => {
    for (const cell of model.cells)
      for (let index = 0; index < (cell.outputs?.length ?? 0); index++) {
        const mark = cell.outputs?.get(index).metadata.ipy_inductor;
        if (mark?.copy === copy) return { cell, index, revision: mark.revision };
      }
    return null;
  };

  return {
    place(sources, position) {
      const own = findCopy()?.cell;
      return own ? place(model, own, sources, position) : null;
    },
    copyRevision: () => findCopy()?.revision ?? null,
    setCopy(output) {
      const found = findCopy();
      if (found && found.revision < output.metadata.ipy_inductor.revision)
        found.cell.outputs?.set(found.index, { ...output, output_type: "display_data" });
    },
  };
}

/**
 * Runs nothing. If the cell that `position` names is gone, `own` stands in for it.
 * @param {NotebookModel} model
 * @param {CellModel} own
 * @param {string[]} sources
 * @param {Position} position
 * @returns {Placed}
 */
function place(model, own, sources, position) {
  const cells = [...model.cells];
  const found = findCell(cells, own, position);
  const at = cells.indexOf(found ?? own);
  /** @type {(index: number, texts: string[]) => void} */
  const insert = (index, texts) =>
    model.sharedModel.insertCells(
      index,
      texts.map((source) => ({ cell_type: "code", source, metadata: { trusted: true } })),
    );

  if (position.side !== "instead") {
    insert(position.side === "above" ? at : at + 1, sources);
    return { side: position.side, found: found !== undefined };
  }
  if (cells.some((_, start) => sources.every((source, step) => holds(cells[start + step], source))))
    return { side: "already", found: true };
  if (!found || !holds(found, position.source) || found.getMetadata("editable") === false) {
    insert(at + 1, sources);
    return { side: "below", found: found !== undefined };
  }
  const last = sources[sources.length - 1];
  if (sources.length > 1) insert(at, sources.slice(0, -1));
  if (holds(found, last)) return { side: "above", found: true };
  found.sharedModel.setSource(last);
  return { side: "instead", found: true };
}

/**
 * Numbers come again after a restart, and change when a cell is rerun, so the text counts for more.
 * @param {CellModel[]} cells
 * @param {CellModel} own
 * @param {Position} position
 */
function findCell(cells, own, { number, source }) {
  const at = cells.indexOf(own);
  const nearestFirst = [...cells.slice(0, at + 1).reverse(), ...cells.slice(at + 1)];
  const numbered = nearestFirst.filter((cell) => number !== null && cell.executionCount === number);
  return [...numbered, ...nearestFirst].find((cell) => holds(cell, source)) ?? numbered.at(0);
}

/**
 * @param {CellModel | undefined} cell
 * @param {string | undefined} source
 */
function holds(cell, source) {
  /** @param {string} text */
  const plain = (text) => text.replaceAll("\r\n", "\n").trim();
  return cell?.type === "code" && !!source && plain(cell.sharedModel.getSource()) === plain(source);
}
