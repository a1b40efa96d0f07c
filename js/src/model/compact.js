// Generated code is too wide for panes side by side. These patterns match what a reader can do without.
/** @import { Tokens } from "../types" */

const INDENT = /(?<=^(?: {4}){0,20} ) {3}/;

/** @param {RegExp[]} patterns */
const anyOf = (...patterns) => new RegExp(patterns.map(({ source }) => source).join("|"), "g");

export const CODE_CLUTTER = anyOf(INDENT);

export const FX_CLUTTER = anyOf(
  INDENT,
  /\btorch\.ops\./,
  /\.default(?=\()/,
  /(?<=\])\[[^\]"]*\][\w:]*(?=")/, // strides and device
  /; {2}(?:\w+ = )+None$/,
  /(?<=# )File: .*?, code: /,
);

/**
 * A highlighted line without what `clutter` matches, which may span tokens.
 * @param {Tokens} tokens
 * @param {RegExp} clutter
 * @returns {Tokens}
 */
export function omit(tokens, clutter) {
  const line = tokens.map(([, text]) => text).join("");
  // The record's texts hold no control characters, so one can mark what goes.
  const marked = line.replace(clutter, (match) => "\0".repeat(match.length));
  let end = 0;
  return tokens.map(([style, text]) => {
    end += text.length;
    return [style, marked.slice(end - text.length, end).replaceAll("\0", "")];
  });
}
