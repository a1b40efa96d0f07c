// Eager against compiled, and the kernels that take the time.
/** @import { KernelRow, Place, ProfileBrief } from "./types" */
import { Icon } from "./ui/icon.jsx";
import { Prose } from "./ui/prose.jsx";

const AT_FIRST = 5;
const ICONS = /** @type {const} */ ({ faster: "ok", slower: "warning", unclear: "idle" });

/** @param {{ profile: ProfileBrief, go(place: Partial<Place>): void }} props */
export function Speed({ profile, go }) {
  return (
    <>
      <div class="headline">
        <Icon name={ICONS[profile.verdict]} />
        <strong>{profile.headline}</strong>
      </div>
      <div class="sides" title={profile.unit}>
        {profile.sides.map(([name, time, share]) => (
          <div key={name} class={name.toLowerCase()}>
            <span>{name}</span>
            <span class="time">{time}</span>
            <Bar share={share} />
          </div>
        ))}
      </div>
      <p class="muted">{profile.facts.join(" ")}</p>
      {profile.caveats.map((caveat) => (
        <p key={caveat} class="hint">
          <Icon name="warning" />
          <Prose text={caveat} />
        </p>
      ))}
      {profile.functions.length > 0 && <Functions rows={profile.functions} />}
      {profile.rows.length > 0 && (
        <div class="pane">
          <Kernels
            label="Slowest kernels"
            rows={[...profile.rows.slice(0, AT_FIRST), ...profile.outside]}
            go={go}
          />
          {profile.caption && <div class="pane-foot">{profile.caption}</div>}
        </div>
      )}
    </>
  );
}

/** @param {{ rows: ProfileBrief["functions"] }} props */
function Functions({ rows }) {
  return (
    <div class="pane figures">
      <table aria-label="Compiled functions">
        <thead>
          <tr>
            <th class="time">Eager</th>
            <th class="time">Compiled</th>
            <th class="time">Calls</th>
            <th>In one step</th>
          </tr>
        </thead>
        <tbody>
          {rows.map((row, index) => (
            <tr key={index}>
              <td class="time">{row.eager}</td>
              <td class="time">{row.compiled}</td>
              <td class="time">{row.calls}</td>
              <td>
                <span class="name">{row.name}</span> <span class="muted">{row.remark}</span>
              </td>
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

/**
 * A click opens a kernel's code.
 * @param {object} props
 * @param {string} props.label
 * @param {KernelRow[]} props.rows
 * @param {(place: Partial<Place>) => void} props.go
 * @param {(row: KernelRow) => boolean} [props.isMarked]
 * @param {(row: KernelRow | null) => void} [props.onHover]
 */
export function Kernels({ label, rows, go, isMarked, onHover }) {
  const longest = Math.max(...rows.map((row) => row.share)) || 1;
  return (
    <ol class="kernels" aria-label={label} onPointerLeave={() => onHover?.(null)}>
      {rows.map((row, index) => {
        const place = placeOf(row);
        return (
          <li key={index} class={isMarked?.(row) ? "chosen" : undefined}>
            <button
              type="button"
              aria-disabled={place === null}
              onClick={() => place && go(place)}
              onPointerEnter={() => onHover?.(row)}
              onFocus={() => onHover?.(row)}
            >
              <span class="time">{row.time}</span>
              <span class="time muted">{Math.round(100 * row.share)}%</span>
              <Bar share={row.share / longest} />
              <span class="line" title={row.name}>
                <span class="name">{row.name}</span> <span class="muted">{row.remark}</span>
              </span>
              <span class="line muted from" title={row.source}>
                {row.where} <span class={row.where ? "name" : undefined}>{row.source}</span>
              </span>
            </button>
          </li>
        );
      })}
    </ol>
  );
}

/** @type {(row: KernelRow) => Partial<Place> | null} */
function placeOf({ graph, artifact, artifact_line, lines }) {
  const code = { section: "code", graph: graph ?? undefined, artifact: artifact ?? undefined };
  if (artifact_line) return { ...code, line: artifact_line };
  if (lines.length > 0) return { ...code, source: lines[0][0], line: lines[0][1] };
  return artifact ? code : null;
}

/** @param {{ share: number }} props */
function Bar({ share }) {
  return <span class="meter" style={{ "--share": share }} />;
}
