// Native commands.

import * as host from "bghost:plugin/process@0.1.0";
import { PluginError } from "./errors.js";
import { bytes, call, concat, drop } from "./host.js";
import { Reader, Writer } from "./streams.js";
import { poll } from "./wait.js";

/** @typedef {"inherit" | "piped" | "null"} Stdio To the task's own, to the plugin, or nowhere. */
/** @typedef {{ success: boolean, code?: number, signal?: number }} ExitStatus */
/** @typedef {{ status: ExitStatus, stdout: string, stderr: string }} Output */

/** A command to run in the sandbox. The manifest must declare `Bash`. */
export class Command {
  #script;

  /**
   * A program and its arguments. Each stays one word, whatever it holds.
   * @param {string[]} words
   */
  constructor(words) {
    if (!Array.isArray(words)) {
      throw new TypeError("`new Command` takes an array of words; `Command.script` takes bash");
    }
    this.#script = words.map((word) => `'${String(word).replaceAll("'", "'\\''")}'`).join(" ");
  }

  /**
   * A bash script. Use `new Command` for words that come from elsewhere.
   * @param {string} script
   */
  static script(script) {
    const command = new Command([]);
    command.#script = script;
    return command;
  }

  /**
   * Starts it, by default on the task's own streams. With a pseudo-terminal, its stderr goes where
   * its stdout does.
   * @param {{ stdin?: Stdio, stdout?: Stdio, stderr?: Stdio, terminal?: boolean }} [options]
   */
  spawn({ stdin = "inherit", stdout = "inherit", stderr = "inherit", terminal = false } = {}) {
    const command = new host.Command(this.#script);
    command.setStdin(stdin);
    command.setStdout(stdout);
    command.setStderr(stderr);
    if (terminal) command.useTerminal();
    return new Process(call(() => host.spawn(command)));
  }

  /** Runs it to its end. */
  status() {
    const process = this.spawn();
    try {
      return process.wait();
    } finally {
      process.close();
    }
  }

  /**
   * Runs it to its end with this input, and collects what it writes, as UTF-8.
   * @param {string | Uint8Array} [input]
   * @returns {Output}
   */
  output(input = "") {
    const stdin = input.length ? "piped" : "null";
    const process = this.spawn({ stdin, stdout: "piped", stderr: "piped" });
    try {
      const [stdout, stderr] = exchange(process, bytes(input));
      return { status: process.wait(), stdout, stderr };
    } finally {
      process.close();
    }
  }
}

/** A command that has started. It has those of its streams that are piped. */
export class Process {
  #raw;

  /** @param {any} raw */
  constructor(raw) {
    const [stdin, stdout, stderr] = [raw.stdin(), raw.stdout(), raw.stderr()];
    this.#raw = raw;
    this.stdin = stdin ? new Writer(stdin) : undefined;
    this.stdout = stdout ? new Reader(stdout) : undefined;
    this.stderr = stderr ? new Reader(stderr) : undefined;
  }

  /**
   * Blocks until it has ended and none of its processes is left.
   * @returns {ExitStatus}
   */
  wait() {
    const { tag, val } = call(() => this.#raw.wait());
    return tag === "code" ? { success: val === 0, code: val } : { success: false, signal: val };
  }

  /**
   * For `poll`: ready once it has ended.
   * @returns {import("./wait.js").Pollable}
   */
  onExit() {
    return { subscribe: () => this.#raw.subscribe() };
  }

  /** Sends each of its processes SIGTERM. */
  terminate() {
    this.#raw.terminate();
  }

  /** Kills each of its processes. */
  kill() {
    this.#raw.kill();
  }

  /** Kills it if it still runs, and frees its place among the 64 that a task may have. */
  close() {
    for (const stream of [this.stdin, this.stdout, this.stderr]) stream?.close();
    drop(this.#raw);
    this.#raw = undefined;
  }
}

/**
 * Serves all the pipes at once, or a command that fills one would never get to the others.
 * @param {Process} process
 * @param {Uint8Array | undefined} rest
 */
function exchange({ stdin, stdout, stderr }, rest) {
  const open = new Set([stdin, stdout, stderr].filter((pipe) => pipe !== undefined));
  /** @type {Uint8Array[][]} */
  const parts = [[], []];
  while (open.size) {
    for (const pipe of poll([...open])) {
      if (pipe instanceof Reader) {
        const part = pipe.read();
        if (part) parts[pipe === stdout ? 0 : 1].push(part);
        else open.delete(pipe);
      } else if (stdin && rest) {
        try {
          rest = stdin.offer(rest);
        } catch (error) {
          // A command need not read all of its input.
          if (!(error instanceof PluginError)) throw error;
          rest = undefined;
        }
        if (!rest && open.delete(stdin)) stdin.close();
      }
    }
  }
  return parts.map((part) => new TextDecoder().decode(concat(part)));
}
