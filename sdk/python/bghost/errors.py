"""The errors that a plugin raises and that the host's calls fail with."""


class Error(Exception):
    """The work could not be done. Uncaught, it fails the task with its message and no traceback."""


class DeniedError(Error, PermissionError):
    """The rules do not allow it. The host has already recorded this for the user."""


class InvalidError(Error, ValueError):
    """An argument is wrong."""


class NotFoundError(Error, LookupError):
    """The thing named does not exist."""


class LimitError(Error):
    """A limit on size or number was reached."""


class StoppedError(Error):
    """The task is being stopped, so the call will not wait."""

    def __init__(self, message: str = "the task is being stopped") -> None:
        super().__init__(message)
