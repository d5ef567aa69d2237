"""The failures that a user can act on, each with the command line's exit code."""

import errno
import os
import stat
import sys


class RobregError(Exception):
    """A failure whose message says what is wrong and what to do about it."""

    exit_code = 1


class UsageError(RobregError, ValueError):
    """An option is invalid, or does not apply."""

    exit_code = 2


class MissingColumn(UsageError):
    """A name that the table's header lacks. Whoever opened the table may know where it stands."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.column = name


class DataError(RobregError, ValueError):
    """The data or a model file cannot be used, or an output cannot be written."""

    exit_code = 3


class FitError(RobregError):
    """The fit failed or did not converge."""

    exit_code = 4


def is_closed_pipe(error: Exception) -> bool:
    """Whether the reader of the output has left. Windows reports that as an invalid argument, with no file's name."""
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        return error.filename is None and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    return isinstance(error, BrokenPipeError)
