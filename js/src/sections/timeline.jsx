/** @import { SectionProps } from "../types" */
import { duration } from "../format.js";
import { Pane } from "../ui/pane.jsx";

const STAGES = ["trace", "aot", "pass", "lowering", "codegen", "build", "run"];

/** @param {SectionProps} props */
export function Timeline({ record }) {
  const graphs = record.graphs.filter((graph) => graph.spans.length > 0);
  const spans = graphs.flatMap((graph) => graph.spans.map((span) => ({ ...span, graph: graph.id })));
  const begin = spans.reduce((least, span) => Math.min(least, span.start), Number.POSITIVE_INFINITY);
  const length = spans.reduce((most, span) => Math.max(most, span.end - begin), 0.001);
  /** @param {number} seconds */
  const share = (seconds) => `${(100 * seconds) / length}%`;
  const text = () =>
    spans
      .map((s) => [s.graph, s.stage, s.process, s.start.toFixed(3), s.end.toFixed(3)].join("\t"))
      .join("\n");

  return (
    <Pane title={`Stages over ${duration(length)}`} name="timeline.tsv" text={text}>
      <section class="timeline scroll" tabIndex={0} aria-label="Timeline">
        {graphs.map((graph) => (
          <div key={graph.id} class="lane">
            <span class={graph.status === "ok" ? "" : "bad"}>{graph.id}</span>
            <div class="track">
              {graph.spans.map(({ stage, start, end, process }, index) => {
                const label = `${stage}: ${duration(end - start)} in the ${process}`;
                return (
                  <span
                    key={index}
                    role="img"
                    class={`span stage-${stage}`}
                    style={{ left: share(start - begin), width: share(end - start) }}
                    title={label}
                    aria-label={label}
                  >
                    {(end - start) / length > 0.1 && stage}
                  </span>
                );
              })}
            </div>
          </div>
        ))}
      </section>
      <div class="pane-foot legend">
        {STAGES.map((stage) => {
          const own = spans.filter((span) => span.stage === stage);
          return (
            own.length > 0 && (
              <span key={stage}>
                <span class={`swatch stage-${stage}`} /> {stage}{" "}
                {duration(own.reduce((sum, span) => sum + span.end - span.start, 0))}
              </span>
            )
          );
        })}
      </div>
    </Pane>
  );
}
