/** @import { Activity, Host, Payload } from "./types" */
import { render } from "preact";
import { Inspector } from "./inspector.jsx";
import { shareKeys } from "./keys.js";
import base from "./styles/base.css";
import code from "./styles/code.css";
import overview from "./styles/overview.css";
import sections from "./styles/sections.css";
import slow from "./styles/slow.css";
import speed from "./styles/speed.css";
import { followTheme } from "./theme.js";

/**
 * Give the inspector a shadow root inside `parent`, so that no style leaks in or out.
 * @param {HTMLElement} parent
 * @param {Host} host
 */
export function mount(parent, host) {
  const element = document.createElement("div");
  element.className = "ipy-inductor";
  const unshareKeys = shareKeys(element);
  const style = document.createElement("style");
  style.textContent = base + overview + code + sections + slow + speed;
  const root = document.createElement("div");
  root.className = "root";
  element.attachShadow({ mode: "open" }).append(style, root);
  parent.append(element);
  const unfollow = followTheme(parent, (theme) => {
    root.dataset.theme = theme;
  });

  return {
    /** @type {(payload: Payload, activity: Activity) => void} */
    draw: (payload, activity) =>
      render(<Inspector given={payload} activity={activity} host={host} element={element} />, root),
    remove() {
      unfollow();
      unshareKeys();
      render(null, root);
      element.remove();
    },
  };
}
