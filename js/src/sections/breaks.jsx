// Graph breaks and recompiles, on the source lines that cause them.
/** @import { Note } from "../model/artifacts.js" */
/** @import { Remark, SectionProps } from "../types" */
import { shortPath, where } from "../format.js";
import { Listing } from "../ui/listing.jsx";
import { Pane } from "../ui/pane.jsx";
import { Prose } from "../ui/prose.jsx";

/** @param {SectionProps} props */
export function Breaks({ record }) {
  /** @type {(kind: string, remarks: Remark[]) => (Remark & { title: string })[]} */
  const titled = (kind, remarks) =>
    remarks.map((remark) => ({ ...remark, title: `${kind}: ${remark.reason}` }));
  const remarks = [...titled("Graph break", record.graph_breaks), ...titled("Recompile", record.recompiles)];
  const text = () =>
    remarks
      .map(({ title, location, detail }) => `${title}\n${location ? where(location) : ""}\n${detail}\n`)
      .join("\n");

  return (
    <>
      {Object.entries(record.sources).map(([file, source]) => {
        /** @type {Map<number, Note[]>} */
        const notes = new Map();
        for (const { location, title } of remarks) {
          if (location?.file !== file) continue;
          const others = notes.get(location.line)?.filter((note) => note.text !== title) ?? [];
          notes.set(location.line, [...others, { severity: "warning", text: title }]);
        }
        return (
          notes.size > 0 && (
            <Pane key={file} title={shortPath(file)} name="source.py" text={() => source}>
              <Listing
                text={source}
                language="python"
                label={file}
                notes={notes}
                reveal={Math.min(...notes.keys())}
              />
            </Pane>
          )
        );
      })}
      <Pane title="Details" name="breaks.txt" text={text}>
        <div class="scroll">
          {remarks.map(({ title, location, detail }, index) => (
            <details key={index} class="diagnostic">
              <summary>
                <Prose text={title} /> {location && <span class="muted">{where(location)}</span>}
              </summary>
              <pre>{detail || location?.source}</pre>
            </details>
          ))}
        </div>
      </Pane>
    </>
  );
}
