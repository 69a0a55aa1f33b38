import type { Denial, Fault } from "./protocol";

/** The codes of {@link RequestError}. */
export const ErrorCode = {
  Parse: -32700,
  InvalidRequest: -32600,
  MethodNotFound: -32601,
  InvalidParams: -32602,
  Internal: -32603,
  UnknownTask: -32001,
  Denied: -32002,
  Plugin: -32003,
  Policy: -32004,
  State: -32005,
  Limit: -32006,
} as const;

/** A request was refused. The connection lives on. */
export class RequestError extends Error {
  override name = "RequestError";
  /** One of {@link ErrorCode}. */
  readonly code: number;

  constructor(fault: Fault) {
    super(fault.message);
    this.code = fault.code;
  }
}

/** The policy, or the user's answer, does not allow the task to start. */
export class DeniedError extends RequestError {
  override name = "DeniedError";
  readonly denial: Denial;

  constructor(fault: Fault) {
    super(fault);
    this.denial = fault.data as Denial;
  }
}

/** `bghost serve` could not be started, or has ended, and its tasks with it. */
export class ClosedError extends Error {
  override name = "ClosedError";
}
