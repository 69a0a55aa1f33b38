// Write bghost executors in JavaScript. In `app.js`:
//
//     import { executor, readText } from "./bghost/executor.js";
//
//     export const run = executor((task) => `${readText(task.arg(0)).split(/\s+/).length}`);
//
// The engine has the web's `fetch`, `console`, timers and `crypto`, but it is not Node. The
// top level of each module runs once, when the plugin is built.

/// <reference path="./bindings.d.ts" />

import { fetch } from "./fetch.js";
import { toWit } from "./host.js";
import { Task } from "./task.js";

export { Child, spawn } from "./child.js";
export { PluginError } from "./errors.js";
export { readBytes, readFolder, readText, writeFile } from "./files.js";
export { Command, Process } from "./process.js";
export { poll } from "./wait.js";
export { Task };

globalThis.fetch = fetch;

/**
 * Makes the plugin's entry point, to export as `run`.
 * @param {(task: Task) => string | void | Promise<string | void>} work Returns the task's result.
 */
export function executor(work) {
  return {
    /** @param {string[]} args */
    async run(args) {
      const task = new Task(args);
      try {
        const result = (await work(task)) ?? "";
        if (typeof result !== "string") {
          throw new TypeError(`a result is a string, not ${typeof result}`);
        }
        const { code = 1, signal } = task.exitStatus;
        return { result: result || undefined, exitCode: code, signal };
      } catch (error) {
        throw toWit(error);
      }
    },
  };
}
