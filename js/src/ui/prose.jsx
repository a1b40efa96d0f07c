import { Icon } from "./icon.jsx";

// As in ipy_inductor/render/markup.py.
const CODE_OR_LINK = /(?<!`)``?([^`\n]+)``?|(https:\/\/[^\s<>"'`]*[\w/#=])/;

/**
 * A sentence of the report, with its `code` and links marked up.
 * @param {{ text: string }} props
 */
export function Prose({ text }) {
  const parts = text.split(CODE_OR_LINK).map((part, index) => {
    if (!part || index % 3 === 0) return part;
    if (index % 3 === 1) return <code key={index}>{part}</code>;
    return (
      <a key={index} href={part} target="_blank" rel="noopener noreferrer">
        {part}
      </a>
    );
  });
  return <span class="prose">{parts}</span>;
}

/** @param {{ text: string }} props */
export function Note({ text }) {
  return (
    <p class="hint muted">
      <Icon name="idle" />
      <Prose text={text} />
    </p>
  );
}
