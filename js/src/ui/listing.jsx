/** @import { Note } from "../model/artifacts.js" */
import { useMemo } from "preact/hooks";
import { wrap } from "../format.js";
import { useHighlight } from "./highlight.jsx";
import { Rows, useColumns } from "./rows.jsx";

/**
 * Numbered code of any length, with messages under the lines that they are about.
 * @param {object} props
 * @param {string} props.text
 * @param {string} props.language
 * @param {string} props.label
 * @param {RegExp} [props.clutter] What to leave out of each line.
 * @param {Map<number, Note[]>} [props.notes]
 * @param {Map<number, { time: string, share: number }>} [props.times] From a profile.
 * @param {number} [props.culprit] The line that failed.
 * @param {Set<number>} [props.marked]
 * @param {{ has(line: number): boolean }} [props.linked] Lines that have partners.
 * @param {number} [props.reveal] A line to scroll to.
 * @param {number} [props.cursor] The line that the arrow keys move from.
 * @param {(line: number | null) => void} [props.onHover]
 * @param {(line: number) => void} [props.onPick]
 */
export function Listing({
  text,
  language,
  label,
  clutter,
  notes,
  times,
  culprit,
  marked,
  linked,
  reveal,
  cursor,
  onHover,
  onPick,
}) {
  const [frame, columns] = useColumns();
  const lines = useMemo(() => text.split("\n"), [text]);
  const last = lines.at(-1) === "" ? lines.length - 1 : lines.length;
  const digits = String(last).length;
  const longest = useMemo(() => lines.reduce((most, line) => Math.max(most, line.length), 0), [lines]);
  const draw = useHighlight(lines, language);

  const rows = useMemo(() => {
    /** @type {(number | Note)[]} */
    const all = [];
    for (let line = 1; line <= last; line++) {
      all.push(line);
      for (const { severity, text } of notes?.get(line) ?? []) {
        for (const part of wrap(text, Math.max(columns - digits - 10, 20)))
          all.push({ severity, text: part });
      }
    }
    return all;
  }, [last, notes, columns, digits]);

  /** @param {KeyboardEvent} event */
  const moveCursor = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || !onPick) return;
    event.preventDefault();
    onPick(Math.min(Math.max((cursor ?? reveal ?? 0) + step, 1), last));
  };

  /** @param {number} index */
  const row = (index) => {
    const line = rows[index];
    if (typeof line !== "number") {
      return (
        <div key={index} class={line.severity === "error" ? "note error" : "note"}>
          {line.text}
        </div>
      );
    }
    const failed = line === culprit || notes?.get(line)?.some((note) => note.severity === "error");
    const states = [failed && "culprit", marked?.has(line) && "marked", linked?.has(line) && "linked"];
    return (
      <div
        key={index}
        class={["row", ...states].filter(Boolean).join(" ")}
        onPointerMove={() => onHover?.(line)}
        onPointerUp={() => onPick?.(line)}
      >
        <span class="gutter">{line}</span>
        {times && times.size > 0 && (
          <span class="spent" style={{ "--share": times.get(line)?.share }}>
            {times.get(line)?.time}
          </span>
        )}
        <span class="text">{draw(line - 1, clutter)}</span>
      </div>
    );
  };

  const target = reveal === undefined ? -1 : rows.indexOf(reveal, reveal - 1);
  return (
    <div ref={frame} class="listing" style={{ "--digits": digits }}>
      <Rows
        count={rows.length}
        row={row}
        label={label}
        columns={Math.min(longest, 5040) + digits + (times?.size ? 16 : 6)}
        reveal={target < 0 ? undefined : target}
        onKeyDown={moveCursor}
        onPointerLeave={() => onHover?.(null)}
      />
    </div>
  );
}
