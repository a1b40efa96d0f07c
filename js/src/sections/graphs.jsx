// The list of graphs, and the chosen one at each stage.
/** @import { Failure, Graph, SectionProps } from "../types" */
import { useMemo, useState } from "preact/hooks";
import { duration, where } from "../format.js";
import { fileName, lineOfNode, STAGES, withRoles } from "../model/artifacts.js";
import { Listing } from "../ui/listing.jsx";
import { Neighbours } from "../ui/neighbours.jsx";
import { Pane } from "../ui/pane.jsx";
import { Prose } from "../ui/prose.jsx";

/** @param {SectionProps} props */
export function Graphs({ record, failure, graph, place, go }) {
  if (!graph) return null;
  const facts = [
    ["Not isolated because", graph.reason],
    ["Left to ATen", graph.fallbacks.join(", ")],
    ["Trial run", graph.trial_note],
    ["Check against eager", graph.check],
  ].filter(([, value]) => value);
  const text = () =>
    record.graphs.map((each) => [each.id, each.status, ...cells(each)].join("\t")).join("\n");
  return (
    <>
      <Pane title="Graphs" name="graphs.tsv" text={text}>
        <div class="table">
          <table>
            <thead>
              <tr>
                {["Graph", "Status", "Cache", "Compiled in", "Trial run", "Time", "Called from"].map(
                  (name) => (
                    <th key={name}>{name}</th>
                  ),
                )}
              </tr>
            </thead>
            <tbody>
              {record.graphs.map((each) => (
                <tr key={each.id} class={each === graph && record.graphs.length > 1 ? "chosen" : ""}>
                  <td>
                    <button
                      type="button"
                      class="link"
                      aria-pressed={each === graph}
                      onClick={() => go({ graph: each.id })}
                    >
                      {each.id}
                    </button>
                  </td>
                  <td>
                    <span class={each.status === "ok" ? "pill good" : "pill bad"}>{each.status}</span>
                  </td>
                  {cells(each).map((cell, index) => (
                    <td key={index}>{cell}</td>
                  ))}
                </tr>
              ))}
            </tbody>
          </table>
        </div>
        {facts.map(([name, value]) => (
          <div key={name} class="pane-foot">
            <Prose text={`${name}: ${value}`} />
          </div>
        ))}
      </Pane>
      <Stages
        key={`${graph.id} ${place.artifact} ${place.line}`}
        graph={graph}
        failure={failure?.graph === graph.id ? failure : undefined}
        wanted={place.artifact}
        wantedLine={place.line}
      />
    </>
  );
}

/** @param {Graph} graph */
const cells = ({ cached, isolated, trial, spans, call_site }) => [
  cached ? "hit" : "miss",
  isolated ? "worker" : cached ? "–" : "kernel",
  trial ?? "–",
  spans.length > 0 ? duration(spans.reduce((sum, { start, end }) => sum + end - start, 0)) : "–",
  call_site ? where(call_site) : "–",
];

/** @param {{ graph: Graph, failure?: Failure, wanted?: string, wantedLine?: number }} props */
function Stages({ graph, failure, wanted, wantedLine }) {
  const stages = useMemo(() => withRoles(graph, STAGES), [graph]);
  const [name, setName] = useState(wanted);
  const [picked, setPicked] = useState(wantedLine);
  const artifact =
    stages.find((each) => each.name === name) ??
    stages.find(({ role }) => role === "post_grad") ??
    stages.at(0);
  if (!artifact) return <p class="pane empty">No text was recorded for this graph.</p>;

  // Node names belong to the graph after passes; other stages reuse them for other nodes.
  const lowered = artifact.role === "post_grad";
  const culprit = lowered ? lineOfNode(artifact, failure?.node) : undefined;
  const node = lowered && (artifact.links.find((link) => link.line === picked)?.node ?? failure?.node);
  const title = (
    <span class="segments">
      {stages.map((each) => (
        <button
          key={each.name}
          type="button"
          aria-pressed={each === artifact}
          onClick={() => {
            setName(each.name);
            setPicked(undefined);
          }}
        >
          {each.name}
        </button>
      ))}
    </span>
  );
  return (
    <Pane title={title} name={fileName(artifact)} text={() => artifact.text}>
      <Listing
        key={artifact.name}
        text={artifact.text}
        language={artifact.language}
        label={`Graph ${graph.id}, ${artifact.name}`}
        culprit={culprit}
        marked={new Set(picked ? [picked] : [])}
        reveal={picked ?? culprit}
        onPick={setPicked}
      />
      {node && <Neighbours graph={graph} name={node} failed={failure?.node} />}
      {lowered && !node && graph.nodes.length > 0 && (
        <div class="pane-foot">Click a line to see its node among its neighbours.</div>
      )}
    </Pane>
  );
}
