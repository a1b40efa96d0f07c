/** @import { SectionProps } from "../types" */
import { useMemo, useState } from "preact/hooks";
import { changedCode, unifiedDiff } from "../model/changes.js";
import { DiffRow } from "../ui/diff.jsx";
import { Pane } from "../ui/pane.jsx";
import { Rows } from "../ui/rows.jsx";
import { Select } from "../ui/select.jsx";

/** @param {SectionProps} props */
export function Changes({ record }) {
  const pairs = useMemo(() => changedCode(record), [record]);
  const [name, setName] = useState("");
  const pair = pairs.find((each) => each.name === name) ?? pairs.at(0);
  const lines = useMemo(() => pair && unifiedDiff(pair), [pair]);
  // A preview has no previous code, and must not pass for a run in which everything is new.
  if (record.previous.length === 0) return null;
  if (!pair) return <p class="pane empty">The generated code is the same as in this cell's previous run.</p>;

  const title = (
    <>
      <Select
        label="Changed code"
        value={pair.name}
        options={pairs.map((each) => ({ value: each.name }))}
        onChange={setName}
      />
      <span class="muted">against this cell's previous run</span>
    </>
  );
  const text = () => ["--- previous", "+++ current", ...(lines ?? []), ""].join("\n");
  return (
    <Pane title={title} name="changes.diff" text={text}>
      {lines ? (
        <Rows
          key={pair.name}
          count={lines.length}
          label="Changes"
          columns={lines.reduce((most, line) => Math.max(most, line.length + 2), 0)}
          row={(index) => <DiffRow key={index} line={lines[index]} />}
        />
      ) : (
        <p class="empty">The two versions differ too much to compare line by line.</p>
      )}
    </Pane>
  );
}
