/** @import { ComponentChildren } from "preact" */
import { useServices } from "../context.js";
import { copy, download } from "../transfer.js";
import { Icon } from "./icon.jsx";

/**
 * A titled box whose text can be copied and downloaded as the file `name`.
 * @param {object} props
 * @param {ComponentChildren} props.title
 * @param {string} props.name
 * @param {() => string} props.text
 * @param {ComponentChildren} [props.tools]
 * @param {ComponentChildren} props.children
 */
export function Pane({ title, name, text, tools, children }) {
  const { announce } = useServices();
  const copyText = async () => announce((await copy(text())) ? "Copied." : "The browser refused to copy.");
  return (
    <div class="pane">
      <div class="pane-head">
        <span class="title">{title}</span>
        {tools}
        <span class="tools">
          <button type="button" title="Copy" aria-label={`Copy ${name}`} onClick={copyText}>
            <Icon name="copy" />
          </button>
          <button
            type="button"
            title="Download"
            aria-label={`Download ${name}`}
            onClick={() => download(name, text())}
          >
            <Icon name="download" />
          </button>
        </span>
      </div>
      {children}
    </div>
  );
}
