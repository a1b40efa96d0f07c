// Every kernel's time, beside the source with the time of each line.
/** @import { KernelRow, SectionProps } from "../types" */
import { useState } from "preact/hooks";
import { useServices } from "../context.js";
import { shortPath } from "../format.js";
import { timesIn } from "../model/times.js";
import { Kernels } from "../profile.jsx";
import { Listing } from "../ui/listing.jsx";
import { Pane } from "../ui/pane.jsx";
import { Select } from "../ui/select.jsx";

/** @param {SectionProps} props */
export function Profile({ record, go }) {
  const { profile } = useServices().payload;
  const [row, setRow] = useState(/** @type {KernelRow | null} */ (null));
  const [line, setLine] = useState(/** @type {number | null} */ (null));
  const [chosenFile, setFile] = useState("");
  if (!profile) return null;

  const rows = [...profile.rows, ...profile.rest, ...profile.outside];
  const files = [...new Set(profile.line_times.map(({ file }) => file))].filter((name) =>
    Object.hasOwn(record.sources, name),
  );
  const file = [row?.lines.at(0)?.[0], chosenFile, files[0]].find((name) => name && files.includes(name));
  const times = timesIn(profile, file);
  const marked = row?.lines.flatMap(([name, number]) => (name === file ? number : [])) ?? [];
  const asText = () => rows.map((one) => [one.time, one.name, one.remark, one.where].join("\t")).join("\n");

  return (
    <div class="profile">
      <Pane title="Kernels" name="kernels.tsv" text={asText}>
        <div class="scroll">
          <Kernels
            label="Kernels"
            rows={rows}
            go={go}
            onHover={setRow}
            isMarked={(one) => one.lines.some(([name, number]) => name === file && number === line)}
          />
        </div>
      </Pane>
      {file && (
        <Pane
          title={
            files.length > 1 ? (
              <Select
                label="Source file"
                value={file}
                options={files.map((value) => ({ value, text: shortPath(value) }))}
                onChange={setFile}
              />
            ) : (
              shortPath(file)
            )
          }
          name="source.py"
          text={() => record.sources[file]}
        >
          <Listing
            key={file}
            text={record.sources[file]}
            language="python"
            label="Time by line"
            times={times}
            linked={times}
            marked={new Set(line === null ? marked : [line])}
            reveal={line === null ? (marked[0] ?? [...times.keys()][0]) : undefined}
            onHover={setLine}
            onPick={(number) =>
              times.has(number) &&
              go({
                section: "code",
                graph: times.get(number)?.graph ?? undefined,
                source: file,
                line: number,
              })
            }
          />
          <div class="pane-foot">≈ marks an equal share of a kernel that fuses several lines.</div>
        </Pane>
      )}
    </div>
  );
}
