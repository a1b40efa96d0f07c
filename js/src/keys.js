// Which keys Jupyter may take for its shortcuts while the focus is in the inspector.

// With Ctrl or Cmd, these edit or select text.
const EDITING = /^([acvxyz]|Arrow\w+|Home|End|Backspace|Delete|Insert)$/i;

/**
 * Plain keys stay here: as shortcuts, "d d" in the search box would delete the cell.
 * @param {KeyboardEvent} event
 */
function isForJupyter({ key, ctrlKey, metaKey, altKey, shiftKey }) {
  if (key === "Enter") return ctrlKey || metaKey || altKey || shiftKey;
  return /^(Escape|F\d+)$/.test(key) || ((ctrlKey || metaKey) && !EDITING.test(key));
}

/**
 * @param {HTMLElement} element
 * @returns {() => void} Undoes it.
 */
export function shareKeys(element) {
  /** @param {KeyboardEvent} event */
  const route = (event) => {
    if (event.target !== element) return;
    element.toggleAttribute("data-lm-suppress-shortcuts", !isForJupyter(event));
    const [focused] = event.composedPath();
    const clearsField = focused instanceof HTMLInputElement && focused.type === "search" && focused.value;
    if (event.key === "Escape" && !clearsField) {
      /** @type {HTMLElement | null} */ (element.closest(".jp-Cell"))?.focus({ preventScroll: true });
    }
  };
  // On the window, to be ahead of Jupyter's listener on the document.
  window.addEventListener("keydown", route, true);
  return () => window.removeEventListener("keydown", route, true);
}
