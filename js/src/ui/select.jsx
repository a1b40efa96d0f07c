/**
 * @param {object} props
 * @param {string} props.label
 * @param {string} props.value
 * @param {{ value: string, text?: string, group?: string }[]} props.options
 * @param {(value: string) => void} props.onChange
 */
export function Select({ label, value, options, onChange }) {
  /** @param {string | undefined} group */
  const inGroup = (group) =>
    options
      .filter((option) => option.group === group)
      .map((option) => (
        <option key={option.value} value={option.value}>
          {option.text ?? option.value}
        </option>
      ));
  const groups = [...new Set(options.flatMap((option) => option.group ?? []))];
  return (
    <select aria-label={label} value={value} onChange={(event) => onChange(event.currentTarget.value)}>
      {inGroup(undefined)}
      {groups.map((group) => (
        <optgroup key={group} label={group}>
          {inGroup(group)}
        </optgroup>
      ))}
    </select>
  );
}
