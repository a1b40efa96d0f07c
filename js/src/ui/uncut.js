import { useEffect, useRef } from "preact/hooks";
import { useServices } from "../context.js";

/**
 * Returns a function that hands a value to what copies, saves or inserts it. A value that is `cut` is not
 * handed over: the whole report is loaded first, and the value is then read again.
 * @template T
 * @param {() => T} read
 * @param {boolean} cut
 * @returns {(use: (value: T) => unknown) => Promise<void>}
 */
export function useUncut(read, cut) {
  const { announce, loadWhole, problem } = useServices();
  const waiting = useRef(/** @type {(() => void) | null} */ (null));
  const latest = useRef(read);
  latest.current = read;

  useEffect(() => {
    if (!waiting.current || (cut && !problem)) return;
    announce(cut ? `Only a part is here, and the rest did not load: ${problem}` : "");
    if (!cut) waiting.current();
    waiting.current = null;
  });

  return async (use) => {
    if (!cut) return void (await use(read()));
    waiting.current = () => use(latest.current());
    announce("Waiting for the whole text…");
    loadWhole();
  };
}
