// Commands of JupyterLab and Notebook 7. A widget has no handle on the application, so they go through its
// command linker.

/** @param {HTMLElement} element */
export const inJupyter = (element) => element.closest(".jp-Notebook .jp-Cell") !== null;

/** @param {HTMLElement} element */
export function interruptKernel(element) {
  const button = document.createElement("button");
  button.hidden = true;
  button.dataset.commandlinkerCommand = "notebook:interrupt-kernel";
  // Jupyter gives its trust to HTML outputs and not to widgets, so the button belongs in the static copy.
  element.closest(".jp-Cell")?.querySelector(".ipy-inductor-static")?.append(button);
  button.click();
  button.remove();
}
