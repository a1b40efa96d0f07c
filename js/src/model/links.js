// Which lines of the source, the FX graph and the generated code belong together.
/** @import { Artifact, Graph } from "../types" */

/** @typedef {{ node: string | null, file: string | null, line: number | null }} Origin */

/**
 * What each line of an artifact comes from.
 * @param {Graph} graph
 * @param {Artifact | undefined} artifact
 */
export function origins(graph, artifact) {
  const locations = new Map(graph.nodes.map((node) => [node.name, node.location]));
  /** @type {Map<number, Origin[]>} */
  const byLine = new Map();
  for (const { line, node, file, file_line } of artifact?.links ?? []) {
    const location = locations.get(node ?? "");
    const origin = { node, file: file ?? location?.file ?? null, line: file_line ?? location?.line ?? null };
    byLine.set(line, [...(byLine.get(line) ?? []), origin]);
  }
  return byLine;
}

/**
 * The lines that share a node with `wanted`. A node can vanish in fusion; then its source line decides.
 * @param {Map<number, Origin[]>} byLine
 * @param {Origin[]} wanted
 */
export function partners(byLine, wanted) {
  /** @param {(a: Origin, b: Origin) => boolean} same */
  const matching = (same) => {
    /** @type {Set<number>} */
    const lines = new Set();
    for (const [line, found] of byLine)
      if (found.some((a) => wanted.some((b) => same(a, b)))) lines.add(line);
    return lines;
  };
  if (wanted.length === 0) return new Set();
  const exact = matching((a, b) => a.node !== null && a.node === b.node);
  return exact.size > 0
    ? exact
    : matching((a, b) => a.line !== null && a.line === b.line && a.file === b.file);
}
