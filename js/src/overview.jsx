// The first screen: what went wrong, where, and what to try.
/** @import { Excerpt, Summary } from "./types" */
import { useServices } from "./context.js";
import { Icon } from "./ui/icon.jsx";
import { Snippet } from "./ui/snippet.jsx";

const STATES = { passed: "passed", failed: "failed", pending: "not reached" };

/** @param {{ summary: Summary }} props */
export function Cause({ summary }) {
  return (
    <>
      <div class="headline">
        <Icon name="failed" />
        <strong>{summary.headline}</strong>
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
      {summary.hints.map((parts, index) => (
        <p key={index} class="hint">
          <Icon name="hint" />
          <span>{parts.map(hintPart)}</span>
        </p>
      ))}
    </>
  );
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
                  {summary.headline}
                </button>
              </span>
            </p>
          ),
      )}
      {payload.notices.map((note, index) => (
        <p key={index} class="hint muted">
          <Icon name="idle" />
          <span>{note}</span>
        </p>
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

/** @param {[string, string]} part */
function hintPart([kind, text]) {
  if (kind === "code") return <code>{text}</code>;
  if (kind !== "link") return text;
  return (
    <a href={text} target="_blank" rel="noopener noreferrer">
      {text}
    </a>
  );
}
