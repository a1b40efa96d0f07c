/** @import { Payload } from "./types" */
import { mount } from "./mount.jsx";
import { fromBase64 } from "./transfer.js";
import { unpack } from "./unpack.js";

/**
 * Replace the static report of a saved page with the inspector. As in a notebook, a preview is drawn
 * first, and the whole report is unpacked when it is needed.
 * @param {HTMLElement} container
 * @param {string} preview
 * @param {string} standalone
 */
export async function openPage(container, preview, standalone) {
  /** @type {Promise<Payload> | undefined} */
  let unpacked;
  const whole = () => (unpacked ??= unpack(fromBase64(standalone)));
  const payload = await unpack(fromBase64(preview));
  const fallback = container.firstElementChild;
  const inspector = mount(container, {
    actions: [],
    formats: [".md"],
    live: false,
    notebook: null,
    only: "",
    act: async () => {},
    exported: async () => (await whole()).bug_report ?? "",
    highlight: async (text, language) => (await whole()).highlights[`${language}:${text}`] ?? null,
    whole,
  });
  inspector.draw(payload, {
    running: "",
    progress: "",
    error: "",
    expired: false,
    disconnected: false,
    new_notices: [],
  });
  fallback?.remove();
}
