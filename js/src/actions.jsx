/** @import { Activity } from "./types" */
import { useState } from "preact/hooks";
import { useServices } from "./context.js";
import { inJupyter, interruptKernel } from "./jupyter.js";
import { copy, download } from "./transfer.js";
import { Icon } from "./ui/icon.jsx";

/** @type {Record<string, string>} */
const FORMATS = {
  ".html": "Inspector",
  ".json": "Data",
  ".md": "Bug report",
  ".log": "tlparse trace",
};

/** @param {{ index: number, activity: Activity, element: HTMLElement }} props */
export function Actions({ index, activity, element }) {
  const { host, payload, announce, newCell } = useServices();
  const [requested, setRequested] = useState(false);
  const [saving, setSaving] = useState(false);
  const busy = requested || activity.running !== "";
  const { failures, graphs, id } = payload.record;
  const { rerun } = payload;

  // The kernel's searches work on the first failure.
  const searchable = failures.length > 0 && index === 0;
  const offered = /** @type {const} */ ([
    ["fix", "Find a workaround", searchable],
    ["minimize", "Minimize", searchable],
    ["check", "Check against eager", failures.length === 0 && graphs.length > 0],
  ]).filter(([action, , applies]) => applies && host.actions.includes(action));

  /** @param {string} action */
  const act = async (action) => {
    if (busy) return;
    setRequested(true);
    await host.act(action).catch((error) => announce(error.message));
    setRequested(false);
  };

  /** @type {(extension: string, use: (text: string) => Promise<string> | string) => Promise<void>} */
  const withExport = async (extension, use) => {
    const slow = setTimeout(() => announce("Waiting for the kernel…"), 700);
    const outcome = await host.exported(extension).then(use, (error) => error.message);
    clearTimeout(slow);
    announce(outcome);
  };
  const copyBugReport = () =>
    withExport(".md", async (text) =>
      (await copy(text)) ? "Copied the bug report." : "The browser refused to copy. Save it as .md instead.",
    );
  /** @param {string} extension */
  const save = (extension) =>
    withExport(extension, (text) => {
      download(`inductor-report-${id.slice(0, 8)}${extension}`, text);
      return `Downloaded the ${extension} file.`;
    });

  return (
    <>
      <div class="actions">
        {offered.map(([action, label]) => (
          <button
            key={action}
            type="button"
            class={action === "fix" && failures[0].workarounds.length === 0 ? "button primary" : "button"}
            aria-disabled={busy}
            onClick={() => act(action)}
          >
            {label}
          </button>
        ))}
        {host.live && rerun && payload.summaries[index]?.rerun && (
          <button
            type="button"
            class="button"
            title="Adds a cell that compiles in the kernel, where %debug has the compiler's variables"
            onClick={() => newCell(rerun, "below")}
          >
            Rerun with --isolation off
          </button>
        )}
        <button type="button" class="button" onClick={copyBugReport}>
          Copy as bug report
        </button>
        <button type="button" class="button" aria-expanded={saving} onClick={() => setSaving(!saving)}>
          Save <Icon name="chevron" />
        </button>
      </div>
      {saving && (
        <div class="actions">
          {host.formats.map((extension) => (
            <button key={extension} type="button" class="button" onClick={() => save(extension)}>
              <Icon name="download" /> {FORMATS[extension]} <span class="muted">{extension}</span>
            </button>
          ))}
          <span class="muted">Home folders are redacted. Your code and logs are included.</span>
        </div>
      )}
      {busy && <Running activity={activity} element={element} />}
      {!busy && activity.error && (
        <p class="hint" role="alert">
          <Icon name="warning" />
          <span>{activity.error}</span>
        </p>
      )}
    </>
  );
}

/** @param {{ activity: Activity, element: HTMLElement }} props */
function Running({ activity, element }) {
  const stoppable = inJupyter(element);
  const started = activity.running !== "";
  return (
    <div class="running">
      <span class="spinner" />
      <span class="line">{started ? activity.progress || "Starting…" : "Waiting for the kernel…"}</span>
      {started && !stoppable && <span class="muted">Interrupt the kernel to stop.</span>}
      {started && stoppable && (
        <button type="button" class="button" onClick={() => interruptKernel(element)}>
          Stop
        </button>
      )}
    </div>
  );
}
