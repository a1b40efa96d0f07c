/** @import { Host, Payload } from "./types" */
import { createContext } from "preact";
import { useContext } from "preact/hooks";

/**
 * @typedef {object} Services
 * @property {Host} host
 * @property {Payload} payload
 * @property {(message: string) => void} announce Show a short message, and have screen readers say it.
 * @property {(code: string, side: "above" | "below") => Promise<void>} newCell
 */

export const Context = createContext(/** @type {Services | null} */ (null));

export function useServices() {
  return /** @type {Services} */ (useContext(Context));
}
