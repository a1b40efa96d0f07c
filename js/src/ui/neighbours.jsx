// A picture of one node of a graph between its inputs and its users.
/** @import { Graph, Node } from "../types" */
import { shorten } from "../format.js";

const WIDTH = 216;
const HEIGHT = 56;
const STEP_X = WIDTH + 56;
const STEP_Y = HEIGHT + 10;
const MAX_PER_COLUMN = 5;

/** @param {{ graph: Graph, name: string, failed: string | null | undefined }} props */
export function Neighbours({ graph, name, failed }) {
  const centre = graph.nodes.find((node) => node.name === name);
  if (!centre) return null;
  const inputs = graph.nodes.filter((node) => centre.inputs.includes(node.name));
  const users = graph.nodes.filter((node) => node.inputs.includes(name));
  const columns = [inputs, [centre], users].filter((column) => column.length > 0).map(abbreviate);
  const tallest = Math.max(...columns.map((column) => column.length));
  const boxes = columns.map((column, x) =>
    column.map((node, y) => ({ node, x: x * STEP_X, y: (y + (tallest - column.length) / 2) * STEP_Y })),
  );
  // Every other column is the centre alone, so all boxes of neighbouring columns are joined.
  const edges = boxes
    .slice(1)
    .flatMap((column, at) => column.flatMap((to) => boxes[at].map((from) => [from, to])));
  const [width, height] = [(columns.length - 1) * STEP_X + WIDTH + 4, (tallest - 1) * STEP_Y + HEIGHT + 4];
  /** @param {Node[]} nodes */
  const names = (nodes) => nodes.map((node) => `${node.name} ${node.value}`).join(", ") || "none";

  return (
    <section class="picture" tabIndex={0} aria-label={`Neighbours of ${name}`}>
      <svg
        role="img"
        aria-label={`${names([centre])}. Inputs: ${names(inputs)}. Users: ${names(users)}.`}
        viewBox={`-2 -2 ${width} ${height}`}
        style={{ maxWidth: `${width}px`, minWidth: `${width * 0.8}px` }}
      >
        {edges.map(([from, to], index) => {
          const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x - 1, to.y + HEIGHT / 2];
          const bend = (x1 + x2) / 2;
          return <path key={index} d={`M${x1} ${y1}C${bend} ${y1} ${bend} ${y2} ${x2} ${y2}m-6-4l6 4-6 4`} />;
        })}
        {boxes.flat().map(({ node, x, y }, index) => (
          <g
            key={index}
            class={node.name === failed ? "failed" : node === centre ? "centre" : ""}
            transform={`translate(${x} ${y})`}
          >
            <title>{`${node.name}: ${node.value} = ${node.target}`}</title>
            <rect width={WIDTH} height={HEIGHT} rx="6" />
            <text class="name" x="10" y="17">
              {shorten(node.name, 29)}
            </text>
            <text class="target" x="10" y="32">
              {shorten(node.target.replace(/\.default$/, ""), 29)}
            </text>
            <text class="value" x="10" y="47">
              {shorten(node.value, 29)}
            </text>
          </g>
        ))}
      </svg>
    </section>
  );
}

/**
 * @param {Node[]} nodes
 * @returns {Node[]}
 */
function abbreviate(nodes) {
  if (nodes.length <= MAX_PER_COLUMN) return nodes;
  const name = `and ${nodes.length - MAX_PER_COLUMN + 1} more`;
  return [...nodes.slice(0, MAX_PER_COLUMN - 1), { name, target: "", inputs: [], value: "", location: null }];
}
