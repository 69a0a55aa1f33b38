// What crosses between JavaScript and the bindings. It is no part of the API.

import { PluginError } from "./errors.js";

const KINDS = ["denied", "invalid", "not-found", "limit", "stopped", "failed"];

/**
 * The error side of a `result`, from what a binding threw. Anything else is thrown again.
 * @param {unknown} error
 * @returns {any}
 */
export function payload(error) {
  // The bindings have globals of their own, so their errors are no instances of this `Error`.
  if (typeof error === "object" && error && "payload" in error) return error.payload;
  throw error;
}

/**
 * Calls a binding, and throws its `error` as a `PluginError`.
 * @template T
 * @param {() => T} act
 */
export function call(act) {
  try {
    return act();
  } catch (error) {
    const { tag, val } = payload(error);
    throw new PluginError(tag, val);
  }
}

/**
 * The `error` for what the plugin's own code threw. An `Error` that left an export would be a trap.
 * @param {unknown} error
 * @returns {{ tag: string, val: string }}
 */
export function toWit(error) {
  if (error instanceof PluginError && KINDS.includes(error.kind)) {
    return { tag: error.kind, val: error.message };
  }
  const frames = String(Object(error).stack ?? "").match(/^.*@(?!.*initializer\.js).*$/gm);
  if (frames) console.error([error, ...frames].join("\n    "));
  return { tag: "failed", val: String(error) };
}

/**
 * Drops a resource now. The engine's collector comes too late for the host's limit on handles.
 * @param {any} resource
 */
export function drop(resource) {
  resource?.[Symbol.dispose ?? Symbol.for("dispose")]();
}

/**
 * A `u64`, rounded up.
 * @param {number} value
 */
export function whole(value) {
  return BigInt(Math.ceil(Math.min(Math.max(value, 0), 2 ** 63)));
}

/** @param {string | Uint8Array} data */
export function bytes(data) {
  return typeof data === "string" ? new TextEncoder().encode(data) : data;
}

/** @param {Uint8Array[]} parts */
export function concat(parts) {
  const all = new Uint8Array(parts.reduce((size, part) => size + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    all.set(part, offset);
    offset += part.length;
  }
  return all;
}
