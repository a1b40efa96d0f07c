// Filtering and folding of logs and warnings.
/** @import { Log } from "../types" */

/** @typedef {Log & { repeats: number }} Message */
/** @typedef {{ level: string, origin: string, text: string }} Filter Empty strings let everything through. */

/**
 * The messages that pass the filter. Repeats are counted on the first of them, wherever they come.
 * @param {Log[]} logs
 * @param {Filter} filter
 */
export function select(logs, { level, origin, text }) {
  const needle = text.toLowerCase();
  /** @type {Map<string, Message>} */
  const messages = new Map();
  for (const log of logs) {
    if ((level && log.level !== level) || (origin && log.origin !== origin)) continue;
    if (needle && !`${log.logger} ${log.message}`.toLowerCase().includes(needle)) continue;
    const key = `${log.origin} ${log.rank} ${log.level} ${log.logger} ${log.message}`;
    const first = messages.get(key);
    if (first) first.repeats++;
    else messages.set(key, { ...log, repeats: 1 });
  }
  return [...messages.values()];
}

/** @param {Message} message */
export const asText = ({ time, origin, level, logger, message, repeats }) =>
  `${time.toFixed(3)} ${origin} ${level} ${logger} ${message.trimEnd()}${repeats > 1 ? ` (×${repeats})` : ""}\n`;
