// Generated from `bghost serve --schema` by `npm run generate`. Do not edit.

export type Empty = Record<string, never>;
/** Something that a task's owner should know. */
export type TaskNotification = {
  /** Its number. Numbers rise in the order of delivery, and may have gaps. */
  seq: number;
  task: TaskId;
} & (
  | (TaskRecord & {
      /** The last lines of its output. */
      tail: string;
      type: "finished";
    })
  | {
      /** How many were lost since the last notification. */
      dropped: number;
      /** The events. */
      lines: string[];
      /** The task's name. */
      name: string;
      type: "event";
    }
  | {
      /** The earlier fires that this one stands for, because they were missed or left unread. */
      missed: number;
      /** The task's name. */
      name: string;
      /** Its prompt, if it has one. */
      prompt: string | null;
      /** The job that it started, if it runs one. */
      started: TaskId | null;
      type: "fired";
    }
  | {
      /** The task's name. */
      name: string;
      /** What it has to say. */
      text: string;
      type: "notice";
    }
);
/** The ID of a task: eight random letters and digits. */
export type TaskId = string;
/** Why a task ended. */
export type Cause =
  | "exit"
  | "signal"
  | "error"
  | "trap"
  | "memory"
  | "denied"
  | "budget"
  | "lost"
  | "stop"
  | "parent"
  | "timeout"
  | "flood"
  | "session_end";
/** The kinds of task. */
export type Kind = "job" | "monitor" | "schedule";
/** Where a task stands. */
export type Status =
  "queued" | "scheduled" | "running" | "asking" | "completed" | "failed" | "stopped";
/** Bytes, as Base64. */
export type Base64 = string;
/** A set of requests, such as `Read(./src)` or `Net(*.example.com:443)`. */
export type Rule = string;
/** What happens to a request that no rule settles. */
export type Mode = "default" | "accept-edits" | "plan" | "dont-ask" | "bypass";
/** One link in a monitor's chain. */
export type Stage =
  | {
      match: string[];
    }
  | {
      filter: string[];
    };
/** A policy file that the caller names. */
export type PolicyFile =
  | string
  | {
      /** What stands for it in messages. */
      name: string;
      /** Its text. */
      text: string;
    };
/** The answer to a [`Question`]. */
export type Answer = "allow_once" | "allow_always" | "reject_once" | "reject_always";
/** The params of `task/changed`. */
export type Changed = TaskRecord & {
  /** The ID of this client's request that started the task. */
  request: unknown;
};
/** Whose words a piece of foreground output is. */
export type Stream = "stdout" | "stderr" | "notice";

