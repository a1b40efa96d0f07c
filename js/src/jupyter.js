// Commands of JupyterLab and Notebook 7. A widget has no handle on the application, and the kernel's
// `set_next_input` works only while a cell runs, so these go through the application's command linker.

/** @param {HTMLElement} element */
export const inJupyter = (element) => element.closest(".jp-Notebook .jp-Cell") !== null;

/**
 * A side of the cell that last ran as `In[number]`, with the text that it had then.
 * @typedef {{ side: "above" | "below", number: number | null, source?: string }} Position
 */

/**
 * Add cells without running them. If the cell that `position` names is gone, the one that holds `element`
 * stands in for it.
 * @param {HTMLElement} element
 * @param {string[]} sources
 * @param {Position} position
 * @returns {Promise<string | null>} What they were put beside, in words; null if that is not possible here.
 */
export async function insertCells(element, sources, position) {
  const own = element.closest(".jp-Notebook .jp-Cell");
  // The static copy is drawn anew just after a search ends, which is when this is likely to be clicked.
  if (!own || !(await eventually(() => own.querySelector(".ipy-inductor-static")))) return null;
  const found = findCell(own, position) ?? (await scrollToCell(own, position));
  let [beside, side] = [found ?? own, position.side];
  for (const source of sources) {
    const added = await insertCell(own, beside, side, source);
    if (!added) return null;
    [beside, side] = [added, "below"];
  }
  return found ? "the cell that failed" : "this one";
}

/**
 * Numbers come again after a restart, and change when a cell is rerun, so the text counts for more.
 * @param {Element} own
 * @param {Position} position
 */
function findCell(own, { number, source }) {
  const cells = [...(own.closest(".jp-Notebook")?.querySelectorAll(".jp-CodeCell") ?? [])];
  const at = cells.indexOf(own);
  const nearestFirst = [...cells.slice(0, at + 1).reverse(), ...cells.slice(at + 1)];
  /** @param {Element} cell */
  const hasNumber = (cell) => cell.querySelector(".jp-InputPrompt")?.textContent?.includes(`[${number}]`);
  /** @param {Element} cell */
  const hasText = (cell) => {
    const lines = [...cell.querySelectorAll(".jp-InputArea .cm-line")].map((line) => line.textContent);
    return lines.join("\n").trim() === source?.trim();
  };
  return (
    nearestFirst.find((cell) => hasNumber(cell) && hasText(cell)) ??
    nearestFirst.find(hasText) ??
    nearestFirst.find(hasNumber)
  );
}

/**
 * With full windowing, a cell that is out of view has neither prompt nor text in the page. So this steps upwards.
 * @param {Element} own
 * @param {Position} position
 */
async function scrollToCell(own, position) {
  const notebook = own.closest(".jp-Notebook");
  if (position.number === null || !notebook?.querySelector(".jp-CodeCell:not(:has(.jp-InputArea))"))
    return null;
  let active = activate(own);
  while (active && /** @type {HTMLElement} */ (active).dataset.windowedListIndex !== "0") {
    const before = active;
    run(own, "notebook:move-cursor-up");
    active = await eventually(() => {
      const now = notebook.querySelector(".jp-Cell.jp-mod-active");
      return now !== before && now?.querySelector(".jp-InputArea") ? now : null;
    });
    const found = findCell(own, position);
    if (found) return found;
  }
  return null;
}

/**
 * @param {Element} own
 * @param {Element} beside
 * @param {"above" | "below"} side
 * @param {string} source
 */
async function insertCell(own, beside, side, source) {
  const notebook = own.closest(".jp-Notebook");
  if (!notebook || !(await eventually(() => activate(beside)))) return null;
  const known = new Set(notebook.querySelectorAll(".jp-Cell"));
  run(own, `notebook:insert-cell-${side}`);
  // Writing goes to the active cell, so make sure that it is the new one and not one of the user's.
  const added = await eventually(() => {
    const active = notebook.querySelector(".jp-Cell.jp-mod-active");
    return active && !known.has(active) && active.querySelector(".cm-content")?.textContent === ""
      ? active
      : null;
  });
  if (!added) return null;
  run(own, "notebook:replace-selection", { text: source });
  return eventually(() => (added.querySelector(".cm-content")?.textContent ? added : null));
}

/**
 * Commands work on the active cell. Unlike `focus()`, the event also reaches a cell that is scrolled away.
 * @param {Element} cell
 */
function activate(cell) {
  cell.dispatchEvent(new FocusEvent("focusin", { bubbles: true }));
  return cell.classList.contains("jp-mod-active") ? cell : null;
}

/** @param {HTMLElement} element */
export function interruptKernel(element) {
  run(element.closest(".jp-Cell"), "notebook:interrupt-kernel");
}

/**
 * @param {Element | null} cell
 * @param {string} command
 * @param {object} args
 */
function run(cell, command, args = {}) {
  const button = document.createElement("button");
  button.hidden = true;
  button.dataset.commandlinkerCommand = command;
  button.dataset.commandlinkerArgs = JSON.stringify(args);
  // Jupyter gives its trust to HTML outputs and not to widgets, so the button belongs in the static copy.
  cell?.querySelector(".ipy-inductor-static")?.append(button);
  button.click();
  button.remove();
}

/**
 * @param {() => Element | null} find
 */
async function eventually(find) {
  for (let attempt = 0; attempt < 200; attempt++) {
    const found = find();
    if (found) return found;
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
  return null;
}
