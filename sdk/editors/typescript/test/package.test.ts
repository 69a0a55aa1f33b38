import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { check, folder, PACKAGE } from "./support";

const node = (args: string[], cwd?: string) =>
  execFileSync(process.execPath, args, { cwd, encoding: "utf8" });

check("the types are those of bghost's schema", () => {
  const committed = readFileSync(join(PACKAGE, "src/protocol.ts"), "utf8");
  const fresh = node([join(PACKAGE, "generate.js")]);
  assert.ok(committed === fresh, "src/protocol.ts is stale; `npm run generate` writes it anew");
});

check("CommonJS and ES modules get the same exports", () => {
  const consumer = folder();
  const installed = join(consumer, "node_modules/bghost-client");
  cpSync(join(__dirname, "../src"), join(installed, "dist"), { recursive: true });
  cpSync(join(PACKAGE, "package.json"), join(installed, "package.json"));
  const script = `
    const required = require("bghost-client");
    import("bghost-client").then((imported) => {
      console.log(Object.keys(required).filter((name) => imported[name] === required[name]).sort().join());
    });`;
  const names = "Client,ClosedError,DeniedError,ErrorCode,RequestError,hasEnded,shell\n";
  assert.equal(node(["-e", script], consumer), names);
});
