import assert from "node:assert/strict";
import { hasEnded, shell, type TaskChange, type TaskRecord } from "../src";
import { check, connect, deferred, joined, listed, WORKER } from "./support";

check("a foreground task resolves with its end, and its output can be read", async (t) => {
  const client = await connect(t, ["Bash"]);
  const started: string[] = [];
  const record = await client.run(shell("echo hi; exit 3"), { onStart: (r) => started.push(r.id) });
  assert.deepEqual([record.status, record.exit_code, started], ["failed", 3, [record.id]]);
  assert.deepEqual(client.tasks.get(record.id), record);
  assert.equal(await joined(client.output(record.id)), "hi\n");
  assert.ok(client.hello.enforced.includes("wasm"));
});

check("a plugin reports progress, takes a message and returns a result", async (t) => {
  const client = await connect(t, ["Plugin"]);
  const args = ["progress", "1", "2", "half", "receive", "result", "done"];
  const { id } = await client.start({ plugin: WORKER, args });
  const { progress } = await listed(client, (record) => record.progress !== null);
  assert.deepEqual(progress, { done: 1, total: 2, text: "half" });
  await client.send(id, "hello");
  assert.equal((await client.wait(id)).result, "done");
  assert.equal(await joined(client.output(id)), "hello\n");
});

check("the list follows a task from its start to its removal", async (t) => {
  const client = await connect(t, ["Bash"]);
  const changes: TaskChange[] = [];
  const subscription = client.onChange((change) => changes.push(change));
  const { id } = await client.start(shell("sleep 600", { name: "nap" }));
  assert.equal(client.tasks.get(id)?.name, "nap");
  await client.stop(id);
  assert.equal(client.tasks.get(id)?.cause, "stop");
  const again = await client.respawn(id, { name: "again" });
  await client.remove(id);
  assert.deepEqual([...client.tasks.keys()], [again.id]);
  const seen = changes.filter(({ record }) => record.id === id);
  const steps = new Set(seen.map(({ record, removed }) => (removed ? "removed" : record.status)));
  assert.deepEqual([...steps], ["running", "stopped", "removed"]);

  subscription.dispose();
  const count = changes.length;
  await client.stop(again.id);
  assert.equal(changes.length, count);
});

check("concurrent calls each get their own answer, and the list agrees", async (t) => {
  const client = await connect(t, ["Bash"]);
  const codes = Array.from({ length: 40 }, (_, code) => code);
  const records = await Promise.all(codes.map((code) => client.run(shell(`exit ${code}`))));
  const ends = records.map((record) => record.exit_code);
  assert.deepEqual(ends, codes);
  assert.deepEqual(client.tasks, new Map(records.map((record) => [record.id, record])));
});

check("an abort stops a foreground task before the call rejects", async (t) => {
  const [client, abort] = [await connect(t, ["Bash"]), new AbortController()];
  const run = client.run(shell("sleep 600"), { signal: abort.signal });
  const { id } = await listed(client, () => true);
  abort.abort(new Error("enough"));
  await assert.rejects(run, /enough/);
  assert.equal(client.tasks.get(id)?.cause, "stop");
});

check("an abort before the task has an ID still stops it", async (t) => {
  const [client, abort] = [await connect(t, ["Bash"]), new AbortController()];
  const run = client.run(shell("sleep 600"), { signal: abort.signal });
  abort.abort();
  await assert.rejects(run, { name: "AbortError" });
  assert.equal((await listed(client, hasEnded)).cause, "stop");

  await assert.rejects(client.run(shell("true"), { signal: abort.signal }), { name: "AbortError" });
  assert.equal((await client.request("task/list", {})).length, 1);
});

check("a task that moves to the background outlives its signal", async (t) => {
  const [client, abort] = [await connect(t, ["Bash"]), new AbortController()];
  const started = deferred<TaskRecord>();
  const run = client.run(shell("sleep 600"), { signal: abort.signal, onStart: started.resolve });
  const { id } = await client.background((await started.promise).id);
  assert.equal((await run).background, true);
  abort.abort();
  assert.equal((await client.request("task/get", { id })).status, "running");
});

check("output is followed as it comes, and a split character stays whole", async (t) => {
  const client = await connect(t, ["Bash"]);
  const script = String.raw`printf 'caf\xc3'; read -r; printf '\xa9!'`;
  const { id } = await client.start(shell(script, { stdin: true }));
  const output = client.output(id);
  assert.equal((await output.next()).value, "caf");
  await client.send(id, "go on");
  assert.equal(await joined(output), "é!");
  assert.equal(await joined(client.output(id, { offset: 3 })), "é!");
});

check("output of many pages is complete", async (t) => {
  const client = await connect(t, ["Bash"]);
  const { id } = await client.run(shell("seq 400000"));
  const lines = (await joined(client.output(id, { follow: false }))).trimEnd().split("\n");
  assert.equal(lines.length, 400_000);
  assert.ok(lines.every((line, index) => line === `${index + 1}`));
});

check("reading can end before the task does", async (t) => {
  const [client, abort] = [await connect(t, ["Bash"]), new AbortController()];
  const { id } = await client.start(shell("sleep 600"));
  assert.equal(await joined(client.output(id, { follow: false })), "");
  const reading = joined(client.output(id, { signal: abort.signal }));
  abort.abort();
  await assert.rejects(reading, { name: "AbortError" });
  assert.equal((await client.request("task/get", { id })).status, "running");
});
