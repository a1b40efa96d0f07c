/** @import { Diagnostic, SectionProps } from "../types" */
import { count } from "../format.js";
import { Listing } from "../ui/listing.jsx";
import { Pane } from "../ui/pane.jsx";

const MAX_SHOWN = 50;

/** @param {SectionProps} props */
export function Compiler({ record, failure, place, go }) {
  if (!failure) return null;
  const { diagnostics, folded_warnings } = failure;
  const graph = record.graphs.find(({ id }) => id === failure.graph);
  const outputs = graph?.artifacts.filter(({ role }) => role === "compiler_output") ?? [];
  const left = [
    diagnostics.length > MAX_SHOWN && count(diagnostics.length - MAX_SHOWN, "more message"),
    folded_warnings > 0 && `${count(folded_warnings, "warning")} from headers`,
  ].filter(Boolean);

  /** @param {Diagnostic} diagnostic */
  const open = ({ artifact, artifact_line }) =>
    go({
      section: "code",
      graph: graph?.id,
      artifact: artifact ?? undefined,
      line: artifact_line ?? undefined,
    });

  return (
    <>
      {diagnostics.length > 0 && (
        <Pane title="Messages" name="messages.txt" text={() => diagnostics.map(asText).join("\n")}>
          {diagnostics.slice(0, MAX_SHOWN).map((diagnostic, index) => (
            <div key={index} class="diagnostic">
              <span class={diagnostic.severity === "error" ? "pill bad" : "pill warn"}>
                {diagnostic.severity}
              </span>{" "}
              {diagnostic.artifact ? (
                <button type="button" class="link" onClick={() => open(diagnostic)}>
                  {diagnostic.artifact}, line {diagnostic.artifact_line}
                </button>
              ) : (
                <span class="muted">{position(diagnostic)}</span>
              )}
              <pre>{diagnostic.message}</pre>
              {diagnostic.notes.length > 0 && (
                <details>
                  <summary>{count(diagnostic.notes.length, "note")}</summary>
                  <pre class="muted">{diagnostic.notes.join("\n")}</pre>
                </details>
              )}
            </div>
          ))}
          {left.length > 0 && <div class="pane-foot">Left out here: {left.join(" and ")}.</div>}
        </Pane>
      )}
      {outputs.map(({ name, text }) => {
        const line = place.artifact === name ? place.line : undefined;
        const firstError = text.split("\n").findIndex((each) => /\berror\b ?:/.test(each)) + 1;
        return (
          <Pane key={name} title="Whole output" name="compiler_output.txt" text={() => text}>
            <Listing
              text={text}
              language="text"
              label="Whole output"
              culprit={firstError}
              marked={new Set(line ? [line] : [])}
              reveal={line ?? firstError}
            />
          </Pane>
        );
      })}
    </>
  );
}

/** @param {Diagnostic} diagnostic */
const position = ({ file, line, column }) => [file, line, column].filter(Boolean).join(":");

/** @param {Diagnostic} diagnostic */
const asText = (diagnostic) =>
  [`${position(diagnostic)}: ${diagnostic.severity}: ${diagnostic.message}`, ...diagnostic.notes].join(
    "\n  ",
  );
