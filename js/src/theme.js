/**
 * Report the host's theme now and whenever it changes. Returns a function that stops doing so.
 * @param {HTMLElement} element
 * @param {(theme: "light" | "dark") => void} report
 */
export function followTheme(element, report) {
  const update = () => report(isDark(element.isConnected ? element : document.body) ? "dark" : "light");
  const observer = new MutationObserver(update);
  for (const target of [document.documentElement, document.body])
    observer.observe(target, { attributes: true });
  const preference = matchMedia("(prefers-color-scheme: dark)");
  preference.addEventListener("change", update);
  update();
  return () => {
    observer.disconnect();
    preference.removeEventListener("change", update);
  };
}

/** @param {HTMLElement} element */
function isDark(element) {
  const { jpThemeLight } = document.body.dataset;
  if (jpThemeLight) return jpThemeLight === "false";
  // Other hosts each name their theme differently, but light text always means a dark page.
  const [red = 0, green = 0, blue = 0] =
    getComputedStyle(element)
      .color.match(/[\d.]+/g)
      ?.map(Number) ?? [];
  return red + green + blue > 3 * 128;
}
