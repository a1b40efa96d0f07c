// The row of sections under the first screen, and the one that is open.
/** @import { ComponentType } from "preact" */
/** @import { Failure, Payload, Place, SectionProps } from "./types" */
import { useState } from "preact/hooks";
import { useServices } from "./context.js";
import { number } from "./format.js";
import { generatedCode } from "./model/artifacts.js";
import { Breaks } from "./sections/breaks.jsx";
import { Changes } from "./sections/changes.jsx";
import { Code } from "./sections/code.jsx";
import { Compiler } from "./sections/compiler.jsx";
import { Environment } from "./sections/environment.jsx";
import { Graphs } from "./sections/graphs.jsx";
import { Logs, Warnings } from "./sections/logs.jsx";
import { Operator } from "./sections/operator.jsx";
import { Profile } from "./sections/profile.jsx";
import { Search } from "./sections/search.jsx";
import { Timeline } from "./sections/timeline.jsx";
import { Traceback } from "./sections/traceback.jsx";

/**
 * Sections with nothing to show are left out. A number is shown beside the name.
 * @param {Payload} payload
 * @param {Failure | undefined} failure
 * @returns {[id: string, name: string, view: ComponentType<SectionProps>, content: boolean | number][]}
 */
function sections({ record, counts, complete, profile }, failure) {
  const failed = record.graphs.find((graph) => graph.id === failure?.graph);
  const output = failed?.artifacts.some((artifact) => artifact.role === "compiler_output");
  const generated = record.graphs.some((graph) => generatedCode(graph).length > 0);
  const lowered = record.graphs.some((graph) => graph.nodes.length > 0);
  return [
    [
      "traceback",
      "Traceback",
      Traceback,
      Boolean(failure?.traceback || failure?.frames.length || failure?.message),
    ],
    ["operator", "Operator", Operator, Boolean(failure?.operator || failure?.node)],
    ["compiler", "Compiler output", Compiler, Boolean(failure?.diagnostics.length || output)],
    [
      "code",
      generated ? "Generated code" : "Source and graph",
      Code,
      generated || lowered || (!complete && counts.graphs > 0),
    ],
    ["profile", "Profile by line", Profile, Boolean(profile?.rows.length)],
    ["changes", "Changes", Changes, counts.previous > 0],
    ["graphs", "Graphs", Graphs, counts.graphs],
    ["breaks", "Breaks and recompiles", Breaks, counts.graph_breaks + counts.recompiles],
    ["logs", "Logs", Logs, counts.logs],
    ["warnings", "Warnings", Warnings, counts.warnings],
    ["timeline", "Timeline", Timeline, record.graphs.some((graph) => graph.spans.length > 0)],
    ["environment", "Environment", Environment, true],
  ];
}

/** @param {{ failure?: Failure, place: Place, setPlace(place: Place): void }} props */
export function Explorer({ failure, place, setPlace }) {
  const { host, payload, problem } = useServices();
  const [query, setQuery] = useState("");
  const { record } = payload;
  const available = sections(payload, failure).filter(([, , , content]) => content);
  const graph = record.graphs.find(({ id }) => id === (place.graph ?? failure?.graph)) ?? record.graphs.at(0);

  /** @param {Partial<Place>} next */
  const go = (next) =>
    setPlace({ section: place.section, failure: place.failure, graph: place.graph, ...next });
  /** @param {string} text */
  const search = (text) => {
    setQuery(text);
    if (text || place.section === "search") go({ section: text ? "search" : null });
  };

  const props = { record, failure, graph, place, go };
  const View = available.find(([id]) => id === place.section)?.[2];
  return (
    <>
      <div class="tabs">
        {available.map(([id, name, , content]) => (
          <button
            key={id}
            type="button"
            aria-expanded={place.section === id}
            onClick={() => go({ section: place.section === id ? null : id })}
          >
            {name}
            {typeof content === "number" && <span class="badge">{number(content)}</span>}
          </button>
        ))}
        <input
          type="search"
          aria-label="Search the report"
          placeholder="Search"
          value={query}
          onInput={(event) => search(event.currentTarget.value)}
          onKeyDown={(event) => event.key === "Enter" && search(query)}
        />
      </div>
      {place.section !== null && (
        <div class="section">
          {!payload.complete && (
            <p class="cut">
              This is a preview, and much of the report is cut from it.{" "}
              {problem
                ? `The rest did not load: ${problem}`
                : `The rest loads ${host.live ? "when the kernel answers" : "in a moment"}.`}
            </p>
          )}
          {View && <View {...props} />}
          {place.section === "search" && <Search {...props} query={query} />}
        </div>
      )}
    </>
  );
}
