const KINDS = new Map([
  ["+", "added"],
  ["-", "removed"],
  ["@", "hunk"],
]);

/** @param {{ line: string }} props */
export function DiffRow({ line }) {
  return (
    <div class={`row ${KINDS.get(line[0]) ?? ""}`}>
      <span class="text">{line}</span>
    </div>
  );
}

/**
 * A short unified diff, drawn whole and without its two lines of file names.
 * @param {{ text: string, label: string }} props
 */
export function Diff({ text, label }) {
  return (
    <section class="code snippet" tabIndex={0} aria-label={label}>
      <div class="rows">
        {text
          .split("\n")
          .slice(2)
          .map((line, index) => (
            <DiffRow key={index} line={line} />
          ))}
      </div>
    </section>
  );
}
