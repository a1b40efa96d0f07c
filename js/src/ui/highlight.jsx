/** @import { ComponentChildren } from "preact" */
/** @import { Tokens } from "../types" */
import { useMemo, useState } from "preact/hooks";
import { useServices } from "../context.js";
import { number } from "../format.js";
import { omit } from "../model/compact.js";

// Laying out a line of a megabyte, such as a constant spelled out, would freeze the page.
const MAX_COLUMNS = 5000;

/**
 * Returns a function that draws one of `lines`. It is plain at first, and coloured once the kernel has
 * highlighted its block, so a busy kernel delays nothing but the colours.
 * @param {string[]} lines
 * @param {string} language
 */
export function useHighlight(lines, language) {
  const { host, payload } = useServices();
  const [, setArrived] = useState(0);
  const size = payload.block_lines;

  return useMemo(() => {
    /** @type {Map<number, Tokens[] | null>} */
    const blocks = new Map();

    /** @param {number} block */
    const load = (block) => {
      const text = lines.slice(block * size, (block + 1) * size).join("\n");
      const known = payload.highlights[`${language}:${text}`];
      blocks.set(block, known ?? null);
      // Jupyter's server closes the connection on a message of 10 MB.
      if (known || language === "text" || text.length > 300_000) return;
      host.highlight(text, language).then(
        (tokens) => {
          if (tokens) payload.highlights[`${language}:${text}`] = tokens;
          blocks.set(block, tokens);
          setArrived((arrived) => arrived + 1);
        },
        () => {},
      );
    };

    /** @type {(index: number, clutter?: RegExp) => ComponentChildren} */
    return (index, clutter) => {
      const line = lines[index];
      if (line.length > MAX_COLUMNS) {
        return `${line.slice(0, MAX_COLUMNS)} [… ${number(line.length - MAX_COLUMNS)} more in the download]`;
      }
      const block = Math.floor(index / size);
      if (!blocks.has(block)) load(block);
      const tokens = blocks.get(block)?.[index % size] ?? [["", line]];
      return (clutter ? omit(tokens, clutter) : tokens).map(([style, text], at) =>
        style ? (
          <span key={at} class={`t-${style}`}>
            {text}
          </span>
        ) : (
          text
        ),
      );
    };
  }, [lines, language, host, payload, size]);
}
