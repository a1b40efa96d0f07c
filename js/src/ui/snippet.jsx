import { Fragment } from "preact";
import { useMemo } from "preact/hooks";
import { useHighlight } from "./highlight.jsx";

/**
 * A short piece of code, drawn whole. With `start`, its lines are numbered.
 * @param {object} props
 * @param {string} props.text
 * @param {string} props.language
 * @param {string} props.label
 * @param {number} [props.start]
 * @param {number} [props.focus] The line to point at.
 * @param {string | null} [props.note] An error about that line.
 */
export function Snippet({ text, language, label, start, focus, note }) {
  const lines = useMemo(() => text.split("\n"), [text]);
  const draw = useHighlight(lines, language);
  const shown = lines.at(-1) === "" ? lines.slice(0, -1) : lines;
  const first = start ?? 1;
  const digits = start === undefined ? 0 : String(first + lines.length).length;
  return (
    <section class="code snippet" tabIndex={0} aria-label={label} style={{ "--digits": digits }}>
      <div class="rows">
        {shown.map((_, index) => (
          <Fragment key={index}>
            <div class={first + index === focus ? "row culprit" : "row"}>
              {start !== undefined && <span class="gutter">{first + index}</span>}
              <span class="text">{draw(index)}</span>
            </div>
            {first + index === focus && note && <div class="note error">error: {note}</div>}
          </Fragment>
        ))}
      </div>
    </section>
  );
}
