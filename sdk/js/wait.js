// Waiting for several things at once.

import { subscribeDuration } from "wasi:clocks/monotonic-clock@0.2.0";
import * as wasi from "wasi:io/poll@0.2.12";
import { drop, whole } from "./host.js";

/**
 * Something for `poll` to wait for, such as `task.onMessage()`. It can be used again: its
 * subscription lasts only for one wait, so that it cannot outlive what it watches.
 * @typedef {{ subscribe(): unknown }} Pollable
 */

/**
 * Blocks until one is ready, and returns all that are. After `timeout` ms it returns none.
 * @param {Pollable[]} pollables
 * @param {number} [timeout]
 * @returns {Pollable[]}
 */
export function poll(pollables, timeout) {
  if (!pollables.length && timeout === undefined) throw new TypeError("nothing to wait for");
  const handles = [];
  try {
    for (const pollable of pollables) handles.push(pollable.subscribe());
    if (timeout !== undefined) handles.push(subscribeDuration(whole(timeout * 1e6)));
    const ready = wasi.poll(handles);
    return pollables.filter((_, index) => ready.includes(index));
  } finally {
    handles.forEach(drop);
  }
}

/** The longest that a timer is held up while something is awaited, in ms. */
const SLICE = 20;

/** @type {Map<Pollable, () => void>} */
const awaited = new Map();
let isServed = false;

/**
 * Waits for one without blocking. It is no part of the API.
 * @param {Pollable} pollable
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
export function until(pollable, signal) {
  return new Promise((resolve, reject) => {
    const settle = () => {
      awaited.delete(pollable);
      signal.removeEventListener("abort", settle);
      if (signal.aborted) reject(signal.reason);
      else resolve();
    };
    if (signal.aborted) return settle();
    awaited.set(pollable, settle);
    signal.addEventListener("abort", settle);
    if (!isServed) setTimeout(serve);
    isServed = true;
  });
}

/** The engine's loop cannot be given a pollable, so this takes turns with it. */
function serve() {
  if (awaited.size) for (const ready of poll([...awaited.keys()], SLICE)) awaited.get(ready)?.();
  isServed = awaited.size > 0;
  if (isServed) setTimeout(serve);
}
