// The browser's half of ipy_inductor/render/live/widget.py.
/** @import { AnyModel } from "@anywidget/types" */
/** @import { Host } from "./types" */
import { mount } from "./mount.jsx";
import { notebookOf } from "./notebook.js";
import { unpack } from "./unpack.js";

const STOPPED = "The kernel that made this report has stopped.";

/** @param {{ model: AnyModel, el: HTMLElement }} context */
export async function render({ model, el }) {
  let payload = await unpack(model.get("preview"));
  const { host, disconnect, isConnected, renewCopy } = connect(model);
  const inspector = mount(el, host);
  const draw = () => {
    const keys = ["running", "progress", "error", "expired", "new_notices"];
    const [running, progress, error, expired, new_notices] = keys.map((key) => model.get(key));
    inspector.draw(payload, { running, progress, error, expired, new_notices, disconnected: !isConnected() });
  };
  const reload = async () => {
    const preview = model.get("preview");
    const unpacked = await unpack(preview);
    if (preview !== model.get("preview")) return;
    payload = unpacked;
    draw();
  };
  const listeners = {
    "change:preview": reload,
    "change:revision": renewCopy,
    "change:running": draw,
    "change:progress": draw,
    "change:error": draw,
    "change:new_notices": draw,
    "change:expired": draw,
    // A restart leaves the widget on the page, with nobody to answer it.
    comm_live_update: () => {
      disconnect();
      draw();
    },
  };
  for (const [event, listener] of Object.entries(listeners)) model.on(event, listener);
  draw();
  renewCopy();

  // Added last, so that the static copy stays if anything above throws. The rule goes when the widget does.
  const copy = `.${CSS.escape(model.get("static_class"))}`;
  const hide = document.createElement("style");
  hide.textContent = `${copy} { display: none } .jp-OutputArea-child:has(> * > ${copy}) { display: none }`;
  el.append(hide);

  return () => {
    for (const [event, listener] of Object.entries(listeners)) model.off(event, listener);
    hide.remove();
    disconnect();
    inspector.remove();
  };
}

/** @param {AnyModel} model */
function connect(model) {
  /** @type {Map<string, { resolve(answer: DataView): void, reject(error: Error): void }>} */
  const pending = new Map();
  let connected = true;

  /**
   * @param {object} message
   * @returns {Promise<DataView>}
   */
  const request = (message) =>
    new Promise((resolve, reject) => {
      if (!connected) return reject(new Error(STOPPED));
      // Every view of the widget, in any window, hears every answer.
      const id = Math.random().toString(36);
      pending.set(id, { resolve, reject });
      model.send({ ...message, id });
    });

  /** @type {(message: { id: string, error?: string }, buffers: DataView[]) => void} */
  const receive = ({ id, error }, buffers) => {
    if (error) pending.get(id)?.reject(new Error(error));
    else pending.get(id)?.resolve(buffers[0]);
    pending.delete(id);
  };
  model.on("msg:custom", receive);

  /** @param {object} message */
  const requestText = async (message) => new TextDecoder().decode(await request(message));

  const notebook = notebookOf(model.widget_manager, model.get("static_class"));

  // Once a page is reloaded, Jupyter no longer knows which output the kernel's updates are for.
  const renewCopy = async () => {
    const revision = notebook?.copyRevision();
    if (!revision || revision >= model.get("revision")) return;
    const output = await requestText({ type: "copy" }).catch(() => null);
    if (output) notebook?.setCopy(JSON.parse(output));
  };

  /** @type {Host} */
  const host = {
    actions: model.get("actions"),
    formats: [".html", ".json", ".md", ".log"],
    live: true,
    notebook,
    only: model.get("only"),
    act: async (action) => void (await request({ type: "act", action })),
    exported: (extension) => requestText({ type: "export", extension }),
    highlight: async (text, language) => JSON.parse(await requestText({ type: "highlight", text, language })),
    whole: async () => unpack(await request({ type: "whole" })),
  };
  const disconnect = () => {
    connected = false;
    model.off("msg:custom", receive);
    for (const { reject } of pending.values()) reject(new Error(STOPPED));
    pending.clear();
  };
  return { host, disconnect, isConnected: () => connected, renewCopy };
}
