// The user's source, the FX graph and the generated code, side by side and linked line by line.
/** @import { Origin } from "../model/links.js" */
/** @import { Graph, SectionProps } from "../types" */
import { useMemo, useState } from "preact/hooks";
import { useServices } from "../context.js";
import { shortPath } from "../format.js";
import { compilerNotes, fileName, GENERATED, generatedCode, lineOfNode } from "../model/artifacts.js";
import { CODE_CLUTTER, FX_CLUTTER } from "../model/compact.js";
import { origins, partners } from "../model/links.js";
import { timesIn } from "../model/times.js";
import { Listing } from "../ui/listing.jsx";
import { Pane } from "../ui/pane.jsx";
import { Select } from "../ui/select.jsx";

/** @typedef {"source" | "fx" | "code"} Side */
/** @typedef {{ side: Side, line: number, origins: Origin[] }} Selection */

/** @param {SectionProps} props */
export function Code(props) {
  const { record, graph, place, go } = props;
  const [compact, setCompact] = useState(true);
  const options = record.graphs.map(({ id, status }) => ({
    value: id,
    text: status === "failed" ? `${id} (failed)` : id,
  }));
  return (
    <>
      <div class="toolbar">
        {graph && options.length > 1 && (
          <Select label="Graph" value={graph.id} options={options} onChange={(id) => go({ graph: id })} />
        )}
        <span class="muted">Point at a line, click it or use the arrow keys to find its partners.</span>
        <label title="Narrower indents, and no strides or file names in the graph">
          <input type="checkbox" checked={compact} onChange={() => setCompact(!compact)} /> Compact
        </label>
      </div>
      <Panes
        key={JSON.stringify([place, graph?.artifacts.length])}
        {...props}
        graph={graph ?? NO_GRAPH}
        compact={compact}
      />
    </>
  );
}

// A search hit in the source opens this section even if tracing failed and left no graph.
const NO_GRAPH = /** @type {Graph} */ (/** @type {unknown} */ ({ id: "", artifacts: [], nodes: [] }));

