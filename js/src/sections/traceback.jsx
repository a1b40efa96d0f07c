/** @import { Frame, SectionProps } from "../types" */
import { useState } from "preact/hooks";
import { count, shortPath } from "../format.js";
import { Listing } from "../ui/listing.jsx";
import { Pane } from "../ui/pane.jsx";
import { Snippet } from "../ui/snippet.jsx";

const MAX_MESSAGE = 20_000;

const PROCESSES = new Map([
  ["kernel", "Notebook kernel"],
  ["worker", "Worker process"],
  ["pool", "Inductor's compile pool"],
]);

/** @param {SectionProps} props */
export function Traceback({ failure }) {
  const [unfolded, setUnfolded] = useState(false);
  if (!failure) return null;
  const { frames, traceback, message } = failure;
  const text = traceback || message;
  if (frames.length === 0) {
    return (
      <Pane title="Traceback" name="traceback.txt" text={() => text}>
        <Listing text={text} language="text" label="Traceback" />
      </Pane>
    );
  }
  // The frame that raised stays in view even if it is a library's.
  /** @param {Frame} frame */
  const foldable = (frame) => !unfolded && frame.library && !frame.raised && frame !== frames.at(-1);
  const tools = (
    <label>
      <input type="checkbox" checked={unfolded} onChange={() => setUnfolded(!unfolded)} /> All frames
    </label>
  );
  const raised = frames.some((frame) => frame.raised?.includes(message.trim()));
  return (
    <Pane title="Traceback, most recent call last" name="traceback.txt" text={() => text} tools={tools}>
      {runs(frames, (frame) => frame.process).map((inProcess, index) => (
        <div key={index} class={inProcess[0].process === "kernel" ? "process" : "process remote"}>
          <div class="process-name">{PROCESSES.get(inProcess[0].process) ?? inProcess[0].process}</div>
          {runs(inProcess, foldable).map((run, at) =>
            foldable(run[0]) && run.length > 1 ? <Folded key={at} frames={run} /> : run.map(step),
          )}
        </div>
      ))}
      {message && !raised && (
        <details class="message" open={!frames.at(-1)?.raised}>
          <summary>Whole message{failure.exception && ` of ${failure.exception}`}</summary>
          <Message text={message} />
        </details>
      )}
    </Pane>
  );
}

/**
 * Split frames wherever `key` changes.
 * @param {Frame[]} frames
 * @param {(frame: Frame) => unknown} key
 */
function runs(frames, key) {
  /** @type {Frame[][]} */
  const result = [];
  for (const frame of frames) {
    const last = result.at(-1);
    if (last && key(last[0]) === key(frame)) last.push(frame);
    else result.push([frame]);
  }
  return result;
}

/** @type {(frame: Frame, index: number) => import("preact").VNode} */
const step = (frame, index) => <Step key={index} frame={frame} />;

/** @param {{ frames: Frame[] }} props */
function Folded({ frames }) {
  const [open, setOpen] = useState(false);
  const packages = new Set(frames.map(({ file }) => shortPath(file).match(/^(torch\/\w+|\w+)/)?.[0] ?? ""));
  const names = [...packages].filter(Boolean).slice(0, 4).join(", ");
  return (
    <details class="folded" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        {count(frames.length, "library frame")}
        {names && ` in ${names}`}
      </summary>
      {open && frames.map(step)}
    </details>
  );
}

/** @param {{ frame: Frame }} props */
function Step({ frame }) {
  const [open, setOpen] = useState(false);
  const known = frame.context.length > 0;
  return (
    <>
      <details
        class={frame.library ? "frame" : "frame own"}
        onToggle={(event) => setOpen(event.currentTarget.open)}
      >
        <summary>
          <span class="function">{frame.function}</span>{" "}
          <span class="muted" title={frame.file}>
            {shortPath(frame.file)}:{frame.line}
          </span>
          {!open && <span class="source">{frame.source.trim()}</span>}
        </summary>
        {open && (
          <Snippet
            text={known ? frame.context.join("\n") : frame.source || "# The source is not available."}
            language="python"
            label={`Source of ${frame.function}`}
            start={known ? frame.context_start : frame.line}
            focus={frame.line}
          />
        )}
      </details>
      {frame.raised && <Message text={frame.raised} />}
    </>
  );
}

/** @param {{ text: string }} props */
function Message({ text }) {
  return (
    <pre class="raised" tabIndex={0}>
      {text.slice(0, MAX_MESSAGE).trim()}
      {text.length > MAX_MESSAGE && `\n[… ${count(text.length - MAX_MESSAGE, "character")} cut …]`}
    </pre>
  );
}
