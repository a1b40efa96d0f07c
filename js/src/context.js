/** @import { Host, Payload } from "./types" */
import { createContext } from "preact";
import { useContext } from "preact/hooks";

/**
 * @typedef {object} Services
 * @property {Host} host
 * @property {Payload} payload
 * @property {(message: string) => void} announce Show a short message, and have screen readers say it.
 * @property {HTMLElement} element The inspector's, in the page.
 * @property {() => void} loadWhole Ask for the uncut payload.
 * @property {string} problem Why that did not come.
 */

export const Context = createContext(/** @type {Services | null} */ (null));

export function useServices() {
  return /** @type {Services} */ (useContext(Context));
}
