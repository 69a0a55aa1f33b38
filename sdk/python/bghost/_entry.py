"""The module that componentize-py builds: it exports what `app.py` has marked."""

import importlib
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar, TypeVar

from . import _host, _snapshot, filter, task
from .errors import DeniedError, Error, NotFoundError
from .filter import Events, Filter, SourceEnd

T = TypeVar("T")


class Run:
    """`bghost:plugin/run`."""

    def run(self, args: list[str]) -> Any:
        _snapshot.resume(args)
        this = task.Task(args)
        result = _guard(lambda: _execute(this))
        if isinstance(result, Error):
            raise _host.to_wit(result)
        code, signal = this.exit_status.code, this.exit_status.signal
        return _host.run.Outcome(result or None, 1 if code is None else code, signal)


def _execute(this: task.Task) -> str | None:
    try:
        result: object = task.exported[0](this)
        if not isinstance(result, str | None):
            raise TypeError(f"`run` must return a string or None, not {type(result).__name__}")
        return _host.maybe_text(result)
    except SystemExit as request:
        if not isinstance(request.code, int | None):
            raise Error(request.code) from None
        this.set_exit_code((request.code or 0) % 256)
        return None


class Filtering:
    """`bghost:plugin/filtering`. Each call comes to a new object, so the class has the state."""

    _filter: ClassVar[Filter]

    def start(self, args: list[str]) -> Any:
        def begin() -> Any:
            Filtering._filter = filter.exported[0](args)
            interest = _host.maybe_text(self._filter.interest())
            return _host.filtering.Setup(interest, self._wake_after())

        _snapshot.resume(args)
        setup = _guard(begin)
        if isinstance(setup, Error):
            raise _host.to_wit(setup)
        return setup

    def push(self, lines: str) -> Any:
        def each(events: Events) -> None:
            take = self._filter.line
            # Not `splitlines`, which also splits at a carriage return and at U+2028.
            for line in lines.split("\n")[:-1]:
                take(line.replace("\r", "\n"), events)
                if events.ended:
                    break

        return self._step(each)

    def wake(self) -> Any:
        return self._step(self._filter.wake)

    def finish(self, end: Any) -> Any:
        return self._step(lambda events: self._filter.finish(SourceEnd(**vars(end)), events))

    def _wake_after(self) -> int | None:
        seconds = self._filter.timer()
        return None if seconds is None else _host.whole(seconds, 1000)

    def _step(self, act: Callable[[Events], None]) -> Any:
        events, wit = Events(), _host.filtering

        def call() -> int | None:
            act(events)
            return self._wake_after()

        wake_after = _guard(call)
        if isinstance(wake_after, Error):
            events.ended, events.failure, wake_after = True, str(wake_after), None
        verdict = wit.Verdict_Success() if events.ended else None
        if events.failure is not None:
            verdict = wit.Verdict_Failure(_host.text(str(events.failure)))
        lines = "".join([str(text).replace("\n", "\r") + "\n" for text in events.emitted])
        return wit.Step(_host.text(lines), wake_after, verdict)


def _guard(act: Callable[[], T]) -> T | Error:
    """Runs the plugin's own code. An exception that left an export would be a trap."""
    try:
        return act()
    except Error as error:
        return error
    except PermissionError as error:
        return DeniedError(_about(error))
    except FileNotFoundError as error:
        return NotFoundError(_about(error))
    except BaseException as error:  # noqa: BLE001
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        with suppress(OSError, ValueError):
            traceback.print_exception(type(error), error, frames)
        # Nobody sees a filter's stderr, so the message has the line too.
        own = [
            frame for frame in traceback.extract_tb(frames) if frame.filename.endswith("/app.py")
        ]
        place = f" (app.py:{own[-1].lineno})" if own else ""
        return Error(f"{type(error).__name__}: {error}".removesuffix(": ") + place)
    finally:
        # Python never exits here, so nothing else writes out an unfinished line.
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()


def _about(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}" if error.filename else str(error)


def _load() -> None:
    importlib.import_module("app")
    is_filter = "wit_world.exports.filtering" in sys.modules
    kind, marked = ("filter", filter.exported) if is_filter else ("executor", task.exported)
    if len(marked) != 1:
        raise Error(f'app.py needs one `@export_{kind}`, as pyproject.toml says `kind = "{kind}"`')
    _snapshot.prepare()


_load()
