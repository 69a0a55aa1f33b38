"""Waiting for several things at once."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from . import _host


@dataclass(frozen=True, eq=False)
class Pollable:
    """Something for `poll` to wait for, such as `task.on_message()`. It can be used again."""

    # The subscription lasts only for one wait, so it cannot outlive what it watches.
    _subscribe: Callable[[], Any]


def poll(*pollables: Pollable, timeout: float | None = None) -> list[Pollable]:
    """Waits until one is ready, and returns all that are. After `timeout` it returns none."""
    if not pollables and timeout is None:
        raise ValueError("there is nothing to wait for")
    with ExitStack() as stack:
        handles = [stack.enter_context(pollable._subscribe()) for pollable in pollables]
        if timeout is not None:
            timer = _host.clock.subscribe_duration(_host.whole(timeout, 10**9))
            handles.append(stack.enter_context(timer))
        ready = _host.poll.poll(handles)
    return [pollable for index, pollable in enumerate(pollables) if index in ready]
