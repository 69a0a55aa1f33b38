import assert from "node:assert/strict";
import { once } from "node:events";
import { type Answer, DeniedError, ErrorCode, type Question, shell } from "../src";
import { check, connect, deferred, WORKER } from "./support";

check("without a callback, what no rule allows is denied with its fix", async (t) => {
  const client = await connect(t, ["Bash(echo *)"]);
  assert.equal((await client.run(shell("echo hi"))).status, "completed");
  const error = await client.run(shell("seq 1")).catch((error: unknown) => error);
  assert.ok(error instanceof DeniedError);
  assert.equal(error.code, ErrorCode.Denied);
  assert.equal(error.denial.request, "Bash(seq 1)");
  assert.equal(error.denial.fix, "--allow 'Bash(seq 1)'");
});

check("a request narrows the rules and cannot widen them", async (t) => {
  const client = await connect(t, ["Bash(echo *)"]);
  await assert.rejects(client.run(shell("seq 1", { allow: ["Bash"] })), DeniedError);
  await assert.rejects(client.run(shell("echo hi", { deny: ["Bash(echo *)"] })), DeniedError);
  assert.equal((await client.run(shell("echo hi", { deny: ["Bash(seq *)"] }))).exit_code, 0);
});

const ANSWERS: [Answer | undefined, allowed: boolean, questions: number][] = [
  ["allow_once", true, 2],
  ["allow_always", true, 1],
  ["reject_once", false, 2],
  ["reject_always", false, 1],
  [undefined, false, 2],
];
for (const [answer, allowed, questions] of ANSWERS) {
  check(`the answer ${answer}`, async (t) => {
    const asked: Question[] = [];
    const onQuestion = async (question: Question) => {
      asked.push(question);
      return answer;
    };
    const client = await connect(t, [], { onQuestion });
    for (const begin of [() => client.run(shell("seq 1")), () => client.start(shell("seq 1"))]) {
      await (allowed ? begin() : assert.rejects(begin, DeniedError));
    }
    assert.deepEqual([asked.length, asked[0]?.request], [questions, "Bash(seq 1)"]);
  });
}

check("a callback that throws says no", async (t) => {
  const client = await connect(t, [], { onQuestion: () => assert.fail("no dialog") });
  await assert.rejects(client.run(shell("seq 1")), DeniedError);
});

check("a question is withdrawn when its task is stopped", async (t) => {
  const asked = deferred<[Question, AbortSignal]>();
  const onQuestion = async (question: Question, signal: AbortSignal) => {
    asked.resolve([question, signal]);
    await once(signal, "abort");
    return undefined;
  };
  const client = await connect(t, ["Plugin"], { onQuestion });
  const run = client.run({ plugin: WORKER, args: ["exec", "echo hi"] });
  const [question, signal] = await asked.promise;
  assert.equal(signal.aborted, false);
  await client.stop(question.task);
  assert.deepEqual([(await run).cause, signal.aborted], ["stop", true]);
});
