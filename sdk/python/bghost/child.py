"""Child tasks."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from . import _host
from ._host import call, maybe_text, tasks, text

Status = Literal["queued", "scheduled", "running", "asking", "completed", "failed", "stopped"]
Cause = Literal[
    "exit", "signal", "error", "trap", "memory", "denied", "budget", "lost",
    "stop", "parent", "timeout", "flood", "session-end",
]  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Monitor:
    """Which lines of a task's output are events, and which end it. Each is a regular expression."""

    match: str | None = None
    until: str | None = None
    fail_on: str | None = None


@dataclass(frozen=True)
class Schedule:
    """When a task fires. With a `prompt`, each fire sends that text and no plugin runs."""

    cron: str
    once: bool = False
    prompt: str | None = None


def spawn(
    args: Iterable[str] = (),
    *,
    plugin: str | None = None,
    name: str | None = None,
    timeout: float | None = None,
    lock: str | None = None,
    deny: Iterable[str] = (),
    persistent: bool = False,
    monitor: Monitor | None = None,
    schedule: Schedule | None = None,
    agent: str | None = None,
    model: str | None = None,
) -> "Child":
    """Starts a child task in the background. The manifest must declare `Plugin`.

    `plugin` is a name or the path of a `.wasm` file, and by default this plugin again. The child
    runs only while no other task with its `lock` does. It may do all that its parent may, less what
    the rules in `deny` cover. A `persistent` one takes no slot. `agent` and `model` are for the
    built-in `agent`.
    """
    if isinstance(args, str) or isinstance(deny, str):
        raise TypeError("`args` and `deny` are lists of strings")
    spec = tasks.Spec(maybe_text(plugin), [text(arg) for arg in args])
    if name is not None:
        spec.set_name(text(name))
    if timeout is not None:
        spec.set_timeout(_host.whole(timeout, 1000))
    if lock is not None:
        spec.set_lock(text(lock))
    for rule in deny:
        call(spec.deny, text(rule))
    if persistent:
        spec.set_persistent()
    if monitor:
        patterns = (monitor.match, monitor.until, monitor.fail_on)
        spec.set_monitor(tasks.Monitor(*map(maybe_text, patterns)))
    if schedule:
        cron, prompt = text(schedule.cron), maybe_text(schedule.prompt)
        spec.set_schedule(tasks.Schedule(cron, bool(schedule.once), prompt))
    if agent is not None or model is not None:
        spec.set_agent(text(agent or "general-purpose"), maybe_text(model))
    return Child(call(tasks.start, spec))


@dataclass(frozen=True)
class Denial:
    """A request that failed, written as a rule, and what would allow it."""

    request: str
    fix: str


@dataclass(frozen=True)
class Info:
    """A task's record. `cause` is set once it has ended, and `result` may be a partial one."""

    id: str
    name: str
    status: Status
    cause: Cause | None
    exit_code: int | None
    signal: int | None
    result: str | None
    error: str | None
    denials: list[Denial]


@dataclass(frozen=True)
class Child:
    """A descendant of this task, by its ID. It runs on when this object is gone."""

    id: str

    def info(self) -> Info:
        """Its record."""
        return _info(call(tasks.get, text(self.id)))

    def wait(self) -> Info:
        """Waits for it to end."""
        return _info(call(tasks.wait, text(self.id)))

    def stop(self) -> Info:
        """Stops it and all below it."""
        return _info(call(tasks.stop, text(self.id)))

    def send(self, message: str) -> None:
        """Puts a message in its mailbox."""
        call(tasks.send, text(self.id), text(message))

    def output(self) -> bytes:
        """All of its output so far."""
        whole, offset = bytearray(), 0
        while True:
            part, offset = call(tasks.output, text(self.id), offset)
            if not part:
                return bytes(whole)
            whole += part


@dataclass(frozen=True)
class Finished:
    """A descendant ended. `tail` is the last lines of its output."""

    task: str
    info: Info
    tail: str


@dataclass(frozen=True)
class Event:
    """A descendant emitted events. `dropped` were lost since the last notification."""

    task: str
    lines: list[str]
    dropped: int


@dataclass(frozen=True)
class Notice:
    """The host has something to say about a descendant."""

    task: str
    text: str


@dataclass(frozen=True)
class Fired:
    """A schedule fired, with its prompt or the job that it started, also for `missed` others."""

    task: str
    prompt: str | None
    started: str | None
    missed: int


Notification = Finished | Event | Notice | Fired


def _info(raw: Any) -> Info:
    converted = {
        "status": raw.status.name.lower(),
        "cause": raw.cause and raw.cause.name.lower().replace("_", "-"),
        "denials": [Denial(denial.request, denial.fix) for denial in raw.denials],
    }
    return Info(**vars(raw) | converted)


def _notification(raw: Any) -> Notification | None:
    if raw is None:
        return None
    news = raw.news.value
    if isinstance(raw.news, tasks.News_Finished):
        return Finished(raw.task, _info(news.info), news.tail)
    if isinstance(raw.news, tasks.News_Event):
        return Event(raw.task, news.lines, news.dropped)
    if isinstance(raw.news, tasks.News_Fired):
        return Fired(raw.task, news.prompt, news.started, news.missed)
    return Notice(raw.task, news)
