// The task that an executor runs as.

import * as host from "bghost:plugin/task@0.1.0";
import * as tasks from "bghost:plugin/tasks@0.1.0";
import { getEnvironment } from "wasi:cli/environment@0.2.0";
import { getStdin } from "wasi:cli/stdin@0.2.0";
import { toNotification } from "./child.js";
import { PluginError } from "./errors.js";
import { call, drop, whole } from "./host.js";
import { Reader } from "./streams.js";
import { poll } from "./wait.js";

/** @import { Pollable } from "./wait.js" */
/** @typedef {{ sender?: string, text: string }} Message Without a sender, it is from the user. */

/** The task that the plugin runs as. A call that blocks also holds up timers and `fetch`. */
export class Task {
  /** @type {Reader | undefined} */
  #stdin;

  /**
   * How the task will end, as things stand.
   * @type {{ code?: number, signal?: number }}
   */
  exitStatus = { code: 0 };

  /** @param {string[]} args */
  constructor(args) {
    /** The arguments, without the plugin's name. */
    this.args = args;
  }

  /**
   * One argument, counted from 0, or an error that says it is missing.
   * @param {number} index
   */
  arg(index) {
    if (index in this.args) return this.args[index];
    throw new PluginError("invalid", `argument ${index + 1} is missing`);
  }

  /**
   * The variables that the task may see.
   * @returns {Record<string, string | undefined>}
   */
  get env() {
    return Object.fromEntries(getEnvironment());
  }

  /** The task's input. */
  get stdin() {
    this.#stdin ??= new Reader(getStdin());
    return this.#stdin;
  }

  /**
   * Sets the exit code that goes with the result. It is 0 unless set.
   * @param {number} code
   */
  setExitCode(code) {
    this.endAs({ code });
  }

  /**
   * Ends the task as a command ended: with its code, or by its signal.
   * @param {{ code?: number, signal?: number }} status
   */
  endAs({ code, signal }) {
    const number = signal ?? code ?? -1;
    if ((number & 255) !== number) throw new RangeError("an exit code is from 0 to 255");
    this.exitStatus = { code, signal };
  }

  /**
   * The task's ID.
   * @returns {string}
   */
  get id() {
    return host.id();
  }

  /**
   * The ID of the task that started this one.
   * @returns {string | undefined}
   */
  get parent() {
    return host.parent();
  }

  /**
   * Tells the task's owner that something happened, without ending.
   * @param {string} text
   */
  emit(text) {
    host.emit(String(text));
  }

  /**
   * Shows how far the work has come.
   * @param {number} done
   * @param {number} [total]
   */
  progress(done, total, text = "") {
    host.progress(whole(done), total === undefined ? undefined : whole(total), text);
  }

  /**
   * Sets the result that the task keeps if it is stopped or fails.
   * @param {string} text
   */
  setPartialResult(text) {
    call(() => host.setPartialResult(text));
  }

  /**
   * Sets a counter under `usage` in the task's record.
   * @param {string} name
   * @param {number} amount
   */
  setUsage(name, amount) {
    call(() => host.setUsage(name, whole(amount)));
  }

  /**
   * Adds an entry to what a respawn of this task will find in `checkpoints`.
   * @param {string} entry
   */
  saveCheckpoint(entry) {
    call(() => host.saveCheckpoint(entry));
  }

  /**
   * What the earlier runs of this task saved, the oldest first.
   * @returns {string[]}
   */
  checkpoints() {
    return call(host.checkpoints);
  }

  /**
   * Runs `act` while no other task of this plugin is within a turn.
   * @template T
   * @param {() => T | Promise<T>} act
   */
  async turn(act) {
    const turn = call(host.Turn.take);
    try {
      return await act();
    } finally {
      drop(turn);
    }
  }

  /**
   * Blocks for a message.
   * @returns {Message}
   */
  receive() {
    return call(host.receive);
  }

  /**
   * The oldest message, if there is one.
   * @returns {Message | undefined}
   */
  tryReceive() {
    return host.tryReceive();
  }

  /**
   * Sends a message to the parent, a sibling or a descendant.
   * @param {string} to
   * @param {string} text
   */
  send(to, text) {
    call(() => tasks.send(to, text));
  }

  /** Blocks for news from descendants, until none is left to send any. */
  *notifications() {
    for (let raw = call(tasks.nextNotification); raw; raw = call(tasks.nextNotification)) {
      yield toNotification(raw);
    }
  }

  /** The oldest notification, if there is one. */
  tryNextNotification() {
    const raw = tasks.tryNextNotification();
    return raw ? toNotification(raw) : undefined;
  }

  /**
   * Whether the task has been asked to stop. Once a plugin has looked, it gets two seconds to
   * return after a stop, instead of being ended at once.
   * @returns {boolean}
   */
  stopRequested() {
    return host.stopRequested();
  }

  /**
   * Blocks for a time, but throws an error of kind `stopped` if the task is asked to stop.
   * @param {number} milliseconds
   */
  sleep(milliseconds) {
    if (poll([this.onStop()], Number(milliseconds)).length) throw new PluginError("stopped");
  }

  /**
   * For `poll`: ready once the task has been asked to stop.
   * @returns {Pollable}
   */
  onStop() {
    return { subscribe: () => host.subscribeStop() };
  }

  /**
   * For `poll`: ready while the mailbox holds a message.
   * @returns {Pollable}
   */
  onMessage() {
    return { subscribe: () => host.subscribeMailbox() };
  }

  /**
   * For `poll`: ready while a notification is queued.
   * @returns {Pollable}
   */
  onNotification() {
    return { subscribe: () => tasks.subscribeNotifications() };
  }
}
