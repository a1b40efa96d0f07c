/** @import { Message } from "../model/messages.js" */
/** @import { Log, SectionProps } from "../types" */
import { useMemo, useState } from "preact/hooks";
import { count, number, shorten, shortPath, wrap } from "../format.js";
import { asText, select } from "../model/messages.js";
import { Pane } from "../ui/pane.jsx";
import { Rows, useColumns } from "../ui/rows.jsx";
import { Select } from "../ui/select.jsx";

const TONES = new Map([
  ["CRITICAL", "bad"],
  ["ERROR", "bad"],
  ["WARNING", "warn"],
  ["STDERR", "warn"],
]);

/** @param {SectionProps} props */
export function Logs({ record, place }) {
  return (
    <Messages
      name="logs"
      levels="levels"
      logs={record.logs}
      dropped={record.dropped_logs}
      text={place.filter}
    />
  );
}

/** @param {SectionProps} props */
export function Warnings({ record, place }) {
  const logs = useMemo(
    () =>
      record.warnings.map(({ category, file, line, ...rest }) => ({
        ...rest,
        level: category,
        logger: `${shortPath(file)}:${line}`,
        rank: null,
      })),
    [record],
  );
  return <Messages name="warnings" levels="categories" logs={logs} dropped={0} text={place.filter} />;
}

/** @param {{ name: string, levels: string, logs: Log[], dropped: number, text?: string }} props */
function Messages({ name, levels, logs, dropped, text = "" }) {
  const [filter, setFilter] = useState({ level: "", origin: "", text });
  const [frame, columns] = useColumns();
  const messages = useMemo(() => select(logs, filter), [logs, filter]);
  const [allLevels, allOrigins] = useMemo(
    () =>
      [logs.map((log) => log.level), logs.map((log) => log.origin)].map((values) =>
        [...new Set(values)].sort(),
      ),
    [logs],
  );
  const levelWidth = Math.min(
    allLevels.reduce((most, level) => Math.max(most, level.length), 0),
    26,
  );

  // A narrow pane gives the label a row of its own.
  const labelWidth = 19 + levelWidth;
  const indent = columns - labelWidth < 50 ? 2 : labelWidth;
  const rows = useMemo(() => {
    if (columns === 0) return [];
    return messages.flatMap((message) => {
      const lines = wrap(prefix(message) + message.message.trimEnd(), Math.max(columns - indent - 6, 20));
      return (indent < labelWidth ? ["", ...lines] : lines).map((line, part) => ({ message, line, part }));
    });
  }, [messages, columns, indent, labelWidth]);

  /** @param {number} index */
  const row = (index) => {
    const { message, line, part } = rows[index];
    const lead = part === 0 ? prefix(message) : "";
    return (
      <div key={index} class={part === 0 && index > 0 ? "row log first" : "row log"}>
        {part === 0 ? (
          <>
            <span class="muted">{`${message.time.toFixed(2).padStart(7)}s ${message.origin.padEnd(7)} `}</span>
            <span class={TONES.get(message.level) ?? (name === "warnings" ? "warn" : "muted")}>
              {shorten(message.level, levelWidth).padEnd(levelWidth + 2)}
            </span>
          </>
        ) : (
          " ".repeat(indent)
        )}
        <span class="muted">{line.slice(0, lead.length)}</span>
        {line.slice(lead.length)}
      </div>
    );
  };

  /** @type {(all: string, values: string[]) => { value: string, text?: string }[]} */
  const options = (all, values) => [{ value: "", text: all }, ...values.map((value) => ({ value }))];
  const title = (
    <>
      <Select
        label={levels === "levels" ? "Level" : "Category"}
        value={filter.level}
        options={options(`All ${levels}`, allLevels)}
        onChange={(level) => setFilter({ ...filter, level })}
      />
      <Select
        label="Origin"
        value={filter.origin}
        options={options("All origins", allOrigins)}
        onChange={(origin) => setFilter({ ...filter, origin })}
      />
      <input
        type="search"
        aria-label={`Filter ${name}`}
        placeholder="Filter"
        value={filter.text}
        onInput={(event) => setFilter({ ...filter, text: event.currentTarget.value })}
      />
    </>
  );
  const shown = useMemo(() => messages.reduce((sum, message) => sum + message.repeats, 0), [messages]);
  return (
    <Pane title={title} name={`${name}.txt`} text={() => messages.map(asText).join("")}>
      <div ref={frame}>
        <Rows count={rows.length} row={row} label={name === "logs" ? "Logs" : "Warnings"} />
      </div>
      <div class="pane-foot">
        {number(shown)} of {count(logs.length, "record")}
        {shown > messages.length && ", repeats collapsed"}
        {dropped > 0 && `. ${number(dropped)} more were not kept`}.
      </div>
    </Pane>
  );
}

/** @param {Message} message */
const prefix = ({ repeats, rank, logger }) =>
  [repeats > 1 && `×${number(repeats)} `, rank !== null && `rank ${rank} `, logger && `${logger}  `]
    .filter(Boolean)
    .join("");
