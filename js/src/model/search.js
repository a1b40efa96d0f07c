/** @import { Failure, Place, Report } from "../types" */
import { shortPath } from "../format.js";
import { GENERATED, STAGES } from "./artifacts.js";

/** @typedef {{ label: string, before: string, match: string, after: string, place: Partial<Place> }} Hit */
/** @typedef {[label: string, text: string, place: Partial<Place>, numbered?: boolean]} Document */

/**
 * The lines of the report that hold `query`, in any case, up to `limit` of them.
 * @param {Report} record
 * @param {Failure | undefined} failure
 * @param {string} query
 * @param {number} limit
 */
export function search(record, failure, query, limit) {
  const pattern = new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
  /** @type {Hit[]} */
  const hits = [];
  for (const [label, text, place, numbered] of documents(record, failure, query)) {
    if (!pattern.test(text)) continue;
    for (const [index, line] of text.split("\n").entries()) {
      const found = pattern.exec(line);
      if (!found) continue;
      const end = found.index + found[0].length;
      hits.push({
        label: numbered ? `${label}:${index + 1}` : label,
        before:
          (found.index > 40 ? "…" : "") + line.slice(Math.max(found.index - 40, 0), found.index).trimStart(),
        match: found[0],
        after: line.slice(end, end + 200),
        place: numbered ? { ...place, line: index + 1 } : place,
      });
      if (hits.length === limit) return hits;
    }
  }
  return hits;
}

/**
 * @param {Report} record
 * @param {Failure | undefined} failure
 * @param {string} filter
 * @returns {Generator<Document>}
 */
function* documents(record, failure, filter) {
  for (const [file, text] of Object.entries(record.sources)) {
    yield [shortPath(file), text, { section: "code", source: file }, true];
  }
  if (failure) {
    const { traceback, message, operator, diagnostics } = failure;
    yield ["Traceback", traceback || message, { section: "traceback" }];
    if (operator)
      yield ["Operator", [operator.target, ...operator.arguments].join("\n"), { section: "operator" }];
    for (const { message } of diagnostics) yield ["Compiler", message, { section: "compiler" }];
  }
  for (const { reason, detail } of [...record.graph_breaks, ...record.recompiles]) {
    yield ["Breaks and recompiles", `${reason}\n${detail}`, { section: "breaks" }];
  }
  for (const { message } of record.warnings) yield ["Warnings", message, { section: "warnings", filter }];
  for (const { id, artifacts } of record.graphs) {
    for (const { name, role, text } of artifacts) {
      const label = record.graphs.length > 1 ? `${id} · ${name}` : name;
      const output = role === "compiler_output" && id === failure?.graph;
      const section =
        role in GENERATED ? "code" : STAGES.includes(role) ? "graphs" : output ? "compiler" : null;
      if (section) yield [label, text, { section, graph: id, artifact: name }, true];
    }
  }
  for (const { message } of record.logs) yield ["Logs", message, { section: "logs", filter }];
  for (const [name, value] of Object.values(record.environment).flatMap(Object.entries)) {
    yield ["Environment", `${name}: ${value}`, { section: "environment" }];
  }
}
