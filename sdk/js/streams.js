// The task's input, and the pipes to a command.

import { PluginError } from "./errors.js";
import { bytes, concat, drop, payload } from "./host.js";
import { poll } from "./wait.js";

const CHUNK = 64 << 10;

class Stream {
  /** @param {any} stream */
  constructor(stream) {
    /** @protected */
    this.stream = stream;
  }

  /** Lets `poll` take the stream itself: it is ready when a call would not block. */
  subscribe() {
    return this.stream.subscribe();
  }

  /** Closes it. For a command's input, that is the end. */
  close() {
    drop(this.stream);
    this.stream = undefined;
  }
}

/** Bytes that come in. */
export class Reader extends Stream {
  /**
   * Blocks for more bytes, and gives undefined at the end.
   * @returns {Uint8Array | undefined}
   */
  read() {
    try {
      return this.stream?.blockingRead(BigInt(CHUNK));
    } catch (error) {
      const { tag, val } = payload(error);
      if (tag === "closed") return undefined;
      throw new PluginError("failed", `cannot read: ${val.toDebugString()}`);
    }
  }

  /** All the rest. */
  bytes() {
    const parts = [];
    for (let part = this.read(); part; part = this.read()) parts.push(part);
    return concat(parts);
  }

  /** All the rest, as UTF-8. */
  text() {
    return new TextDecoder().decode(this.bytes());
  }

  /** The lines as they arrive, without their endings. */
  *lines() {
    /** @type {Uint8Array[]} */
    let held = [];
    const decode = () => new TextDecoder().decode(concat(held)).split(/\r?\n/);
    for (let part = this.read(); part; part = this.read()) {
      // Decoding whole lines keeps a character that spans two reads in one piece.
      const end = part.lastIndexOf(10) + 1;
      if (end) {
        held.push(part.subarray(0, end));
        yield* decode().slice(0, -1);
        held = [];
      }
      if (end < part.length) held.push(part.subarray(end));
    }
    if (held.length) yield* decode();
  }
}

/** Bytes that go out. */
export class Writer extends Stream {
  /**
   * Blocks until all of it is written.
   * @param {string | Uint8Array} data
   */
  write(data) {
    for (let rest = this.offer(bytes(data)); rest; rest = this.offer(rest)) poll([this]);
  }

  /**
   * Writes what fits, without blocking. Gives the rest, or undefined once all has left.
   * @param {Uint8Array} data
   */
  offer(data) {
    try {
      const size = Math.min(Number(this.stream.checkWrite()), CHUNK, data.length);
      if (size) {
        this.stream.write(data.slice(0, size));
        this.stream.flush();
      }
      return size === data.length && this.stream.checkWrite() ? undefined : data.subarray(size);
    } catch (error) {
      payload(error);
      throw new PluginError("failed", "cannot write: the other end has closed");
    }
  }
}
