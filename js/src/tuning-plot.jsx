// The time of a step against the time to compile. Towards the origin is better.
/** @import { TuningRow } from "./types" */

const [WIDTH, HEIGHT] = [380, 230];
const [LEFT, RIGHT, TOP, BOTTOM] = [52, WIDTH - 18, 24, HEIGHT - 38];
const UNITS = /** @type {const} */ ([
  [1, "s"],
  [1e-3, "ms"],
  [1e-6, "µs"],
]);

/** @param {{ rows: TuningRow[], marked: TuningRow | null, mark(row: TuningRow | null): void }} props */
export function TuningPlot({ rows, marked, mark }) {
  const timed = rows.filter((row) => (row.seconds ?? 0) > 0);
  if (timed.length < 2) return null;
  const longest = Math.max(...timed.map((row) => row.seconds ?? 0));
  const [unit, unitName] = UNITS.find(([size]) => longest >= size) ?? UNITS[2];
  const across = ticks(Math.max(1, ...timed.map((row) => row.compile_seconds ?? 0)));
  const up = ticks(longest / unit);
  /** @param {number} value */
  const x = (value) => LEFT + ((RIGHT - LEFT) * value) / Math.max(...across);
  /** @param {number} value */
  const y = (value) => BOTTOM - ((BOTTOM - TOP) * value) / Math.max(...up);
  // What is drawn last lies on top.
  const ordered = timed.toSorted((one, other) => prominence(one, marked) - prominence(other, marked));
  return (
    <svg
      class="plot"
      viewBox={`0 0 ${WIDTH} ${HEIGHT}`}
      role="img"
      aria-label="Step time against compile time"
    >
      {up.map((value) => (
        <g key={value}>
          <line x1={LEFT} x2={RIGHT} y1={y(value)} y2={y(value)} />
          <text x={LEFT - 12} y={y(value)} text-anchor="end">
            {value}
          </text>
        </g>
      ))}
      {across.map((value) => (
        <text key={value} x={x(value)} y={BOTTOM + 12} text-anchor="middle">
          {value}
        </text>
      ))}
      <text x={(LEFT + RIGHT) / 2} y={HEIGHT - 9} text-anchor="middle">
        Compile time (s)
      </text>
      <text transform={`translate(9 ${(TOP + BOTTOM) / 2}) rotate(-90)`} text-anchor="middle">
        One step ({unitName})
      </text>
      {ordered.map((row) => (
        <g
          key={row.label}
          class={`version is-${row.role}`}
          transform={`translate(${x(row.compile_seconds ?? 0)} ${y((row.seconds ?? 0) / unit)})`}
          onPointerEnter={() => mark(row)}
          onPointerLeave={() => mark(null)}
        >
          <title>{row.title}</title>
          <circle r={row === marked ? 11 : 8} />
          <text text-anchor="middle">{row.label}</text>
          {(row.role === "eager" || row.role === "yours") && (
            <text class="caption" y={-16} text-anchor={row.role === "eager" ? "start" : "middle"}>
              {row.role}
            </text>
          )}
        </g>
      ))}
    </svg>
  );
}

/** @type {(row: TuningRow, marked: TuningRow | null) => number} */
const prominence = (row, marked) => (row === marked ? 2 : Number(row.role !== "tried"));

/**
 * Round numbers, from zero to `most` or just beyond.
 * @param {number} most
 */
function ticks(most) {
  const power = 10 ** Math.floor(Math.log10(most / 4));
  const step = power * ([1, 2, 5].find((factor) => most / (power * factor) <= 5) ?? 10);
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, at) => Number((at * step).toPrecision(3)));
}
