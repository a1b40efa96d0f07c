import { render } from "./widget.js";

export { openPage } from "./page.js";
export default { render };
