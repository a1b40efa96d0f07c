// Generated code compared with that of the cell's previous run.
/** @import { Report } from "../types" */
import { structuredPatch } from "diff";
import { withRoles } from "./artifacts.js";

/** @typedef {{ name: string, before: string, after: string }} Pair */

const TIME_LIMIT_MS = 2000;

/**
 * One graph's generated code in one run.
 * @typedef {{ id: string, function: string, code: { name: string, text: string }[] }} Compiled
 */

/** @type {(graph: Compiled) => string} */
const named = (graph) => `${graph.function} ${graph.id.includes("backward")}`;
// Dynamo names the code after a graph break by its line, which moves with every edit above it.
/** @type {(graph: Compiled) => string} */
const withoutLine = (graph) => named(graph).replace(/_at_\d+/g, "");
/** @type {(graph: Compiled) => string} */
const kernels = (graph) =>
  graph.code
    .map(({ name }) => name)
    .sort()
    .join();

/**
 * Signs that two graphs are the same one, surest first. Every module's function is called `forward`.
 * @type {((old: Compiled, now: Compiled) => boolean)[]}
 */
const MATCHES = [
  (old, now) => named(old) === named(now) && kernels(old) === kernels(now),
  (old, now) => withoutLine(old) === withoutLine(now) && kernels(old) === kernels(now),
  (old, now) => named(old) === named(now),
  (old, now) => withoutLine(old) === withoutLine(now),
  (old, now) => !old.function || !now.function,
];

/**
 * The graphs of this run, each with its partner in the previous one, and then those that are gone.
 * @param {Report} record
 * @returns {[old: Compiled | undefined, now: Compiled | undefined][]}
 */
function pairGraphs({ graphs, previous }) {
  /** @type {Map<number, Compiled>} */
  const byPosition = new Map();
  for (const old of previous) {
    const id = old.graph_id || `graph ${old.graph + 1}`;
    const code = byPosition.get(old.graph)?.code ?? [];
    byPosition.set(old.graph, { id, function: old.function, code: [...code, old] });
  }
  const current = graphs.map((graph) => ({
    ...graph,
    code: withRoles(graph, ["kernel", "wrapper"]),
  }));
  const unpaired = [...byPosition.values()];
  /** @type {(Compiled | undefined)[]} */
  const partners = [];
  for (const matches of MATCHES) {
    current.forEach((now, index) => {
      const at = partners[index] ? -1 : unpaired.findIndex((old) => matches(old, now));
      if (at >= 0) [partners[index]] = unpaired.splice(at, 1);
    });
  }
  return [...current, ...unpaired].map((graph, index) =>
    index < current.length ? [partners[index], graph] : [graph, undefined],
  );
}

/**
 * The code that differs between the two runs.
 * @param {Report} record
 * @returns {Pair[]}
 */
export function changedCode(record) {
  const graphs = pairGraphs(record);
  return graphs.flatMap(([earlier, now]) => {
    const [before, after] = [earlier?.code ?? [], now?.code ?? []];
    // A kernel is named after its operators, so an edit renames it. Those left over are paired in order.
    const gone = before.filter((old) => !after.some(({ name }) => name === old.name));
    const title = now ? `${now.id} ${now.function}` : `previous ${earlier?.id} ${earlier?.function}`;
    const prefix = graphs.length > 1 ? `${title.trim()} · ` : "";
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
