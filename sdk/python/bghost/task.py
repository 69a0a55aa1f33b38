"""The task that an executor runs as."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from . import _host
from ._host import call, whole
from .child import Notification, _notification
from .errors import InvalidError, StoppedError
from .process import ExitStatus
from .wait import Pollable, poll

Executor = Callable[["Task"], str | None]
E = TypeVar("E", bound=Executor)

exported: list[Executor] = []


def export_executor(run: E) -> E:
    """Makes a function the plugin's entry point. It takes the `Task`, and returns the result."""
    exported.append(run)
    return run


@dataclass(frozen=True)
class Message:
    """A message from another task, or from the user if it has no `sender`."""

    sender: str | None
    text: str


class Task:
    """The task that the plugin runs as. The host makes one for each run; a test makes its own."""

    def __init__(self, args: Iterable[str] = ()) -> None:
        self.args = list(args)
        """The arguments, without the plugin's name."""
        self.exit_status = ExitStatus(code=0)
        """How the task will end, as things stand."""

    def arg(self, index: int) -> str:
        """One argument, counted from 0, or an `InvalidError` that says it is missing."""
        if index >= len(self.args):
            raise InvalidError(f"argument {index + 1} is missing")
        return self.args[index]

    def set_exit_code(self, code: int) -> None:
        """Sets the exit code that goes with the result. It is 0 unless set."""
        self.end_as(ExitStatus(code=code))

    def end_as(self, status: ExitStatus) -> None:
        """Ends the task as a command ended: with its code, or by its signal."""
        number = status.code if status.signal is None else status.signal
        if not isinstance(number, int) or not 0 <= number <= 255:
            raise ValueError(f"an exit code or a signal is from 0 to 255, not {number!r}")
        self.exit_status = status

    @property
    def id(self) -> str:
        """The task's ID."""
        return str(_host.task.id())

    @property
    def parent(self) -> str | None:
        """The ID of the task that started this one."""
        return _host.maybe_text(_host.task.parent())

    def emit(self, text: str) -> None:
        """Tells the task's owner that something happened, without ending."""
        _host.task.emit(_host.text(text))

    def progress(self, done: int, total: int | None = None, text: str = "") -> None:
        """Shows how far the work has come."""
        _host.task.progress(whole(done), None if total is None else whole(total), _host.text(text))

    def set_partial_result(self, text: str) -> None:
        """Sets the result that the task keeps if it is stopped or fails."""
        call(_host.task.set_partial_result, _host.text(text))

    def set_usage(self, name: str, amount: int) -> None:
        """Sets a counter under `usage` in the task's record."""
        call(_host.task.set_usage, _host.text(name), whole(amount))

    def save_checkpoint(self, entry: str) -> None:
        """Adds an entry to what a respawn of this task will find in `checkpoints`."""
        call(_host.task.save_checkpoint, _host.text(entry))

    def checkpoints(self) -> list[str]:
        """What the earlier runs of this task saved, the oldest first."""
        return list(call(_host.task.checkpoints))

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Within `with task.turn():`, no other task of this plugin is within one."""
        with call(_host.task.Turn.take):
            yield

    def receive(self) -> Message:
        """Waits for a message."""
        return Message(**vars(call(_host.task.receive)))

    def try_receive(self) -> Message | None:
        """The oldest message, if there is one."""
        message = _host.task.try_receive()
        return Message(**vars(message)) if message else None

    def send(self, to: str, text: str) -> None:
        """Sends a message to the parent, a sibling or a descendant."""
        call(_host.tasks.send, _host.text(to), _host.text(text))

    def notifications(self) -> Iterator[Notification]:
        """Waits for news from descendants, until none is left to send any."""
        while notification := _notification(call(_host.tasks.next_notification)):
            yield notification

    def try_next_notification(self) -> Notification | None:
        """The oldest notification, if there is one."""
        return _notification(_host.tasks.try_next_notification())

    def stop_requested(self) -> bool:
        """Whether the task has been asked to stop.

        Once a plugin has looked, it gets two seconds to return after a stop, instead of being ended
        at once.
        """
        return bool(_host.task.stop_requested())

    def sleep(self, seconds: float) -> None:
        """Sleeps, but wakes with a `StoppedError` if the task is asked to stop."""
        if poll(self.on_stop(), timeout=seconds):
            raise StoppedError

    def on_stop(self) -> Pollable:
        """For `poll`: ready once the task has been asked to stop."""
        return Pollable(_host.task.subscribe_stop)

    def on_message(self) -> Pollable:
        """For `poll`: ready while the mailbox holds a message."""
        return Pollable(_host.task.subscribe_mailbox)

    def on_notification(self) -> Pollable:
        """For `poll`: ready while a notification is queued."""
        return Pollable(_host.tasks.subscribe_notifications)
