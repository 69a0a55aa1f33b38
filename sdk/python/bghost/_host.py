"""The bindings, which componentize-py generates at each build, and their errors."""

import importlib
import sys
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from .errors import DeniedError, Error, InvalidError, LimitError, NotFoundError, StoppedError

T = TypeVar("T")


class _Absent:
    """Stands for an interface that is not there, so that only a use of it fails."""

    def __getattr__(self, name: str) -> NoReturn:
        raise Error(f"`{name}` works only in an executor that bghost runs")


def _load(name: str) -> Any:
    try:
        return importlib.import_module(f"wit_world.{name}")
    except ModuleNotFoundError:
        return _Absent()


clock = _load("imports.monotonic_clock")
filtering = _load("exports.filtering")
handler = _load("imports.outgoing_handler")
http = _load("imports.wasi_http_types")
poll = _load("imports.poll")
process = _load("imports.process")
run = _load("exports.run")
streams = _load("imports.streams")
task = _load("imports.task")
tasks = _load("imports.tasks")
# A name is qualified only where it clashes, as this one does with `wasi:http/types`.
types = _load("imports.types" if isinstance(http, _Absent) else "imports.bghost_plugin_types")

# What a binding raises for the error side of a `result`.
Err: Any = getattr(sys.modules.get("componentize_py_types"), "Err", ())

_KINDS: dict[str, type[Error]] = {
    "Error_Denied": DeniedError,
    "Error_Invalid": InvalidError,
    "Error_NotFound": NotFoundError,
    "Error_Limit": LimitError,
    "Error_Failed": Error,
}


def call(function: Callable[..., T], *args: object) -> T:
    """Calls a binding, and raises its `error` as an `Error`."""
    try:
        return function(*args)
    except Err as failure:
        error = failure.value
    if isinstance(error, types.Error_Stopped):
        raise StoppedError
    raise _KINDS[type(error).__name__](error.value)


def to_wit(error: Error) -> Exception:
    """What an export raises to return `error`."""
    if isinstance(error, StoppedError):
        case = types.Error_Stopped()
    else:
        name = next(name for name, kind in _KINDS.items() if isinstance(error, kind))
        case = getattr(types, name)(text(str(error)))
    failure: Exception = Err(case)
    return failure


def drop(resource: Any) -> None:
    """Drops a resource now. The host needs one to go before the one that it came from."""
    resource.__exit__(None, None, None)


def text(value: str) -> str:
    """Checks a string for the host: the bindings trap on another type, or on a lone surrogate."""
    if not isinstance(value, str):
        raise TypeError(f"expected a string, not {type(value).__name__}")
    return value if value.isascii() else value.encode(errors="replace").decode()


def maybe_text(value: str | None) -> str | None:
    """As `text`, for an `option`."""
    return None if value is None else text(value)


def whole(value: float, scale: int = 1) -> int:
    """`value * scale` as a `u64`, rounded up. The bindings trap on what does not fit."""
    scaled = min(max(value * scale, 0), 2**64 - 1)
    return int(-(-scaled // 1))
