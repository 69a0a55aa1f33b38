// Write bghost filters, which turn a monitor's lines into events, in JavaScript. In `app.js`:
//
//     import { filter } from "./bghost/filter.js";
//
//     export const filtering = filter((line) => line.includes("slow query"));
//
// Node can import this module, so a unit test can hand a filter its own `Events`.

import { PluginError } from "./errors.js";
import { toWit, whole } from "./host.js";

export { PluginError };

/**
 * How the source ended. Neither is set if it failed in another way, or did not end by itself.
 * @typedef {{ exitCode?: number, signal?: number }} SourceEnd
 */

/**
 * @typedef {object} Filter Its class is given the arguments, and refuses the monitor by throwing.
 * @property {(line: string, events: Events) => void} line Takes one line, without its ending. An
 *   earlier filter may have joined several into it.
 * @property {() => string | undefined} [interest] A regular expression, in Rust's syntax. The host
 *   drops the lines that do not match.
 * @property {() => number | undefined} [timer] The milliseconds from now until `wake`. It is asked
 *   again after each call.
 * @property {(events: Events) => void} [wake] The timer has run out.
 * @property {(end: SourceEnd, events: Events) => void} [finish] No more lines will come.
 */

/** What a filter passes on. */
export class Events {
  /** @type {string[]} */
  emitted = [];
  ended = false;
  /** @type {string | undefined} */
  failure;

  /**
   * Passes on one event, which may have several lines.
   * @param {string} text
   */
  emit(text) {
    this.emitted.push(String(text));
  }

  /** Ends the monitor with success. */
  succeed() {
    this.ended = true;
  }

  /**
   * Ends the monitor with failure.
   * @param {string} reason
   */
  fail(reason) {
    if (!this.ended) this.failure = String(reason);
    this.ended = true;
  }
}

/**
 * Makes the plugin's entry point, to export as `filtering`. A filter has no rights at all, and
 * cannot be `async`.
 * @param {(new (args: string[]) => Filter) | ((line: string) => boolean)} entry A class, or a
 *   function that says whether to pass a line.
 */
export function filter(entry) {
  /** @type {Filter} */
  let self;

  function wakeAfter() {
    const milliseconds = self.timer?.() ?? undefined;
    return milliseconds === undefined ? undefined : whole(milliseconds);
  }

  /** @param {(events: Events) => void} act */
  function step(act) {
    const events = new Events();
    let after;
    try {
      act(events);
      after = wakeAfter();
    } catch (error) {
      Object.assign(events, { ended: true, failure: toWit(error).val });
    }
    const { emitted, ended, failure } = events;
    const lines = emitted.map((text) => `${text.replaceAll("\n", "\r")}\n`).join("");
    const verdict = failure === undefined ? { tag: "success" } : { tag: "failure", val: failure };
    return { lines, wakeAfter: after, verdict: ended ? verdict : undefined };
  }

  return {
    /** @param {string[]} args */
    start(args) {
      try {
        self = create(entry, args);
        const interest = self.interest?.() ?? undefined;
        if (interest !== undefined && typeof interest !== "string") {
          throw new TypeError("`interest` returns a string");
        }
        return { interest, wakeAfter: wakeAfter() };
      } catch (error) {
        throw toWit(error);
      }
    },
    push: (/** @type {string} */ lines) =>
      step((events) => {
        const hasBreaks = lines.includes("\r");
        for (const line of lines.split("\n").slice(0, -1)) {
          self.line(hasBreaks ? line.replaceAll("\r", "\n") : line, events);
          if (events.ended) break;
        }
      }),
    wake: () => step((events) => self.wake?.(events)),
    finish: (/** @type {SourceEnd} */ end) => step((events) => self.finish?.(end, events)),
  };
}

/**
 * @param {any} entry
 * @param {string[]} args
 * @returns {Filter}
 */
function create(entry, args) {
  // A promise is truthy, so an async test would pass every line.
  if ((entry.prototype?.line ?? entry)[Symbol.toStringTag] === "AsyncFunction") {
    throw new TypeError("a filter cannot be async");
  }
  if (entry.prototype?.line || /^class\b/.test(entry)) return new entry(args);
  if (args.length) {
    throw new PluginError("invalid", `it takes no arguments, and was given \`${args[0]}\``);
  }
  return { line: (line, events) => entry(line) && events.emit(line) };
}
