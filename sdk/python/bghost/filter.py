"""Filters: plugins that turn a monitor's lines into events."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .errors import InvalidError


@dataclass(frozen=True)
class SourceEnd:
    """How the source ended. Both are None if it failed in another way, or did not end by itself."""

    exit_code: int | None = None
    signal: int | None = None


@dataclass
class Events:
    """What a `Filter` passes on. A unit test makes its own, and reads its fields."""

    emitted: list[str] = field(default_factory=list)
    ended: bool = False
    failure: str | None = None

    def emit(self, text: str) -> None:
        """Passes on one event, which may have several lines."""
        self.emitted.append(text)

    def succeed(self) -> None:
        """Ends the monitor with success."""
        self.ended = True

    def fail(self, reason: str) -> None:
        """Ends the monitor with failure."""
        if not self.ended:
            self.ended, self.failure = True, reason


class Filter:
    """A plugin that turns a monitor's lines into events. It has no rights at all."""

    def __init__(self, args: list[str]) -> None:
        """Makes the filter. An exception refuses the monitor before it starts."""
        if args:
            raise InvalidError(f"it takes no arguments, and was given `{args[0]}`")

    def line(self, line: str, events: Events) -> None:
        """Takes one line, without its ending. An earlier filter may have joined several into it."""
        events.emit(line)

    def interest(self) -> str | None:
        """A regular expression, in Rust's syntax. The host drops the lines that do not match."""
        return None

    def timer(self) -> float | None:
        """The seconds from now until `wake`. It is asked again after each call."""
        return None

    def wake(self, events: Events) -> None:
        """The timer has run out."""

    def finish(self, end: SourceEnd, events: Events) -> None:
        """No more lines will come."""


F = TypeVar("F", bound=type[Filter] | Callable[[str], object])

exported: list[type[Filter]] = []


def export_filter(entry: F) -> F:
    """Makes a `Filter` the plugin's entry point, or a function that says whether to pass a line."""
    keep: Any = entry

    class LineFilter(Filter):
        def line(self, line: str, events: Events) -> None:
            if keep(line):
                events.emit(line)

    exported.append(keep if isinstance(entry, type) else LineFilter)
    return entry
