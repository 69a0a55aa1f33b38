// Runs `jco componentize` on the project in the current folder: `node bghost/build.js OUT.wasm`.
// jco takes one WIT folder, so this first puts the SDK's and the project's together.

import { spawnSync } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";

/** @param {string} message @param {number} code @returns {never} */
function fail(message, code) {
  console.error(`error: ${message}`);
  process.exit(code);
}

const out = resolve(process.argv[2] ?? fail("name the file to write", 2));
const kind = JSON.parse(readFileSync("package.json", "utf8")).bghost?.kind;
if (kind !== "executor" && kind !== "filter") {
  fail('package.json needs `"bghost": { "kind": "executor" }`, or "filter"', 2);
}

const wit = mkdtempSync(join(tmpdir(), "bghost-wit-"));
process.on("exit", () => rmSync(wit, { recursive: true }));
for (const [from, to] of Object.entries({
  "bghost/wit": ".",
  "wit/deps": "deps",
  wit: "deps/bghost",
})) {
  cpSync(from, join(wit, to), { recursive: true, dereference: true });
}
mkdirSync(dirname(out), { recursive: true });

const args = ["componentize", "app.js", "--wit", wit, "--world-name", kind, "--out", out];
// Bundling brings in packages from npm, and modules behind symbolic links.
args.push("--bundle", "--bundle-config", "bghost/bundle.config.js");
args.push("--disable", "fetch-event");
const PATH = [resolve("node_modules/.bin"), process.env.PATH].join(delimiter);
const { error, status } = spawnSync("jco", args, {
  stdio: "inherit",
  env: { ...process.env, PATH },
});
if (error) fail(`cannot run jco: ${error.message}\n  help: run \`npm install\``, 127);
process.exit(status ?? 1);
