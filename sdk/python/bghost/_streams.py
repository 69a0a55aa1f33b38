"""WASI's streams as Python's files."""

import io
import weakref
from collections.abc import Sequence
from typing import Any

from . import _host
from .errors import Error
from .wait import Pollable, poll

_CHUNK = 64 << 10


class _Stream(io.RawIOBase):
    def __init__(self, stream: Any, owners: Sequence[object], timeout: float | None = None) -> None:
        """`owners` are the resources that must outlive the stream."""
        self._raw, self._timeout = stream, timeout
        self.ready = Pollable(stream.subscribe)
        # Held from here, they are never part of a cycle, which is collected in any order.
        self._release = weakref.finalize(self, lambda _: _host.drop(stream), owners)

    @property
    def _stream(self) -> Any:
        if not self._release.alive:
            raise ValueError("I/O operation on closed file")
        return self._raw

    def _wait(self) -> None:
        if not poll(self.ready, timeout=self._timeout):
            raise Error(f"the connection was silent for {self._timeout:g} s")

    def close(self) -> None:
        super().close()
        self._release()


class Reader(_Stream):
    """An input stream."""

    def readable(self) -> bool:
        return True

    def take(self, most: int = _CHUNK) -> bytes | None:
        """What has arrived, without waiting, or None at the end."""
        try:
            return bytes(self._stream.read(most))
        except _host.Err as failure:
            if isinstance(failure.value, _host.streams.StreamError_Closed):
                return None
            raise Error(f"cannot read: {failure.value.value.to_debug_string()}") from None

    def readinto(self, buffer: Any) -> int:
        while (data := self.take(len(buffer))) == b"" and len(buffer):
            self._wait()
        data = data or b""
        buffer[: len(data)] = data
        return len(data)


class Writer(_Stream):
    """An output stream."""

    def writable(self) -> bool:
        return True

    def _room(self) -> int:
        try:
            return int(self._stream.check_write())
        except _host.Err:
            raise BrokenPipeError("the other end has closed") from None

    def give(self, data: memoryview) -> int:
        """Writes what fits, without waiting, and returns how much that was."""
        part = bytes(data[: min(self._room(), _CHUNK)])
        if part:
            try:
                self._stream.write(part)
                self._stream.flush()
            except _host.Err:
                raise BrokenPipeError("the other end has closed") from None
        return len(part)

    def flushed(self) -> bool:
        """Whether all that was given has left. Closing the stream before then could lose it."""
        return self._room() > 0

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        while (rest := rest[self.give(rest) :]) or not self.flushed():
            self._wait()
        return size
