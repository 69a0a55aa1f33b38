export { Client, type ClientOptions, type OutputOptions, type RunOptions, shell } from "./client";
export type { Method, Params, ProcessOptions, Result } from "./connection";
export { ClosedError, DeniedError, ErrorCode, RequestError } from "./errors";
export type { Disposable } from "./events";
export type * from "./protocol";
export { hasEnded, type TaskChange } from "./tasks";
