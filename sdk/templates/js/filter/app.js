import { filter, PluginError } from "./bghost/filter.js";

class Contains {
  /** @param {string[]} args */
  constructor(args) {
    if (!args.length) throw new PluginError("invalid", "usage: {{name}} TEXT");
    this.text = args[0];
  }

  /** @param {string} line @param {import("./bghost/filter.js").Events} events */
  line(line, events) {
    if (line.includes(this.text)) events.emit(line);
  }
}

export const filtering = filter(Contains);
