"""Exercises the part of the SDK that the first argument names."""

import argparse
import importlib
import os
import random
import sys
import time
from collections.abc import Callable
from pathlib import Path

import bghost
from bghost import Command, Task, http, poll, spawn

PARTS: dict[str, Callable[[Task], object]] = {}


@bghost.export_executor
def run(task: Task) -> str | None:
    result = PARTS[task.arg(0)](task)
    return " ".join(map(str, result)) if isinstance(result, list) else None


def part(function: Callable[[Task], object]) -> None:
    PARTS[function.__name__] = function


@part
def report(task: Task) -> object:
    task.emit("one")
    task.progress(1, 2, "half")
    task.progress(2)
    task.set_usage("widgets", 3)
    task.save_checkpoint("saved")
    with task.turn():
        task.emit("two")
    with task.turn():
        task.set_partial_result("partial")
    task.set_exit_code(3)
    return None


@part
def fresh(task: Task) -> object:
    start = time.monotonic()
    task.sleep(0.05)
    assert time.monotonic() - start >= 0.05 and task.id and not task.stop_requested()
    assert not (task.parent or task.checkpoints() or task.try_receive())
    assert not poll(task.on_message(), task.on_stop(), timeout=0.01)
    # Each child starts from the same image of memory.
    first, second = (str(spawn(["draw"]).wait().result).split() for _ in range(2))
    assert first[0] != second[0] and abs(float(first[1]) - time.time()) < 60
    return ["ok"]


@part
def draw(task: Task) -> object:
    return [random.random(), time.time()]


@part
def upper(task: Task) -> object:
    return [",".join(line.rstrip("\n").upper() for line in sys.stdin)]


@part
def talk(task: Task) -> object:
    print("a line")
    print("no ending", end="")
    return None


@part
def env(task: Task) -> object:
    return [name for name in task.args[1:] if name in os.environ]


@part
def read(task: Task) -> object:
    return [Path(task.arg(1)).read_text().splitlines()[0]]


@part
def crash(task: Task) -> object:
    return {"a": 1}["b"]


@part
def late(task: Task) -> object:
    return importlib.import_module("wave")


@part
def options(task: Task) -> object:
    parser = argparse.ArgumentParser()
    parser.add_argument("--code", type=int)
    sys.exit(parser.parse_args(task.args[1:]).code)


@part
def words(task: Task) -> object:
    return [Command(["printf", "[%s]", *task.args[1:]]).output().text]


@part
def pipes(task: Task) -> object:
    big = Command.script("tee >(cat >&2); sleep 0.2; exit 4").output("x" * 300_000)
    deaf = Command(["true"]).output("x" * 300_000)
    with Command(["cat"]).spawn(stdin="piped", stdout="piped") as cat:
        assert cat.stdin and cat.stdout
        cat.stdin.write(b"ping\n")
        answer = cat.stdout.readline().decode().strip()
        cat.stdin.close()
        assert poll(cat.on_exit()) and cat.wait().success
    with Command.script("test -t 1").spawn(stdout="piped", terminal=True) as test:
        assert test.wait().success and deaf.status.success
    return [len(big.stdout), len(big.stderr), big.status.code, answer]


@part
def signals(task: Task) -> object:
    first, second = (Command(["sleep", "60"]).spawn() for _ in range(2))
    first.terminate()
    second.kill()
    task.end_as(Command.script("exit 5").status())
    return [first.wait().signal, second.wait().signal]


@part
def echo(task: Task) -> object:
    message = task.receive()
    assert message.sender and message.sender == task.parent and not task.stop_requested()
    task.emit("heard")
    task.send(message.sender, message.text.upper())
    try:
        task.sleep(60)
    except bghost.StoppedError:
        task.set_partial_result("tidied")
        raise
    return None


@part
def family(task: Task) -> object:
    child = spawn(["echo"], name="kid", timeout=60, lock="one")
    child.send("hi")
    answer = task.receive().text
    poll(task.on_notification())
    event = task.try_next_notification()
    assert isinstance(event, bghost.Event) and child.info().status == "running"
    end = child.stop()
    return [answer, *event.lines, end.name, end.status, end.cause, end.result]


@part
def outputs(task: Task) -> object:
    talker, crasher = spawn(["talk"]), spawn(["crash"])
    denied = spawn(["words"], deny=["Bash"]).wait()
    assert talker.wait().exit_code == 0 and talker.output() == b"a line\nno ending"
    assert not crasher.wait().denials and b'return {"a": 1}["b"]' in crasher.output()
    return [denied.cause, len(denied.denials)]


@part
def watch(task: Task) -> object:
    spawn(["talk"], monitor=bghost.Monitor(match="line"), persistent=True)
    seen: list[object] = []
    for news in task.notifications():
        match news:
            case bghost.Event(lines=lines):
                seen += lines
            case bghost.Finished(info=info):
                seen.append(info.status)
    timer = spawn(schedule=bghost.Schedule("0 0 1 1 *", once=True, prompt="hi"))
    return [*seen, timer.info().status, timer.stop().status]


@part
def fetch(task: Task) -> object:
    url, body = task.arg(1), task.args[2:]
    response = http.post(url, json=body) if body else http.get(url)
    return [response.status, response.text()]
