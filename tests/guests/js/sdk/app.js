// Exercises the part of the SDK that the first argument names.

import {
  Command,
  executor,
  PluginError,
  poll,
  readFolder,
  readText,
  spawn,
  writeFile,
} from "./bghost/executor.js";

export const run = executor(async (task) => {
  const result = await parts[task.arg(0)](task);
  return Array.isArray(result) ? result.join(" ") : undefined;
});

/** @param {unknown} condition @returns {asserts condition} */
function assert(condition) {
  if (!condition) throw new Error("an assertion failed");
}

/** @type {Record<string, (task: import("./bghost/executor.js").Task) => unknown>} */
const parts = {
  async report(task) {
    task.emit("one");
    task.progress(1, 2, "half");
    task.progress(2);
    task.setUsage("widgets", 3);
    task.saveCheckpoint("saved");
    await task.turn(() => task.emit("two"));
    await task.turn(() => task.setPartialResult("partial"));
    task.setExitCode(3);
  },

  async fresh(task) {
    const start = performance.now();
    task.sleep(30);
    await new Promise((resolve) => setTimeout(resolve, 30));
    assert(performance.now() - start >= 59 && task.id && !task.stopRequested());
    assert(!(task.parent || task.checkpoints().length || task.tryReceive()));
    assert(!poll([task.onMessage(), task.onStop()], 10).length);
    // Each child starts from the same image of memory.
    const [first, second] = [1, 2].map(() => `${spawn(["draw"]).wait().result}`.split(" "));
    assert(first[0] !== second[0] && first[1] !== second[1]);
    assert(Math.abs(Number(first[2]) - Date.now()) < 60_000);
    return ["ok"];
  },

  draw: () => [Math.random(), crypto.randomUUID(), Date.now(), performance.now()],
  upper: (task) => [[...task.stdin.lines()].join(",").toUpperCase()],
  talk: () => console.log("a line"),
  env: (task) => task.args.slice(1).filter((name) => name in task.env),
  read: (task) => [readText(task.arg(1)).split("\n")[0]],

  write(task) {
    const folder = task.arg(1);
    writeFile(`${folder}/written.txt`, "é".repeat(1 << 20));
    assert(readFolder(folder).some(({ name, isFolder }) => name === "written.txt" && !isFolder));
    return [readText(`${folder}/written.txt`).length];
  },

  crash() {
    throw new RangeError("too far");
  },

  words: (task) => [new Command(["printf", "[%s]", ...task.args.slice(1)]).output().stdout],

  pipes() {
    const big = Command.script("tee >(cat >&2); sleep 0.2; exit 4").output("x".repeat(300_000));
    const deaf = new Command(["true"]).output("x".repeat(300_000));
    const cat = new Command(["cat"]).spawn({ stdin: "piped", stdout: "piped" });
    assert(cat.stdin && cat.stdout);
    cat.stdin.write("ping\n");
    const answer = cat.stdout.lines().next().value;
    cat.stdin.close();
    assert(poll([cat.onExit()]).length && cat.wait().success && cat.stdout.text() === "");
    cat.close();
    const test = Command.script("test -t 1").spawn({ stdout: "piped", terminal: true });
    assert(test.wait().success && deaf.status.success);
    return [big.stdout.length, big.stderr.length, big.status.code, answer];
  },

  signals(task) {
    const [first, second] = [1, 2].map(() => new Command(["sleep", "60"]).spawn());
    first.terminate();
    second.kill();
    task.endAs(Command.script("exit 5").status());
    return [first.wait().signal, second.wait().signal];
  },

  echo(task) {
    const { sender, text } = task.receive();
    assert(sender && sender === task.parent && !task.stopRequested());
    task.emit("heard");
    task.send(sender, text.toUpperCase());
    try {
      task.sleep(60_000);
    } catch (error) {
      if (error instanceof PluginError && error.kind === "stopped") task.setPartialResult("tidied");
      throw error;
    }
  },

  family(task) {
    const child = spawn(["echo"], { name: "kid", timeout: 60_000, lock: "one" });
    child.send("hi");
    const answer = task.receive().text;
    poll([task.onNotification()]);
    const event = task.tryNextNotification();
    assert(event?.kind === "event" && child.info().status === "running");
    const end = child.stop();
    return [answer, ...event.lines, end.name, end.status, end.cause, end.result];
  },

  outputs() {
    const [talker, crasher] = [spawn(["talk"]), spawn(["crash"])];
    const denied = spawn(["words"], { deny: ["Bash"] }).wait();
    assert(talker.wait().exitCode === 0 && talker.output() === "a line\n");
    assert(!crasher.wait().denials.length && crasher.output().includes("crash@"));
    return [denied.cause, denied.denials.length];
  },

  watch(task) {
    spawn(["talk"], { monitor: { match: "line" }, persistent: true });
    const seen = [];
    for (const news of task.notifications()) {
      if (news.kind === "event") seen.push(...news.lines);
      if (news.kind === "finished") seen.push(news.info.status);
    }
    const timer = spawn([], { schedule: { cron: "0 0 1 1 *", once: true, prompt: "hi" } });
    return [...seen, timer.info().status, timer.stop().status];
  },

  async fetch(task) {
    const body = task.args.slice(2);
    const options = body.length ? { method: "POST", body: JSON.stringify(body) } : {};
    const response = await fetch(task.arg(1), options);
    return [response.status, await response.text()];
  },

  async web(task) {
    const get = (/** @type {string} */ path, /** @type {RequestInit} */ init = {}) =>
      fetch(task.arg(1) + path, init);
    const text = async (/** @type {string} */ path, /** @type {RequestInit} */ init = {}) =>
      (await get(path, init)).text();
    const fails = (/** @type {Promise<unknown>} */ work) =>
      work.then(
        () => "no error",
        (error) => error.name,
      );
    const expect = (/** @type {unknown} */ got, /** @type {unknown} */ wanted) => {
      if (got !== wanted) throw new Error(`got ${got}, not ${wanted}`);
    };

    // Each kind would use up the handles if it left one behind.
    const post = { method: "POST", body: "é", headers: { authorization: "key" } };
    for (let round = 0; round < 70; round++) {
      expect(await text("/echo"), "GET - ");
      expect((await get("/echo")).status, 200);
      expect(await text("/307/echo", post), "POST key é");
      expect((await get("/204/")).body, null);
      expect(await fails(text("/broken")), "TypeError");
      expect(await fails(fetch("http://127.0.0.1:9/")), "TypeError");
    }
    expect(await text("/302/echo", post), "GET key ");
    expect(await text("/elsewhere", post), "POST - é");
    expect((await get("/302/echo")).url, `${task.arg(1)}/echo`);
    expect((await get("/302/echo", { redirect: "manual" })).headers.get("location"), "/echo");
    expect(await fails(get("/loop")), "TypeError");
    expect(await fails(get("/stall", { signal: AbortSignal.timeout(50) })), "TimeoutError");
    expect(await fails(text("/drip", { signal: AbortSignal.timeout(50) })), "TimeoutError");
    const large = "x".repeat(3 << 20);
    expect((await text("/echo", { method: "PUT", body: large })) === `PUT - ${large}`, true);
    expect(await text("/echo", { method: "DELETE" }), "DELETE - ");
    // The server answers neither until it has both.
    return Promise.all([text("/meet"), text("/meet")]);
  },
};
