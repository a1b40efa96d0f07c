// Bundles src/ into the Python package. With --check, fails if the committed bundle is out of date.
import { readFileSync, writeFileSync } from "node:fs";
import { build, transform } from "esbuild";

const target = new URL("../ipy_inductor/render/assets/", import.meta.url);
const read = (path) => readFileSync(new URL(path, import.meta.url), "utf8");

// Style sheets become strings, because they go into a shadow root and not into the page.
const cssAsText = {
  name: "css-as-text",
  setup(builder) {
    builder.onLoad({ filter: /\.css$/ }, async ({ path }) => {
      const { code } = await transform(readFileSync(path, "utf8"), { loader: "css", minify: true });
      return { contents: code, loader: "text" };
    });
  },
};

const { outputFiles } = await build({
  absWorkingDir: import.meta.dirname,
  entryPoints: ["src/index.js"],
  banner: { js: "// Built from js/ by `npm run build`. Includes Preact and jsdiff: see LICENSES.txt." },
  bundle: true,
  format: "esm",
  minify: true,
  plugins: [cssAsText],
  target: "es2022",
  write: false,
});

const licenses = Object.keys(JSON.parse(read("package.json")).dependencies).map(
  (name) =>
    `inspector.js includes the npm package ${name}:\n\n${read(`node_modules/${name}/LICENSE`).trim()}\n`,
);
const files = { "inspector.js": outputFiles[0].text, "LICENSES.txt": licenses.join("\n\n") };

for (const [name, text] of Object.entries(files)) {
  const file = new URL(name, target);
  if (!process.argv.includes("--check")) {
    writeFileSync(file, text);
  } else if (read(file) !== text) {
    console.error(`${name} is out of date: run \`npm run build\` in js/ and commit the result.`);
    process.exitCode = 1;
  }
}
