import assert from "node:assert/strict";
import { hasEnded, shell, type TaskNotification } from "../src";
import { check, connect, hearUntil, listed, unread } from "./support";

/** Compiles only while the union is discriminated by `type`, and has just these members. */
function gist(notification: TaskNotification): string {
  switch (notification.type) {
    case "finished":
      return `${notification.status}: ${notification.tail}`;
    case "event":
      return notification.lines.join();
    case "fired":
      return `${notification.prompt}`;
    case "notice":
      return notification.text;
  }
}

check("an end waits for a listener, and is acknowledged once heard", async (t) => {
  const client = await connect(t, ["Bash"]);
  await client.start(shell("echo hi"));
  await listed(client, hasEnded);
  assert.equal(await unread(client), 1);
  assert.deepEqual((await hearUntil(client, "finished")).map(gist), ["completed: hi"]);
  assert.equal(await unread(client), 0);
});

check("with manualAck a notification stays unread until ack", async (t) => {
  const client = await connect(t, ["Bash"], { manualAck: true });
  await client.start(shell("true"));
  const [end] = await hearUntil(client, "finished");
  assert.ok(end);
  assert.equal(await unread(client), 1);
  await client.ack(end.seq);
  assert.equal(await unread(client), 0);
});

check("busy holds notifications until idle", async (t) => {
  const client = await connect(t, ["Bash"]);
  const heard: string[] = [];
  client.onNotification((notification) => heard.push(gist(notification)));
  await client.busy();
  await client.start(shell("echo held"));
  await listed(client, hasEnded);
  assert.deepEqual([await unread(client), heard], [1, []]);
  await Promise.all([hearUntil(client, "finished"), client.idle()]);
  assert.deepEqual(heard, ["completed: held"]);
});

check("monitors and schedules notify", async (t) => {
  const client = await connect(t, ["Bash"]);
  await client.start(shell("seq 3", { monitor: { filters: [{ match: ["2"] }] } }));
  assert.deepEqual((await hearUntil(client, "finished")).slice(0, -1).map(gist), ["2"]);
  await client.start({ schedule: { every_ms: 1000, once: true, prompt: "look" } });
  assert.deepEqual((await hearUntil(client, "fired")).map(gist), ["look"]);
});
