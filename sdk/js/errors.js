// The error that a plugin throws and that the host's calls fail with.

/** @typedef {"denied" | "invalid" | "not-found" | "limit" | "stopped" | "failed"} ErrorKind */

/** Why a call or the task failed. Uncaught, it fails the task with its message and no stack. */
export class PluginError extends Error {
  name = "PluginError";

  /** @param {ErrorKind} kind @param {string} [message] */
  constructor(kind, message = kind === "stopped" ? "the task is being stopped" : kind) {
    super(message);
    /** @readonly */
    this.kind = kind;
  }
}
