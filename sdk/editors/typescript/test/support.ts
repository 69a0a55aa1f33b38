import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { type TestContext, test } from "node:test";
import { Client, type ClientOptions, type TaskNotification, type TaskRecord } from "../src";

/** The tests run from target/typescript-client/test. */
const ROOT = resolve(__dirname, "../../..");
export const PACKAGE = join(ROOT, "sdk/editors/typescript");
export const WORKER = join(ROOT, "target/guests/worker.wasm");
export const BGHOST = process.env.BGHOST || assert.fail("BGHOST must name the binary");

/** A test whose deadline only turns a hang into a failure. */
export function check(name: string, body: (t: TestContext) => Promise<void> | void): void {
  test(name, { timeout: 60_000 }, body);
}

export function folder(): string {
  const path = mkdtempSync(join(tmpdir(), "bghost-"));
  process.on("exit", () => rmSync(path, { recursive: true, force: true }));
  return path;
}

/** A client with a home and a workspace of its own, which may do what `allow` covers. */
export async function connect(t: TestContext, allow: string[], options: ClientOptions = {}) {
  const root = folder();
  const cwd = join(root, "workspace");
  mkdirSync(cwd);
  const env = { PATH: process.env.PATH, BGHOST_HOME: join(root, "home") };
  const args = allow.flatMap((rule) => ["--allow", rule]);
  const client = await Client.spawn({ command: BGHOST, args, cwd, env, ...options });
  t.after(() => client.close());
  return client;
}

export function deferred<T>() {
  let resolve!: (value: T) => void;
  const promise = new Promise<T>((settle) => {
    resolve = settle;
  });
  return { promise, resolve };
}

/** The first record in the client's list that comes to pass `accept`. */
export async function listed(client: Client, accept: (record: TaskRecord) => boolean) {
  const { promise, resolve } = deferred<TaskRecord>();
  const watch = client.onChange(({ record }) => accept(record) && resolve(record));
  const record = [...client.tasks.values()].find(accept) ?? (await promise);
  watch.dispose();
  return record;
}

/** The notifications up to the next of this type. */
export function hearUntil(client: Client, type: TaskNotification["type"]) {
  return new Promise<TaskNotification[]>((resolve) => {
    const heard: TaskNotification[] = [];
    const subscription = client.onNotification((notification) => {
      heard.push(notification);
      if (notification.type !== type) return;
      subscription.dispose();
      resolve(heard);
    });
  });
}

export async function joined(pieces: AsyncIterable<string>): Promise<string> {
  let text = "";
  for await (const piece of pieces) text += piece;
  return text;
}

export async function unread(client: Client): Promise<number> {
  return (await client.request("session/status", {})).unread;
}
