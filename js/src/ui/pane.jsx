/** @import { ComponentChildren } from "preact" */
import { useServices } from "../context.js";
import { copy, download } from "../transfer.js";
import { Icon } from "./icon.jsx";
import { useUncut } from "./uncut.js";

/**
 * @typedef {object} Transferable
 * @property {string} name Of the file to download.
 * @property {() => string | Uint8Array<ArrayBuffer>} text Bytes, where the encoding matters.
 * @property {boolean} [cut] Whether `text` may lack something. By default, it may if the report is a preview.
 */

/**
 * A titled box whose text can be copied and downloaded.
 * @param {Transferable & { title: ComponentChildren, tools?: ComponentChildren, children: ComponentChildren }} props
 */
export function Pane({ children, ...head }) {
  return (
    <div class="pane">
      <PaneHead {...head} />
      {children}
    </div>
  );
}

/** @param {Transferable & { title: ComponentChildren, tools?: ComponentChildren }} props */
export function PaneHead({ title, name, text, cut, tools }) {
  const { announce, payload } = useServices();
  const withText = useUncut(text, cut ?? !payload.complete);
  const copyText = () =>
    withText(async (whole) => {
      const copied = await copy(typeof whole === "string" ? whole : new TextDecoder().decode(whole));
      announce(copied ? "Copied." : "The browser refused to copy.");
    });
  return (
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
          onClick={() => withText((whole) => download(name, whole))}
        >
          <Icon name="download" />
        </button>
      </span>
    </div>
  );
}
