// The first screen: what went wrong, where, and what to try.
/** @import { Excerpt, Summary } from "./types" */
import { useServices } from "./context.js";
import { Icon } from "./ui/icon.jsx";
import { Pane } from "./ui/pane.jsx";
import { Note, Prose } from "./ui/prose.jsx";
import { Snippet } from "./ui/snippet.jsx";

const STATES = { passed: "passed", failed: "failed", pending: "not reached" };

/** @param {{ summary: Summary }} props */
export function Cause({ summary }) {
  return (
    <>
      <div class="headline">
        <Icon name="failed" />
        <strong>
          <Prose text={summary.headline} />
        </strong>
      </div>
      <div class="pipeline">
        <ol aria-label="Stages">
          {summary.stages.map(([stage, state]) => (
            <li key={stage} class={state}>
              {state !== "pending" && <Icon name={state === "passed" ? "tick" : "cross"} />}
              {stage}
              <span class="unseen"> {STATES[state]}</span>
            </li>
          ))}
        </ol>
        <span class="muted">{summary.context}</span>
      </div>
      {summary.source && <Quote excerpt={summary.source} also={summary.other_locations} />}
      {summary.generated && <Quote excerpt={summary.generated} also={[]} />}
      <Hints hints={summary.hints} />
    </>
  );
}

/** @param {{ hints: string[] }} props */
export function Hints({ hints }) {
  return hints.map((hint, index) => (
    <p key={index} class="hint">
      <Icon name="hint" />
      <Prose text={hint} />
    </p>
  ));
}

/**
 * The report's other failures, and its notices.
 * @param {{ current: number, select(index: number): void }} props
 */
export function Notes({ current, select }) {
  const { payload } = useServices();
  return (
    <>
      {payload.summaries.map(
        (summary, index) =>
          index !== current && (
            <p key={index} class="hint">
              <Icon name="warning" />
              <span>
                Also failed:{" "}
                <button type="button" class="link" onClick={() => select(index)}>
                  <Prose text={summary.headline} />
                </button>
              </span>
            </p>
          ),
      )}
      {payload.notices.map((note, index) => (
        <Note key={index} text={note} />
      ))}
    </>
  );
}

/** @param {{ excerpt: Excerpt, also: string[] }} props */
function Quote({ excerpt, also }) {
  return (
    <div class="pane">
      <div class="pane-head">
        <span class="title">{excerpt.title}</span>
        {also.length > 0 && <span class="muted">See also {also.join("; ")}</span>}
      </div>
      <Snippet {...excerpt} label={excerpt.title} />
    </div>
  );
}

/** Tracebacks of ipy_inductor's own, folded away. */
export function OwnFaults() {
  const { payload } = useServices();
  return payload.faults.map(([title, traceback], index) => (
    <details key={index} class="attempts">
      <summary>{title}</summary>
      <Pane title="Its traceback" name="ipy_inductor_fault.txt" text={() => traceback}>
        <Snippet text={traceback} language="text" label={title} />
      </Pane>
    </details>
  ));
}