export interface Protocol {
  methods: {
    initialize: {
      params: Initialize;
      result: Hello;
    };
    "queue/ack": {
      params: Ack;
      result: Empty;
    };
    "queue/busy": {
      params: Empty;
      result: Empty;
    };
    "queue/idle": {
      params: Empty;
      result: Empty;
    };
    "queue/read": {
      params: Read;
      result: TaskNotification[];
    };
    "session/status": {
      params: Slots;
      result: SessionStatus;
    };
    "session/stop": {
      params: Empty;
      result: TaskRecord[];
    };
    "task/background": {
      params: ById;
      result: TaskRecord;
    };
    "task/get": {
      params: ById;
      result: TaskRecord;
    };
    "task/list": {
      params: Empty;
      result: TaskRecord[];
    };
    "task/output": {
      params: Output;
      result: Page;
    };
    "task/remove": {
      params: ById;
      result: TaskRecord;
    };
    "task/respawn": {
      /** A request to start a task. In JSON it is the parameters of `task/start`. */
      params: TaskSpec & {
        id: string;
      };
      result: TaskRecord;
    };
    "task/send": {
      params: Send;
      result: TaskRecord;
    };
    "task/start": {
      params: TaskSpec;
      result: TaskRecord;
    };
    "task/stop": {
      params: ById;
      result: TaskRecord;
    };
    "task/stop_all": {
      params: Empty;
      result: TaskRecord[];
    };
    "task/wait": {
      params: ById;
      result: TaskRecord;
    };
  };
  to_client: {
    "permission/request": {
      params: Question;
      result: Answer;
    };
    "queue/notification": {
      params: TaskNotification;
    };
    "task/changed": {
      params: Changed;
    };
    "task/data": {
      params: Data;
    };
  };
  error: Fault;
}
/** Unknown fields are let through here alone, so that any client can learn the host's version. */
export interface Initialize {
  changes?: boolean;
  notifications?: boolean | null;
  prompts?: boolean;
}
/** The result of `initialize`. */
export interface Hello {
  enforced: string[];
  protocol: number;
  version: string;
}
export interface Ack {
  seq: number;
}
export interface Read {
  wait?: boolean;
}
/** A task's row in the table. */
export interface TaskRecord {
  /** Whether it runs, or ran, in the background. */
  background: boolean;
  /** Why it ended. */
  cause: Cause | null;
  /** What it was denied, each request once. */
  denials: Denial[];
  /** How many more denials there were than a record holds. */
  denials_dropped: number;
  /** How long it has run. */
  duration_ms: number | null;
  /** What went wrong, in words. */
  error: string | null;
  /** The code that it exited with. */
  exit_code: number | null;
  id: TaskId;
  kind: Kind;
  /** Its label, which other tasks may share. */
  name: string;
  /** When a schedule fires next, in RFC 3339. */
  next_fire: string | null;
  /**
   * The file with its output. It is made on the first byte, so a task that ends without any
   * has none.
   */
  output_file: string | null;
  /** The task that started it. */
  parent: TaskId | null;
  /** The name of its plugin. It is empty for a monitor or a schedule that runs none. */
  plugin: string;
  /** How far it has come. */
  progress: Progress | null;
  /** Whether its command has a pseudo-terminal. */
  pty: boolean;
  /** The task that ran it again. */
  respawned_as: TaskId | null;
  /** Its result, or its last partial one. */
  result: string | null;
  /** The signal that ended it. */
  signal: number | null;
  /** When it began to run, in RFC 3339. */
  started_at: string | null;
  status: Status;
  /** What it has used by its own count, such as an agent's tokens. */
  usage?: {
    [k: string]: number;
  };
}
/** A request that failed, as it stands in a task's record. */
export interface Denial {
  /** What would allow it: a flag where one is enough. */
  fix: string;
  /** Why it failed, in words. */
  reason: string;
  /** The request, written as a rule. */
  request: string;
  /** The deny or ask rule that caused it, if one did. */
  rule: string | null;
}
/** How far a task has come, in its own words. */
export interface Progress {
  /** The steps that are done. */
  done: number;
  /** What it is doing. */
  text: string;
  /** All steps, if their number is known. */
  total: number | null;
}
export interface Slots {
  jobs?: number | null;
}
/** The result of `session/status`. */
export interface SessionStatus {
  jobs: number;
  pid: number;
  unfinished: number;
  unread: number;
  version: string;
}
export interface ById {
  id: string;
}
export interface Output {
  follow?: boolean;
  id: string;
  offset?: number;
  text?: boolean | null;
}
/** The result of `task/output`. */
export interface Page {
  data: Base64;
  /** The task has ended and nothing follows. */
  eof: boolean;
  /** More can be read without waiting. */
  more: boolean;
  /** Where the next page begins. */
  offset: number;
  /** The same bytes, for clients that want only text. */
  text?: string | null;
}
/** A request to start a task. In JSON it is the parameters of `task/start`. */
export interface TaskSpec {
  /** The settings of the built-in `agent` plugin, whose arguments are its prompt. */
  agent?: Agent | null;
  /** Rules that add rights, if the caller may. */
  allow?: Rule[];
  /** The plugin's arguments. */
  args?: string[];
  /** Rules for what must be asked. */
  ask?: Rule[];
  /** Whether it runs in the background. By default the manifest decides. */
  background?: boolean | null;
  caller?: CallerParams;
  /** The folder that it runs in. The default is the host's workspace. */
  cwd?: string | null;
  /** Rules for what is denied. */
  deny?: Rule[];
  /** Folders to preopen. */
  dirs?: Preopen[];
  /** Variables to set. */
  env?: {
    [k: string]: string;
  };
  /** Tasks with the same lock run one after another. */
  lock?: string | null;
  /** The bytes of output that are kept. */
  max_output?: number | null;
  /** The bytes of memory that it may use. */
  memory?: number | null;
  /** What happens to a request that no rule settles. */
  mode?: Mode | null;
  /** Makes it a monitor. */
  monitor?: Monitor | null;
  /** Its label. The default is the plugin's name. */
  name?: string | null;
  /** Whether it runs without taking a slot, as a server should. */
  persistent?: boolean;
  /** The path of a `.wasm` file, or the name of a built-in plugin. */
  plugin?: string;
  /** Policy files to merge in. */
  policies?: PolicyFile[];
  /** Makes it a schedule. The other settings are then those of the job that each fire starts. */
  schedule?: Schedule | null;
  /** Whether its input stays open in the background, for messages. */
  stdin?: boolean;
  /** How long it may run. */
  timeout_ms?: number | null;
  /** Whether its commands run without a sandbox. That needs an `Unsandboxed` rule. */
  unsandboxed?: boolean;
  /** Where the relative paths in its rules start. The default is the host's workspace. */
  workspace?: string | null;
}
/** The settings of a run of the built-in agent. Each overrides or narrows its definition. */
export interface Agent {
  /** More definitions, by name: the keys of a front matter, and `prompt`. */
  agents?: {
    [k: string]: unknown;
  };
  /** It has only those of its definition's tools that are listed here. */
  allowed_tools?: string[] | null;
  /** The name of its definition. The default is `general-purpose`. */
  as?: string | null;
  /** Tools that it does not have. */
  disallowed_tools?: string[];
  /** How hard the model thinks, such as `low` or `high`. */
  effort?: string | null;
  /** A script that must exit 0 before the agent is done. */
  goal?: string | null;
  /** The answers that the model may give. The default is 100. */
  max_turns?: number | null;
  /** A model's name, or `sonnet`, `opus` or `haiku`. */
  model?: string | null;
}
/** The `caller` of `task/start` and `task/respawn`: what is about the caller and not the task. */
export interface CallerParams {
  /** Asks for a foreground task's output as `task/data`. */
  console?: Terminals | null;
  /** Overrides what `initialize` said about answering questions. */
  prompts?: boolean | null;
  /** What `Env` rules choose from. */
  variables?: {
    [k: string]: string;
  } | null;
}
/** Which of the caller's streams are terminals. */
export interface Terminals {
  /** Standard output and error are the same file, so their order matters. */
  merged?: boolean;
  /**
   * The terminal's columns and rows.
   *
   * @minItems 2
   * @maxItems 2
   */
  size?: [unknown, unknown] | null;
  /** Standard error. */
  stderr?: boolean;
  /** Standard input. */
  stdin?: boolean;
  /** Standard output. */
  stdout?: boolean;
}
/** A folder that a guest finds under a name of the caller's choice. */
export interface Preopen {
  /** The guest's name for it. */
  guest: string;
  /** The folder. */
  host: string;
}
/**
 * What makes a task a monitor. Its source is the task's plugin, or else one of `input`, `file`,
 * `ws` and `task`.
 */
