/** @import { Activity } from "./types" */
import { useState } from "preact/hooks";
import { useServices } from "./context.js";
import { inJupyter, interruptKernel } from "./jupyter.js";
import { copy, download } from "./transfer.js";
import { Icon } from "./ui/icon.jsx";
import { failedCell, NewCellButton } from "./ui/new-cell.jsx";
import { Note, Prose } from "./ui/prose.jsx";

const EXPIRED = "Only the latest compile is kept for these buttons.";
const DISCONNECTED = "The kernel that made this report has stopped. Run the cell again to search or to save.";

/** @type {Record<string, string>} */
const FORMATS = {
  ".html": "Inspector",
  ".json": "Data",
  ".md": "Bug report",
  ".log": "tlparse trace",
};

// As in remedy/search.py. "Find a workaround" has nothing to say of other findings.
const CURABLE = ["recompile_limit", "recompile", "graph_break", "skipped_function", "bypassed"];
/** @param {{ kind: string }} finding */
const isCurable = ({ kind }) => CURABLE.includes(kind);

/** @param {{ index: number, activity: Activity }} props */
export function Actions({ index, activity }) {
  const { host, payload, announce, element } = useServices();
  const [requested, setRequested] = useState(false);
  const [saving, setSaving] = useState(false);
  const busy = !activity.disconnected && (requested || activity.running !== "");
  const expired = activity.expired || activity.disconnected;
  const { failures, findings, graphs, id } = payload.record;
  const { rerun, needed } = payload;
  const values =
    failures.at(0)?.repro_data === "held" ? " The script in it holds values of your tensors." : "";
  const formats = host.formats.filter((extension) => extension !== ".log" || payload.counts.trace > 0);

  // The kernel's searches work on the first failure.
  const searchable = failures.length > 0 && index === 0;
  const offered = /** @type {const} */ ([
    ["fix", "Find a workaround", searchable || (failures.length === 0 && findings.some(isCurable))],
    ["minimize", "Minimize", searchable],
    ["minimize_with_data", "Minimize with my data", searchable && failures[0].repro_data === "needed"],
    ["check", "Check against eager", failures.length === 0 && graphs.length > 0],
    ["profile", "Profile", failures.length === 0],
    ["tune", "Make it faster", failures.length === 0],
  ]).filter(([action, , applies]) => applies && host.actions.includes(action));

  /** @param {string} action */
  const act = async (action) => {
    if (busy || expired) return;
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
      (await copy(text))
        ? `Copied the bug report${needed && `, with ${needed} of yours`}.${values}`
        : "The browser refused to copy. Save it as .md instead.",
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
            class={
              action === "fix" && (failures.at(0) ?? findings[0]).workarounds.length === 0
                ? "button primary"
                : "button"
            }
            aria-disabled={busy || expired}
            onClick={() => act(action)}
          >
            {label}
          </button>
        ))}
        {host.live && payload.summaries[index]?.rerun && (
          <NewCellButton
            cells={[rerun ?? ""]}
            cut={rerun === null}
            copyLabel="Copy with --isolation off"
            position={failedCell(payload, index, "below")}
            title="Adds a cell that compiles in the kernel, where %debug has the compiler's variables"
          >
            Rerun with --isolation off
          </NewCellButton>
        )}
        <button type="button" class="button" aria-disabled={activity.disconnected} onClick={copyBugReport}>
          Copy as bug report
        </button>
        <button type="button" class="button" aria-expanded={saving} onClick={() => setSaving(!saving)}>
          Save <Icon name="chevron" />
        </button>
      </div>
      {saving && (
        <div class="actions">
          {formats.map((extension) => (
            <button
              key={extension}
              type="button"
              class="button"
              aria-disabled={activity.disconnected}
              onClick={() => save(extension)}
            >
              <Icon name="download" /> {FORMATS[extension]} <span class="muted">{extension}</span>
            </button>
          ))}
          <span class="muted">
            Home folders and secrets are redacted. Your code and logs are included
            {needed && `, with ${needed}`}.{values}
          </span>
        </div>
      )}
      {activity.disconnected && <Note text={DISCONNECTED} />}
      {!activity.disconnected && expired && offered.length > 0 && (
        <Note text={`${EXPIRED} ${payload.renew}`} />
      )}
      {busy && <Running activity={activity} element={element} />}
      {!busy && activity.error && (
        <p class="hint" role="alert">
          <Icon name="warning" />
          <Prose text={activity.error} />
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
