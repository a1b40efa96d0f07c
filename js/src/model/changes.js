// Generated code compared with that of the cell's previous run.
/** @import { Report } from "../types" */
import { structuredPatch } from "diff";
import { generatedCode } from "./artifacts.js";

/** @typedef {{ name: string, before: string, after: string }} Pair */

const TIME_LIMIT_MS = 2000;

/**
 * The code that differs between the two runs.
 * @param {Report} record
 * @returns {Pair[]}
 */
export function changedCode({ graphs, previous }) {
  const positions = new Set([...graphs.keys(), ...previous.map(({ graph }) => graph)]);
  return [...positions].flatMap((position) => {
    const graph = graphs[position];
    const before = previous.filter((old) => old.graph === position);
    const names = new Set(before.map(({ name }) => name));
    const after = (graph ? generatedCode(graph) : []).filter(
      (a) => a.role !== "kernel_ir" || names.has(a.name),
    );
    // A kernel is named after its operators, so an edit renames it. Those left over are paired in order.
    const gone = before.filter((old) => !after.some(({ name }) => name === old.name));
    const prefix = positions.size > 1 ? `${graph?.id ?? `previous graph ${position + 1}`} · ` : "";
    const pairs = after.map(({ name, text }) => {
      const old = before.find((each) => each.name === name) ?? gone.shift();
      return { name: prefix + name, before: old?.text ?? "", after: text };
    });
    const removed = gone.map(({ name, text }) => ({ name: prefix + name, before: text, after: "" }));
    return [...pairs, ...removed].filter((pair) => pair.before !== pair.after);
  });
}

/**
 * The lines of a unified diff, or null if working it out takes too long.
 * @param {Pair} pair
 */
export function unifiedDiff({ name, before, after }) {
  const patch = structuredPatch(name, name, before, after, "", "", { context: 3, timeout: TIME_LIMIT_MS });
  if (!patch) return null;
  return patch.hunks.flatMap(({ oldStart, oldLines, newStart, newLines, lines }) => [
    `@@ -${oldStart},${oldLines} +${newStart},${newLines} @@`,
    ...lines,
  ]);
}
