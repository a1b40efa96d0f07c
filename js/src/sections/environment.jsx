/** @import { SectionProps } from "../types" */
import { Pane } from "../ui/pane.jsx";

/** @param {SectionProps} props */
export function Environment({ record }) {
  const { versions, config, variables } = record.environment;
  const options = Object.entries(record.options).filter(([, value]) => value !== null && value !== "");
  /** @type {[string, string, [string, unknown][]][]} */
  const groups = [
    ["Versions", "versions.txt", Object.entries(versions)],
    ["Config that differs from the defaults", "config.txt", Object.entries(config)],
    ["Environment variables", "variables.txt", Object.entries(variables)],
    ["Options", "options.txt", options],
  ];
  return groups.map(([title, name, entries]) => (
    <Pane
      key={name}
      title={title}
      name={name}
      text={() => entries.map(([key, value]) => `${key}: ${value}\n`).join("")}
    >
      {entries.length === 0 ? (
        <div class="pane-foot">None.</div>
      ) : (
        <dl class="facts">
          {entries.map(([key, value]) => (
            <div key={key}>
              <dt>{key}</dt>
              <dd>{typeof value === "string" ? value : JSON.stringify(value)}</dd>
            </div>
          ))}
        </dl>
      )}
    </Pane>
  ));
}