export interface Monitor {
  /** The events within this time after a notification travel together. The default is 200. */
  batch_ms?: number | null;
  /** The notifications that may come in a row. The default is 10. */
  burst?: number | null;
  /** A line of the source's that matches this ends the monitor with failure. */
  fail_on?: string | null;
  /** Follows this file from its present end, through rotation. */
  file?: string | null;
  /** What the lines pass through, in order. */
  filters?: Stage[];
  /** How long it may stay over that rate before it is stopped. The default is 30,000. */
  flood_ms?: number | null;
  /** Reads the task's input. */
  input?: boolean;
  /** Gives commands a pipe for their output, which is faster in bulk but makes many buffer it. */
  pipe?: boolean;
  /** After a burst, the time between notifications. The default is 2,000. */
  rate_ms?: number | null;
  /** Reads this task's output from its start. */
  task?: string | null;
  /** A line of the source's that matches this ends the monitor with success. */
  until?: string | null;
  /** Reads this WebSocket, with one event for each message. */
  ws?: string | null;
}
/** When a task fires. Exactly one of `cron`, `every_ms` and `at` is set. */
export interface Schedule {
  /** One time: in RFC 3339, a local date and time, or the next such time of day. */
  at?: string | null;
  /** A cron expression of five fields, or a name such as `@daily`. */
  cron?: string | null;
  /** The time between fires, and until the first. */
  every_ms?: number | null;
  /** Whether it ends after its first fire. */
  once?: boolean;
  /** The text that each fire queues. Without one, each fire runs the task's plugin. */
  prompt?: string | null;
  /** The IANA name of the time zone. The default is the host's. */
  tz?: string | null;
}
export interface Send {
  data?: Base64 | null;
  eof?: boolean;
  id: string;
  text?: string | null;
}
/** A request that no rule settles. */
export interface Question {
  /** The name of its plugin. */
  plugin: string;
  /** The reason that the plugin's manifest gives. These are the plugin's words, not the host's. */
  reason: string | null;
  /** The request, written as a rule. */
  request: string;
  task: TaskId;
}
/** The params of `task/data`. */
export interface Data {
  data: Base64;
  id: TaskId;
  stream: Stream;
}
/** The error in a response. */
export interface Fault {
  code: number;
  data?: unknown;
  message: string;
}
