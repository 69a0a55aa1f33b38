import { Emitter } from "./events";
import type { TaskRecord } from "./protocol";

/** Whether the task is `completed`, `failed` or `stopped`. */
export function hasEnded(record: TaskRecord): boolean {
  return record.cause !== null;
}

/** A change to the list of tasks. */
export interface TaskChange {
  record: TaskRecord;
  /** It has left the list. */
  removed: boolean;
}

/** A copy of bghost's table. A response can overtake the changes that led to it. */
export class TaskList {
  readonly records = new Map<string, TaskRecord>();
  readonly changes = new Emitter<TaskChange>();
  readonly #removed = new Set<string>();

  /** Takes a record from `task/changed`. */
  update(record: TaskRecord): void {
    const known = this.records.get(record.id);
    if (this.#removed.has(record.id) || (known && hasEnded(known) && !hasEnded(record))) return;
    if (JSON.stringify(known) === JSON.stringify(record)) return;
    this.records.set(record.id, record);
    this.changes.emit({ record, removed: false });
  }

  /** Takes a record from a response, so that the list is never behind what a caller has seen. */
  learn(record: TaskRecord): TaskRecord {
    const known = this.records.get(record.id);
    if (!known || (hasEnded(record) && !hasEnded(known))) this.update(record);
    return record;
  }

  remove(record: TaskRecord): TaskRecord {
    this.#removed.add(record.id);
    if (this.records.delete(record.id)) this.changes.emit({ record, removed: true });
    return record;
  }

  /** Ends what had not ended when the process did. */
  lose(): void {
    for (const record of this.records.values()) {
      if (!hasEnded(record)) this.update({ ...record, status: "failed", cause: "lost" });
    }
  }
}
