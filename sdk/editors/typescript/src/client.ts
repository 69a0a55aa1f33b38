import type { Incoming, Method, Params, ProcessOptions, Result } from "./connection";
import { Connection } from "./connection";
import { ClosedError } from "./errors";
import { abortable, type Disposable, Emitter } from "./events";
import type { Answer, Hello, Question, TaskNotification, TaskRecord, TaskSpec } from "./protocol";
import { hasEnded, type TaskChange, TaskList } from "./tasks";

const PROTOCOL = 1;

export interface ClientOptions extends ProcessOptions {
  /**
   * Answers what no rule settles. Without it, that is denied, as it is when this throws or returns
   * nothing. `signal` is aborted when the answer is no longer needed.
   */
  onQuestion?(
    question: Question,
    signal: AbortSignal,
  ): Answer | undefined | PromiseLike<Answer | undefined>;
  /** Leaves {@link Client.ack} to you. By default it follows the call of the listeners. */
  manualAck?: boolean;
}

export interface RunOptions {
  /** Stops the task, unless it has moved to the background. The call rejects with the reason. */
  signal?: AbortSignal;
  /** Gets the first record, whose ID is good for {@link Client.output} and the like. */
  onStart?(record: TaskRecord): void;
}

export interface OutputOptions {
  /** The byte to start at. */
  offset?: number;
  /** Whether to go on until the task ends. The default is true. */
  follow?: boolean;
  /** Ends the reading with the signal's reason. The task goes on. */
  signal?: AbortSignal;
}

/** The spec of a script for bash. */
export function shell(script: string, settings: TaskSpec = {}): TaskSpec {
  return { ...settings, plugin: "shell", args: [script] };
}

/** A session of its own, in a `bghost serve` that lives as long as the client. */
export class Client implements Disposable {
  readonly #options: ClientOptions;
  readonly #connection: Connection;
  readonly #list = new TaskList();
  readonly #notifications = new Emitter<TaskNotification>();
  /** What came while nobody listened, or was on its way when the client became busy. */
  readonly #held: TaskNotification[] = [];
  /** By the ID of its request, who waits to learn the ID of a foreground task. */
  readonly #starting = new Map<unknown, (record: TaskRecord) => void>();
  #busy = false;
  #hello!: Hello;