/** @param {SectionProps & { graph: Graph, compact: boolean }} props */
function Panes({ record, graph, place, compact, failure: anyFailure }) {
  const failure = anyFailure?.graph === graph.id ? anyFailure : undefined;
  const { profile } = useServices().payload;
  const culprit = failure?.locations.at(0);
  const error = failure?.diagnostics.find((diagnostic) => diagnostic.artifact);
  const fx = graph.artifacts.find(({ role }) => role === "post_grad");
  const fxOrigins = useMemo(() => origins(graph, fx), [graph, fx]);
  const generated = useMemo(
    () => generatedCode(graph).map((artifact) => ({ artifact, byLine: origins(graph, artifact) })),
    [graph],
  );

  const [codeName, setCodeName] = useState(
    () =>
      place.artifact ??
      error?.artifact ??
      generated.find(({ artifact }) => lineOfNode(artifact, failure?.node))?.artifact.name,
  );
  const code = generated.find(({ artifact }) => artifact.name === codeName) ?? generated.at(0);
  const notes = useMemo(() => compilerNotes(failure, code?.artifact), [failure, code]);

  const files = Object.keys(record.sources);
  const [chosenFile, setFile] = useState(
    () => place.source ?? culprit?.file ?? graph.nodes.find((node) => node.location)?.location?.file,
  );

  /** @type {(side: Side, line: number, file?: string) => Selection} */
  const select = (side, line, file) => {
    const byLine = side === "fx" ? fxOrigins : code?.byLine;
    const found = side === "source" ? [{ node: null, file: file ?? null, line }] : byLine?.get(line);
    return { side, line, origins: found ?? [] };
  };
  const [hovered, setHovered] = useState(/** @type {Selection | null} */ (null));
  const [picked, setPicked] = useState(() => {
    if (place.line) return select(place.source ? "source" : "code", place.line, place.source);
    if (error?.artifact_line) return select("code", error.artifact_line);
    const line = lineOfNode(fx, failure?.node);
    return line ? select("fx", line) : null;
  });
  // When the pointer leaves, the marks return to what was picked, but the panes stay where they are.
  const [resting, setResting] = useState(false);
  const selection = hovered ?? picked;
  const wanted = selection?.origins ?? [];

  const candidates = [...wanted.map((origin) => origin.file), chosenFile, record.cell, files[0]];
  const file = candidates.find((name) => name && files.includes(name)) ?? undefined;
  const sourceLines = useMemo(() => {
    const all = [...fxOrigins.values()].flat();
    return new Set(all.flatMap((origin) => (origin.file === file && origin.line) || []));
  }, [fxOrigins, file]);

  /** @param {Selection} next */
  const pick = (next) => {
    setPicked(next);
    setHovered(null);
    setResting(false);
    // Follow the selection into another kernel, unless the one on show has partners too.
    const holder = [code, ...generated].find((each) => each && partners(each.byLine, next.origins).size > 0);
    if (holder && next.side !== "code") setCodeName(holder.artifact.name);
  };

  /** @type {(side: Side, found: Set<number>, fallback?: number) => object} */
  const linking = (side, found, fallback) => {
    const own = selection?.side === side;
    const [partner] = found;
    const target = own ? selection.line : selection ? partner : fallback;
    return {
      marked: own ? new Set([selection.line, ...found]) : found,
      // The pane under the pointer must hold still.
      reveal: resting || hovered?.side === side ? undefined : target,
      cursor: picked?.side === side ? picked.line : partner,
      onPick: (/** @type {number} */ line) => pick(select(side, line, file)),
      onHover: (/** @type {number | null} */ line) => {
        setResting(line === null);
        if (line === null) setHovered(null);
        else if (hovered?.side !== side || hovered.line !== line) setHovered(select(side, line, file));
      },
    };
  };

  const inSource = new Set(wanted.flatMap((origin) => (origin.file === file && origin.line) || []));
  return (
    <div class="panes">
      {file !== undefined && (
        <Pane
          title={
            files.length > 1 ? (
              <Select
                label="Source file"
                value={file}
                options={files.map((value) => ({ value, text: shortPath(value) }))}
                onChange={(name) => {
                  setFile(name);
                  setPicked(null);
                }}
              />
            ) : (
              shortPath(file)
            )
          }
          name="source.py"
          text={() => record.sources[file]}
        >
          <Listing
            text={record.sources[file]}
            language="python"
            label="Source"
            culprit={culprit?.file === file ? culprit.line : undefined}
            linked={sourceLines}
            times={timesIn(profile, file)}
            {...linking("source", inSource, [...sourceLines][0])}
          />
        </Pane>
      )}
      {fx && (
        <Pane title="FX graph" name={fileName(fx)} text={() => fx.text}>
          <Listing
            text={fx.text}
            language={fx.language}
            label="FX graph"
            clutter={compact ? FX_CLUTTER : undefined}
            culprit={lineOfNode(fx, failure?.node)}
            linked={fxOrigins}
            {...linking("fx", partners(fxOrigins, wanted))}
          />
        </Pane>
      )}
      {code && (
        <Pane
          title={
            <Select
              label="Kernel or wrapper"
              value={code.artifact.name}
              options={generated.map(({ artifact }) => ({
                value: artifact.name,
                group: GENERATED[artifact.role],
              }))}
              onChange={(name) => {
                setCodeName(name);
                if (picked?.side === "code") setPicked(null);
              }}
            />
          }
          name={fileName(code.artifact)}
          text={() => code.artifact.text}
        >
          <Listing
            key={code.artifact.name}
            text={code.artifact.text}
            language={code.artifact.language}
            label="Generated code"
            clutter={compact ? CODE_CLUTTER : undefined}
            notes={notes}
            linked={code.byLine}
            {...linking("code", partners(code.byLine, wanted), [...notes.keys()][0])}
          />
        </Pane>
      )}
    </div>
  );
}
