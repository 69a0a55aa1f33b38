"""Native commands."""

import io
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any, Literal, Self

from . import _host
from ._streams import Reader, Writer
from .wait import Pollable, poll

# Where a standard stream leads: to the task's own, to the plugin, or nowhere.
Stdio = Literal["inherit", "piped", "null"]


@dataclass(frozen=True)
class ExitStatus:
    """How a command ended: with a code, or by a signal."""

    code: int | None = None
    signal: int | None = None

    @property
    def success(self) -> bool:
        """Whether it exited with 0."""
        return self.code == 0


@dataclass(frozen=True)
class Output:
    """All that a command wrote, and how it ended."""

    status: ExitStatus
    stdout: bytes
    stderr: bytes

    @property
    def text(self) -> str:
        """Its standard output, as UTF-8."""
        return self.stdout.decode(errors="replace")


class Command:
    """A command to run in the sandbox. The manifest must declare `Bash`."""

    def __init__(self, words: Iterable[str | PathLike[str]]) -> None:
        """A program and its arguments. Each stays one word, whatever it holds."""
        if isinstance(words, str):
            raise TypeError("`Command` takes a list of words; `Command.script` takes bash")
        # Unlike `shlex.join`, this also quotes what bash would take as `A=b` or `time`.
        self._script = " ".join("'" + fspath(word).replace("'", r"'\''") + "'" for word in words)

    @classmethod
    def script(cls, script: str) -> Self:
        """A bash script. Use `Command(words)` for words that come from elsewhere."""
        command = cls([])
        command._script = script
        return command

    def spawn(
        self,
        *,
        stdin: Stdio = "inherit",
        stdout: Stdio = "inherit",
        stderr: Stdio = "inherit",
        terminal: bool = False,
    ) -> "Process":
        """Starts it. With a pseudo-terminal, its stderr goes where its stdout does."""
        return Process(self._start(stdin, stdout, stderr, terminal))

    def status(self) -> ExitStatus:
        """Runs it to its end, on the task's own streams."""
        with self.spawn() as process:
            return process.wait()

    def output(self, input: bytes | str = b"") -> Output:
        """Runs it to its end with this input, and collects what it writes."""
        rest = memoryview(input.encode() if isinstance(input, str) else input)
        with ExitStack() as stack:
            raw = stack.enter_context(self._start("piped" if rest else "null", "piped", "piped"))
            pipes = [stack.enter_context(Reader(pipe, [])) for pipe in (raw.stdout(), raw.stderr())]
            feed = stack.enter_context(Writer(raw.stdin(), [])) if rest else None
            collected = {pipe: bytearray() for pipe in pipes}
            # All at once, or a command that fills one pipe would never get to the others.
            while pipes or feed:
                poll(*(stream.ready for stream in (*pipes, feed) if stream))
                for pipe in pipes.copy():
                    if (data := pipe.take()) is None:
                        pipes.remove(pipe)
                    else:
                        collected[pipe] += data
                if feed:
                    with suppress(BrokenPipeError):
                        if (rest := rest[feed.give(rest) :]) or not feed.flushed():
                            continue
                    feed.close()
                    feed = None
            stdout, stderr = map(bytes, collected.values())
            return Output(_wait(raw), stdout, stderr)

    def _start(self, stdin: Stdio, stdout: Stdio, stderr: Stdio, terminal: bool = False) -> Any:
        command = _host.process.Command(_host.text(self._script))
        command.set_stdin(_host.process.Stdio[stdin.upper()])
        command.set_stdout(_host.process.Stdio[stdout.upper()])
        command.set_stderr(_host.process.Stdio[stderr.upper()])
        if terminal:
            command.use_terminal()
        return _host.call(_host.process.spawn, command)


class Process:
    """A command that has started. It is killed at the end of a `with`, or when it is collected.

    `stdin`, `stdout` and `stderr` are binary files for the streams that are piped, else None.
    Closing `stdin` ends the input.
    """

    def __init__(self, raw: Any) -> None:
        self._raw = raw
        stdin, stdout, stderr = raw.stdin(), raw.stdout(), raw.stderr()
        self.stdin: io.RawIOBase | None = Writer(stdin, [raw]) if stdin else None
        self.stdout = io.BufferedReader(Reader(stdout, [raw])) if stdout else None
        self.stderr = io.BufferedReader(Reader(stderr, [raw])) if stderr else None

    def wait(self) -> ExitStatus:
        """Waits until it has ended and none of its processes is left."""
        return _wait(self._raw)

    def on_exit(self) -> Pollable:
        """For `poll`: ready once it has ended."""
        return Pollable(lambda: self._raw.subscribe())

    def terminate(self) -> None:
        """Sends each of its processes SIGTERM."""
        self._raw.terminate()

    def kill(self) -> None:
        """Kills each of its processes."""
        self._raw.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for stream in (self.stdin, self.stdout, self.stderr):
            if stream:
                stream.close()
        _host.drop(self._raw)
        # A later use is then an exception, where the dropped resource would trap.
        del self._raw


def _wait(raw: Any) -> ExitStatus:
    status = _host.call(raw.wait)
    is_code = isinstance(status, _host.process.ExitStatus_Code)
    return ExitStatus(code=status.value) if is_code else ExitStatus(signal=status.value)
