const RING = "M8 1.5a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13";

const PATHS = {
  failed: `${RING}M5.7 5.7l4.6 4.6m0-4.6l-4.6 4.6`,
  ok: `${RING}M5.2 8.2l2 2 3.6-4.2`,
  idle: `${RING}M8 7.5V11M8 5v.1`,
  warning: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
  hint: "M6 11.5c0-2-2.2-2.5-2.2-5.5a4.2 4.2 0 0 1 8.4 0c0 3-2.2 3.5-2.2 5.5zM6.5 14h3",
  tick: "M3.5 8.5l3 3 6-7",
  cross: "M4.5 4.5l7 7m0-7l-7 7",
  chevron: "M4.5 6.5L8 10l3.5-3.5",
  copy: "M5.5 5.5h8v8h-8zM10.5 3V2.5h-8v8H3",
  download: "M8 2.5v8M4.5 7L8 10.5 11.5 7M3 13.5h10",
};

/** @param {{ name: keyof typeof PATHS }} props */
export function Icon({ name }) {
  return (
    <svg class={`icon icon-${name}`} viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
