import { mount } from "./mount.jsx";
import { unpack } from "./unpack.js";

/**
 * Replace the static report of a saved page with the inspector.
 * @param {HTMLElement} container
 * @param {string} base64
 */
export async function openPage(container, base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  const payload = await unpack(bytes);
  const fallback = container.firstElementChild;
  const inspector = mount(container, {
    actions: [],
    formats: [".md"],
    live: false,
    act: async () => {},
    exported: async () => payload.bug_report ?? "",
    highlight: async () => null,
    whole: async () => payload,
  });
  inspector.draw(payload, { running: "", progress: "", error: "" });
  fallback?.remove();
}
