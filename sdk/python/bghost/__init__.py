"""Write bghost plugins in Python: mark a function or a class in `app.py` as the entry point.

    from bghost import Task, export_executor

    @export_executor
    def run(task: Task) -> str:
        with open(task.arg(0)) as file:
            return str(len(file.read().split()))

Files, variables, clocks and the standard streams are those of the standard library. Times are in
seconds. The top level of each module runs once, when the plugin is built, and only what is imported
by then is in the plugin.

Plain CPython can import this package, so a unit test can call `run(Task(["a.txt"]))`, or hand a
filter its own `Events()`. A call that needs the host raises `Error` there.
"""

from . import http
from .child import (
    Child,
    Denial,
    Event,
    Finished,
    Fired,
    Info,
    Monitor,
    Notice,
    Notification,
    Schedule,
    spawn,
)
from .errors import DeniedError, Error, InvalidError, LimitError, NotFoundError, StoppedError
from .filter import Events, Filter, SourceEnd, export_filter
from .process import Command, ExitStatus, Output, Process
from .task import Message, Task, export_executor
from .wait import Pollable, poll

__all__ = [
    "Child",
    "Command",
    "Denial",
    "DeniedError",
    "Error",
    "Event",
    "Events",
    "ExitStatus",
    "Filter",
    "Finished",
    "Fired",
    "Info",
    "InvalidError",
    "LimitError",
    "Message",
    "Monitor",
    "NotFoundError",
    "Notice",
    "Notification",
    "Output",
    "Pollable",
    "Process",
    "Schedule",
    "SourceEnd",
    "StoppedError",
    "Task",
    "export_executor",
    "export_filter",
    "http",
    "poll",
    "spawn",
]
