import { spawn } from "node:child_process";
import { ClosedError, DeniedError, ErrorCode, RequestError } from "./errors";
import type { Answer, Fault, Protocol } from "./protocol";

export type Method = keyof Protocol["methods"];
export type Params<M extends Method> = Protocol["methods"][M]["params"];
export type Result<M extends Method> = Protocol["methods"][M]["result"];

type ToClient = Protocol["to_client"];
/** What bghost sends without being asked. */
export type Incoming = {
  [M in keyof ToClient]: { id?: number; method: M; params: ToClient[M]["params"] };
}[keyof ToClient];
type Response = { id: number; method?: undefined; result?: unknown; error?: Fault };

export interface ProcessOptions {
  /** The program. The default is `bghost`, from the `PATH`. */
  command?: string;
  /** What follows `serve`, such as `["--allow", "Bash(cargo *)"]`. Requests can only narrow it. */
  args?: readonly string[];
  /** A folder in the workspace. */
  cwd?: string;
  /** The process's variables. The default is this process's. */
  env?: Record<string, string | undefined>;
}

const MAX_MESSAGE = 4 << 20;
const STDERR_KEPT = 4096;
/** `JSON.stringify` escapes a surrogate only if it is half of a pair. */
const LONE_SURROGATE = /(?<!\\)(?:\\\\)*\\ud[89a-f]/;

/** JSON-RPC on the stdio of one `bghost serve`. */
export class Connection {
  /** Resolves with the reason once the process is gone. */
  readonly closed: Promise<ClosedError>;
  readonly #child;
  readonly #receive: (message: Incoming) => void;
  readonly #pending = new Map<number, { resolve(_: unknown): void; reject(_: Error): void }>();
  #lastId = 0;
  #ended?: ClosedError;

  constructor(options: ProcessOptions, receive: (message: Incoming) => void) {
    const { command = "bghost", args = [], cwd, env } = options;
    const child = spawn(command, ["serve", ...args], { cwd, env });
    this.#child = child;
    this.#receive = receive;
    let [partial, stderr] = ["", ""];
    child.on("error", (cause) => {
      this.#ended ??= new ClosedError(`cannot run ${command}: ${cause.message}`, { cause });
    });
    this.closed = new Promise((resolve) => {
      child.on("close", (code, signal) => {
        const how = signal ? `was ended by ${signal}` : `exited with ${code}`;
        this.#ended ??= new ClosedError(`bghost ${how}\n${stderr}`.trim());
        for (const call of this.#pending.values()) call.reject(this.#ended);
        this.#pending.clear();
        resolve(this.#ended);
      });
    });
    // A broken pipe is followed by `close`, which knows why.
    child.stdin.on("error", () => {});
    child.stderr.setEncoding("utf8").on("data", (text: string) => {
      stderr = (stderr + text).slice(-STDERR_KEPT);
    });
    child.stdout.setEncoding("utf8").on("data", (text: string) => {
      const lines = text.split("\n");
      lines[0] = partial + lines[0];
      partial = lines.pop() ?? "";
      for (const line of lines) this.#read(line);
    });
  }

  /** An ID for {@link request}, for a caller that must know it in advance. */
  nextId(): number {
    return ++this.#lastId;
  }

  request<M extends Method>(method: M, params: Params<M>, id = this.nextId()): Promise<Result<M>> {
    return new Promise((resolve, reject) => {
      if (this.#ended) throw this.#ended;
      const line = JSON.stringify({ jsonrpc: "2.0", id, method, params });
      // bghost would refuse these without an ID, and the call would never end.
      const invalid = (message: string) =>
        new RequestError({ code: ErrorCode.InvalidRequest, message });
      if (Buffer.byteLength(line) >= MAX_MESSAGE) throw invalid("a message must be under 4MiB");
      if (LONE_SURROGATE.test(line)) throw invalid("a string is not valid Unicode");
      this.#pending.set(id, { resolve, reject });
      this.#child.stdin.write(`${line}\n`);
    });
  }

  answer(id: number | undefined, result: Answer): void {
    if (!this.#ended)
      this.#child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id, result })}\n`);
  }

  async close(): Promise<void> {
    this.#ended ??= new ClosedError("the client was closed");
    this.#child.stdin.end();
    await this.closed;
  }

  #read(line: string): void {
    let message: Incoming | Response;
    try {
      message = { ...JSON.parse(line) };
    } catch (cause) {
      this.#ended ??= new ClosedError(`not bghost's protocol: ${line.slice(0, 200)}`, { cause });
      this.#child.kill();
      return;
    }
    if (message.method !== undefined) {
      this.#receive(message);
      return;
    }
    const { id, result, error } = message;
    const call = this.#pending.get(id);
    this.#pending.delete(id);
    if (!error) call?.resolve(result);
    else call?.reject(new (error.code === ErrorCode.Denied ? DeniedError : RequestError)(error));
  }
}
