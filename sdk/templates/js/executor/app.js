import { executor } from "./bghost/executor.js";

export const run = executor(async (task) => {
  return `Hello, ${task.arg(0)}!`;
});
