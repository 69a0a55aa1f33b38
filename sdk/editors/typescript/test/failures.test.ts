import assert from "node:assert/strict";
import { join } from "node:path";
import { Client, ClosedError, ErrorCode, RequestError, shell } from "../src";
import { check, connect, folder, joined } from "./support";

check("refusals carry the protocol's codes, and the connection lives on", async (t) => {
  const client = await connect(t, ["Bash"]);
  const { id } = await client.start(shell("sleep 600"));
  const refusals: [number, () => Promise<unknown>][] = [
    [ErrorCode.UnknownTask, () => client.wait("nothing!")],
    [ErrorCode.UnknownTask, () => joined(client.output("nothing!"))],
    [ErrorCode.Plugin, () => client.run({ plugin: "missing.wasm" })],
    [ErrorCode.State, () => client.remove(id)],
    // @ts-expect-error: no such field
    [ErrorCode.InvalidParams, () => client.start({ plugin: "shell", colour: "red" })],
    // @ts-expect-error: no such method
    [ErrorCode.MethodNotFound, () => client.request("task/begin", {})],
    [ErrorCode.InvalidRequest, () => client.send(id, "é".repeat(3 << 20))],
    [ErrorCode.InvalidRequest, () => client.send(id, "\\\ud800")],
  ];
  for (const [code, call] of refusals) {
    await assert.rejects(call, (error) => error instanceof RequestError && error.code === code);
  }
  const name = String.raw`\ud800 😀`;
  assert.equal((await client.run(shell("true", { name }))).name, name);
});

check("a program that cannot be run is a ClosedError", async () => {
  const spawn = Client.spawn({ command: join(folder(), "bghost") });
  await assert.rejects(spawn, { name: "ClosedError", message: /cannot run .*ENOENT/ });
});

check("a program that is not bghost is a ClosedError", async () => {
  await assert.rejects(Client.spawn({ command: "yes" }), /not bghost's protocol: serve/);
});

check("a bad rule comes back in bghost's words", async (t) => {
  await assert.rejects(connect(t, ["Bsh(make)"]), { name: "ClosedError", message: /exited.*Bsh/s });
});

check("the death of the process rejects open and later calls", async (t) => {
  const client = await connect(t, ["Bash"]);
  const { id } = await client.start(shell("sleep 600"));
  const open = [client.wait(id), client.run(shell("sleep 600")), joined(client.output(id))];
  process.kill((await client.request("session/status", {})).pid, "SIGKILL");
  await Promise.all(open.map((call) => assert.rejects(call, ClosedError)));
  assert.match((await client.closed).message, /SIGKILL/);
  assert.equal(client.tasks.get(id)?.cause, "lost");
  await assert.rejects(client.stop(id), ClosedError);
});

check("closing ends the tasks and the process", async (t) => {
  const client = await connect(t, ["Bash"]);
  const { id } = await client.start(shell("sleep 600"));
  const end = client.wait(id);
  const { pid } = await client.request("session/status", {});
  client.dispose();
  await assert.rejects(client.start(shell("true")), ClosedError);
  assert.equal((await end).cause, "session_end");
  await client.closed;
  assert.throws(() => process.kill(pid, 0), { code: "ESRCH" });
});
