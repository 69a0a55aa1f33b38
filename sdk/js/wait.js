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
