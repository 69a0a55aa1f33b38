// Child tasks.

import * as tasks from "bghost:plugin/tasks@0.1.0";
import { call, concat, whole } from "./host.js";

/**
 * @typedef {object} SpawnOptions
 * @property {string} [plugin] A name, or the path of a `.wasm` file. By default, this plugin again.
 * @property {string} [name] Labels the task.
 * @property {number} [timeout] Stops it after this many milliseconds.
 * @property {string} [lock] Runs it only while no other task with this lock runs.
 * @property {string[]} [deny] Rules for what it may not do, though its parent may.
 * @property {boolean} [persistent] Runs it without a slot, and a monitor without a timeout.
 * @property {{ match?: string, until?: string, failOn?: string }} [monitor] Turns its output into
 *   events. Each text is a regular expression.
 * @property {{ cron: string, once?: boolean, prompt?: string }} [schedule] Runs it at set times.
 *   With a `prompt`, each fire sends that text and no plugin runs.
 * @property {string} [agent] For the built-in `agent`: the definition to run.
 * @property {string} [model] For the built-in `agent`: a model in place of the definition's.
 */

/**
 * @typedef {object} Info A task's record.
 * @property {string} id
 * @property {string} name
 * @property {"queued" | "scheduled" | "running" | "asking" | "completed" | "failed" | "stopped"} status
 * @property {"exit" | "signal" | "error" | "trap" | "memory" | "denied" | "budget" | "lost" | "stop"
 *   | "parent" | "timeout" | "flood" | "session-end"} [cause] Set once the task has ended.
 * @property {number} [exitCode]
 * @property {number} [signal]
 * @property {string} [result] Its result, or its last partial one.
 * @property {string} [error] What went wrong, in words.
 * @property {{ request: string, fix: string }[]} denials
 */

/**
 * News from the descendant `task`.
 * @typedef {{ task: string } & (
 *   | { kind: "finished", info: Info, tail: string }
 *   | { kind: "event", lines: string[], dropped: number }
 *   | { kind: "notice", text: string }
 *   | { kind: "fired", prompt?: string, started?: string, missed: number }
 * )} Notification
 */

/**
 * Starts a child task in the background. The manifest must declare `Plugin`.
 * @param {string[]} [args]
 * @param {SpawnOptions} [options]
 */
export function spawn(args = [], options = {}) {
  const { plugin, name, timeout, lock, deny = [], monitor, schedule, agent, model } = options;
  if (!Array.isArray(args) || !Array.isArray(deny)) {
    throw new TypeError("`args` and `deny` are arrays of strings");
  }
  const spec = new tasks.Spec(plugin, args.map(String));
  if (name !== undefined) spec.setName(name);
  if (timeout !== undefined) spec.setTimeout(whole(timeout));
  if (lock !== undefined) spec.setLock(lock);
  for (const rule of deny) call(() => spec.deny(rule));
  if (options.persistent) spec.setPersistent();
  if (monitor) spec.setMonitor(monitor);
  if (schedule) spec.setSchedule({ once: false, ...schedule });
  if (agent ?? model) spec.setAgent(agent ?? "general-purpose", model);
  return new Child(call(() => tasks.start(spec)));
}

/** A descendant of this task. It runs on when this object is gone. */
export class Child {
  /** @param {string} id */
  constructor(id) {
    /** @readonly */
    this.id = id;
  }

  /**
   * Its record.
   * @returns {Info}
   */
  info() {
    return call(() => tasks.get(this.id));
  }

  /**
   * Blocks until it has ended.
   * @returns {Info}
   */
  wait() {
    return call(() => tasks.wait(this.id));
  }

  /**
   * Stops it and all below it.
   * @returns {Info}
   */
  stop() {
    return call(() => tasks.stop(this.id));
  }

  /**
   * Puts a message in its mailbox.
   * @param {string} text
   */
  send(text) {
    call(() => tasks.send(this.id, text));
  }

  /** All of its output so far, as UTF-8. */
  output() {
    const parts = [];
    for (let offset = 0n; ; ) {
      const [part, next] = call(() => tasks.output(this.id, offset));
      if (!part.length) return new TextDecoder().decode(concat(parts));
      parts.push(part);
      offset = next;
    }
  }
}

/**
 * @param {any} raw
 * @returns {Notification}
 */
export function toNotification({ task, news: { tag, val } }) {
  const news = tag === "notice" ? { text: val } : val;
  for (const count of ["dropped", "missed"]) if (count in news) news[count] = Number(news[count]);
  return { task, kind: tag, ...news };
}
