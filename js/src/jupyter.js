// Commands of JupyterLab and Notebook 7. A widget has no handle on the application, and the kernel's
// `set_next_input` works only while a cell runs, so these go through the application's command linker.

/** @param {HTMLElement} element */
export const inJupyter = (element) => element.closest(".jp-Notebook .jp-Cell") !== null;

/**
 * Put `code` in a new cell beside the one that holds `element`, without running it.
 * @param {HTMLElement} element
 * @param {string} code
 * @param {"above" | "below"} side
 * @returns {Promise<boolean>} Whether that was possible here.
 */
export async function insertCell(element, code, side) {
  const cell = element.closest(".jp-Notebook .jp-Cell");
  const notebook = cell?.closest(".jp-Notebook");
  if (!cell || !notebook || !cell.classList.contains("jp-mod-active")) return false;
  // The static copy is drawn anew just after a search ends, which is when this is likely to be clicked.
  if (!(await eventually(() => cell.querySelector(".ipy-inductor-static") !== null))) return false;
  const known = new Set(notebook.querySelectorAll(".jp-Cell"));
  run(cell, `notebook:insert-cell-${side}`);
  // Writing goes to the active cell, so make sure that it is the new one and not one of the user's.
  const inserted = await eventually(() => {
    const active = notebook.querySelector(".jp-Cell.jp-mod-active");
    return Boolean(active && !known.has(active) && active.querySelector(".cm-content")?.textContent === "");
  });
  if (!inserted) return false;
  run(cell, "notebook:replace-selection", { text: code });
  return eventually(() => Boolean(notebook.querySelector(".jp-Cell.jp-mod-active .cm-content")?.textContent));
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

/** @param {() => boolean} condition */
async function eventually(condition) {
  for (let attempt = 0; attempt < 200; attempt++) {
    if (condition()) return true;
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
  return false;
}
