/** @import { Location } from "./types" */

/** @param {number} value */
export const number = (value) => value.toLocaleString("en-US");

/** @type {(value: number, noun: string) => string} */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} seconds */
export const duration = (seconds) =>
  seconds < 0.1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`;

/** @param {string} path */
export const shortPath = (path) =>
  path.replace(/^.*[\\/](?:(?:site|dist)-packages|lib[\\/]python[\d.]+)[\\/]/, "");

/** @param {Location} location */
export const where = (location) => `${shortPath(location.file)}, line ${location.line}`;

/** @type {(text: string, limit: number) => string} */
export const shorten = (text, limit) => (text.length > limit ? `${text.slice(0, limit - 1)}…` : text);

/**
 * Break text into rows of at most `columns` characters, at spaces where there are any.
 * @param {string} text
 * @param {number} columns
 */
export function wrap(text, columns) {
  const rows = [];
  for (const line of text.split("\n")) {
    let start = 0;
    while (line.length - start > columns) {
      const space = line.slice(start, start + columns).lastIndexOf(" ");
      const end = start + (space > columns / 2 ? space + 1 : columns);
      rows.push(line.slice(start, end));
      start = end;
    }
    rows.push(line.slice(start));
  }
  return rows;
}
