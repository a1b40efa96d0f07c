/** @import { SectionProps } from "../types" */
import { Neighbours } from "../ui/neighbours.jsx";
import { Pane } from "../ui/pane.jsx";
import { Snippet } from "../ui/snippet.jsx";

/** @param {SectionProps} props */
export function Operator({ record, failure }) {
  const graph = record.graphs.find(({ id }) => id === failure?.graph);
  const node = graph?.nodes.find(({ name }) => name === failure?.node);
  const target = failure?.operator?.target ?? node?.target ?? failure?.node ?? "";
  const values = failure?.operator?.arguments ?? [];
  return (
    <Pane title={target} name="operator.txt" text={() => [target, ...values].join("\n")}>
      {graph && node && <Neighbours graph={graph} name={node.name} failed={node.name} />}
      {values.map((value, index) => (
        <div key={index} class="argument">
          <Snippet text={value} language="python" label={`Argument ${index + 1}`} />
        </div>
      ))}
    </Pane>
  );
}
