/** @import { Artifact, Failure, Graph } from "../types" */

/** @typedef {{ severity: string, text: string }} Note A message shown under a line of code. */

/** @type {Record<string, string>} */
export const GENERATED = { kernel: "Kernels", wrapper: "Wrapper", kernel_ir: "Kernel IR" };

export const STAGES = ["dynamo", "aot", "post_grad", "fusion", "runnable"];

/** @type {(graph: Graph, roles: string[]) => Artifact[]} */
export const withRoles = (graph, roles) =>
  roles.flatMap((role) => graph.artifacts.filter((artifact) => artifact.role === role));

/** @param {Graph} graph */
export const generatedCode = (graph) => withRoles(graph, Object.keys(GENERATED));

/** @type {Record<string, string>} */
const EXTENSIONS = { python: "py", triton: "py", cpp: "cpp", mlir: "mlir", ptx: "ptx" };

/** @param {Artifact} artifact */
export const fileName = ({ name, language }) =>
  `${name}.${Object.hasOwn(EXTENSIONS, language) ? EXTENSIONS[language] : "txt"}`;

/**
 * The compiler's messages about an artifact, by line.
 * @param {Failure | undefined} failure
 * @param {Artifact | undefined} artifact
 */
export function compilerNotes(failure, artifact) {
  /** @type {Map<number, Note[]>} */
  const notes = new Map();
  for (const { artifact: name, artifact_line: line, severity, message } of failure?.diagnostics ?? []) {
    if (name === artifact?.name && line !== null) {
      notes.set(line, [...(notes.get(line) ?? []), { severity, text: `${severity}: ${message}` }]);
    }
  }
  return notes;
}

/**
 * The line of an FX graph's text that defines a node.
 * @param {Artifact | undefined} artifact
 * @param {string | null | undefined} node
 */
export const lineOfNode = (artifact, node) =>
  node ? artifact?.links.find((link) => link.node === node)?.line : undefined;
