// The ways to compile that were measured, and those that are offered.
/** @import { TuningRow } from "./types" */
import { useState } from "preact/hooks";
import { useServices } from "./context.js";
import { Workarounds } from "./remedies.jsx";
import { TuningPlot } from "./tuning-plot.jsx";
import { Icon } from "./ui/icon.jsx";
import { cellAt } from "./ui/new-cell.jsx";
import { Prose } from "./ui/prose.jsx";

export function Tuning() {
  const { payload } = useServices();
  const [marked, mark] = useState(/** @type {TuningRow | null} */ (null));
  if (!payload.tuning) return null;
  const { headline, columns, rows, offered } = payload.tuning;
  return (
    <>
      <div class="headline">
        <Icon name={offered.offers.length > 0 ? "ok" : "idle"} />
        <strong>
          <Prose text={headline} />
        </strong>
      </div>
      {rows.length > 0 && (
        <div class="tuning">
          <div class="pane figures">
            <table aria-label="Versions" onPointerLeave={() => mark(null)}>
              <thead>
                <tr>
                  {columns.slice(0, -1).map((name) => (
                    <th key={name} class="time">
                      {name}
                    </th>
                  ))}
                  <th colSpan={2}>{columns.at(-1)}</th>
                </tr>
              </thead>
              <tbody>
                {rows.map((row) => (
                  <Version key={row.label} row={row} isMarked={row === marked} mark={mark} />
                ))}
              </tbody>
            </table>
          </div>
          <TuningPlot rows={rows} marked={marked} mark={mark} />
        </div>
      )}
      <Workarounds offered={offered} attempts={[]} position={cellAt(payload, payload.cell, "above")} />
    </>
  );
}

/** @param {{ row: TuningRow, isMarked: boolean, mark(row: TuningRow): void }} props */
function Version({ row, isMarked, mark }) {
  return (
    <tr class={isMarked ? "chosen" : undefined} onPointerEnter={() => mark(row)}>
      {row.figures.map((figure, index) => (
        <td key={index} class="time">
          {figure}
        </td>
      ))}
      <td class="time">
        <span class={`version is-${row.role}`}>{row.label}</span>
      </td>
      <td>
        <Prose text={row.title} />{" "}
        <span class="muted">
          <Prose text={row.outcome && `· ${row.outcome}`} />
        </span>
      </td>
    </tr>
  );
}