  private constructor(options: ClientOptions) {
    this.#options = options;
    this.#connection = new Connection(options, (message) => this.#receive(message));
    this.closed.then(() => this.#list.lose());
  }

  /** Starts `bghost serve`. Rejects with a {@link ClosedError} if that fails. */
  static async spawn(options: ClientOptions = {}): Promise<Client> {
    const client = new Client(options);
    try {
      const prompts = options.onQuestion !== undefined;
      client.#hello = await client.request("initialize", { prompts, changes: true });
      const { protocol } = client.hello;
      if (protocol === PROTOCOL) return client;
      throw new ClosedError(`bghost speaks protocol ${protocol}, and this client ${PROTOCOL}`);
    } catch (error) {
      await client.close();
      throw error;
    }
  }

  /** bghost's version, and what it enforces on this machine. */
  get hello(): Hello {
    return this.#hello;
  }

  /** Resolves with the reason once the process is gone. */
  get closed(): Promise<ClosedError> {
    return this.#connection.closed;
  }

  /** Every task by its ID, oldest first, kept up to date without polling. */
  get tasks(): ReadonlyMap<string, TaskRecord> {
    return this.#list.records;
  }

  /** Calls `listener` after each change to {@link tasks}. */
  onChange(listener: (change: TaskChange) => void): Disposable {
    return this.#list.changes.on(listener);
  }

  /** Calls `listener` with each notification. They wait while nobody listens. */
  onNotification(listener: (notification: TaskNotification) => void): Disposable {
    queueMicrotask(() => this.#deliver());
    return this.#notifications.on(listener);
  }

  /** Starts a task in the background, and resolves with its first record. */
  start(spec: TaskSpec): Promise<TaskRecord> {
    return this.#record("task/start", { ...spec, background: true });
  }

  /** Runs a task in the foreground, and resolves with its record when it ends, well or badly. */
  async run(spec: TaskSpec, { signal, onStart }: RunOptions = {}): Promise<TaskRecord> {
    signal?.throwIfAborted();
    const request = this.#connection.nextId();
    let id: string | undefined;
    const stop = async () => {
      if (id && !this.tasks.get(id)?.background) await this.stop(id).catch(() => {});
    };
    const started = new Emitter<TaskRecord>();
    // An abort can come before the ID does: while the plugin compiles, or the user is asked.
    started.on((record) => (signal?.aborted ? stop() : onStart?.(record)));
    const learnId = (record: TaskRecord) => {
      if (id) return;
      id = record.id;
      started.emit(record);
    };
    this.#starting.set(request, learnId);
    const end = this.#connection
      .request("task/start", { ...spec, background: false }, request)
      .then((record) => {
        learnId(this.#list.learn(record));
        return record;
      })
      .finally(() => this.#starting.delete(request));
    try {
      return await abortable(end, signal);
    } catch (error) {
      await stop();
      throw error;
    }
  }

  /** Resolves when the task has ended. An end that is handed over so is not announced. */
  wait(id: string): Promise<TaskRecord> {
    return this.#record("task/wait", { id });
  }

  /** Resolves when nothing of the task or its descendants is alive. */
  stop(id: string): Promise<TaskRecord> {
    return this.#record("task/stop", { id });
  }

  /** Moves a foreground task to the background, which resolves its {@link run}. */
  background(id: string): Promise<TaskRecord> {
    return this.#record("task/background", { id });
  }

  /** Runs a task again under a new ID, with `changes` to its settings. */
  respawn(id: string, changes: TaskSpec = {}): Promise<TaskRecord> {
    return this.#record("task/respawn", { ...changes, id });
  }

  /** Sends a message, or a line of input to a task that was started with `stdin`. */
  send(id: string, text: string): Promise<TaskRecord> {
    return this.#record("task/send", { id, text });
  }

  /** Forgets a task that has ended, and deletes its output. */
  async remove(id: string): Promise<TaskRecord> {
    return this.#list.remove(await this.request("task/remove", { id }));
  }

  /** The task's output. The reader sets the pace. */
  async *bytes(id: string, options: OutputOptions = {}): AsyncGenerator<Uint8Array, void> {
    let { offset = 0, follow = true, signal } = options;
    for (;;) {
      const next = this.request("task/output", { id, offset, follow, text: false });
      const page = await abortable(next, signal);
      if (page.data) yield Buffer.from(page.data, "base64");
      if (page.eof || !(follow || page.more)) return;
      offset = page.offset;
    }
  }

  /** The task's output as UTF-8. No character is split between two pieces. */
  async *output(id: string, options?: OutputOptions): AsyncGenerator<string, void> {
    const decoder = new TextDecoder();
    for await (const bytes of this.bytes(id, options)) {
      const text = decoder.decode(bytes, { stream: true });
      if (text) yield text;
    }
    const rest = decoder.decode();
    if (rest) yield rest;
  }

  /** Holds notifications until {@link idle}. */
  async busy(): Promise<void> {
    this.#busy = true;
    await this.request("queue/busy", {});
  }

  /** Resumes notifications. */
  async idle(): Promise<void> {
    this.#busy = false;
    queueMicrotask(() => this.#deliver());
    await this.request("queue/idle", {});
  }

  /** Acknowledges all notifications up to `seq`. */
  async ack(seq: number): Promise<void> {
    await this.request("queue/ack", { seq });
  }

  /** Calls any method of the protocol. */
  request<M extends Method>(method: M, params: Params<M>): Promise<Result<M>> {
    return this.#connection.request(method, params);
  }

  /** Ends every task, and resolves when the process is gone. */
  close(): Promise<void> {
    return this.#connection.close();
  }

  /** As {@link close}, without waiting. */
  dispose(): void {
    this.close();
  }

  async #record<M extends Method>(method: M, params: Params<M>): Promise<TaskRecord> {
    return this.#list.learn((await this.request(method, params)) as TaskRecord);
  }

  #receive({ id, method, params }: Incoming): void {
    if (method === "task/changed") {
      const { request, ...record } = params;
      this.#list.update(record);
      this.#starting.get(request)?.(record);
    } else if (method === "queue/notification") {
      if (params.type === "finished") {
        const { seq: _seq, task: _task, type: _type, tail: _tail, ...record } = params;
        this.#list.learn(record);
      }
      this.#held.push(params);
      this.#deliver();
    } else if (method === "permission/request") {
      this.#ask(params).then((answer) => this.#connection.answer(id, answer));
    }
  }

  #deliver(): void {
    while (!this.#busy && this.#notifications.isHeard) {
      const next = this.#held.shift();
      if (!next) return;
      this.#notifications.emit(next);
      // It fails only when the process is gone, which `closed` reports.
      if (!this.#options.manualAck) this.ack(next.seq).catch(() => {});
    }
  }

  async #ask(question: Question): Promise<Answer> {
    const needless = new AbortController();
    const watch = this.onChange(({ record }) => {
      if (record.id === question.task && hasEnded(record)) needless.abort();
    });
    this.closed.then((reason) => needless.abort(reason));
    try {
      return (await this.#options.onQuestion?.(question, needless.signal)) ?? "reject_once";
    } catch {
      return "reject_once";
    } finally {
      watch.dispose();
    }
  }
}
