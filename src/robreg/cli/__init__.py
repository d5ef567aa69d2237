"""The command line: a thin layer on the Python API. It imports that only once a command runs."""

import gc
import io
import os
import signal
import sys
from types import FrameType

from robreg.errors import DataError, FitError, RobregError, is_closed_pipe
lazy from robreg.cli.app import app as commands
lazy from robreg.cli.output import say


def main() -> None:
    """The one place where failures become messages and exit codes."""
    prepare_interrupts()
    prepare_streams()
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads would only spin: see stores/machine.py
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # its own holds on to 50 MB
    debug = "--debug" in sys.argv
    sys.argv[1:] = [argument for argument in sys.argv[1:] if argument != "--debug"]
    try:
        try:
            commands(prog_name="robreg")  # on Windows, typer expands *.csv only if it reads sys.argv itself
        finally:
            sys.stdout.flush()
            gc.freeze()  # nor is there a point in collecting on the way out
    except KeyboardInterrupt:
        _leave(INTERRUPTED)
    except SystemExit as stop:
        # typer turns an interrupt into 130, and a closed pipe into 1. A thread may still be waiting for input.
        if stop.code in (1, INTERRUPTED):
            _leave(0 if stop.code == 1 else INTERRUPTED)
        raise
    except Exception as error:
        if is_closed_pipe(error):
            _leave(0)
        if debug:
            raise
        _leave(_reported(error))


def _reported(error: Exception) -> int:
    failure = _explained(error)
    say("error", str(failure))
    return failure.exit_code


def _explained(error: Exception) -> RobregError:
    if isinstance(error, RobregError):
        return error
    if isinstance(error, OSError):
        return DataError(f"Cannot write the output: {error.strerror or error}.")
    if isinstance(error, MemoryError):
        return FitError("Out of memory. Pass a lower --memory-limit.")
    return FitError(f"Unexpected {type(error).__name__}: {error}. Please report it, with the output of --debug.")


def _leave(code: int) -> None:
    """At once: what is left in the buffer of a closed pipe, or in a reading thread, would only raise again."""
    sys.stderr.flush()
    os._exit(code)


# The standard streams and Ctrl-C. This is set up before anything slow is imported.

INTERRUPTED = 130


class _Remarks(io.FileIO):
    """Standard error. That nobody reads it must neither stop the work nor change the exit code."""

    def write(self, data: bytes) -> int:  # type: ignore[override]
        try:
            return super().write(data)
        except OSError:
            return len(data)


def prepare_streams() -> None:
    """A closed stream gets the null device, or the next file to be opened would take its number.

    For stdout that is read-only, so that a result with nowhere to go is an error.
    """
    if sys.stdin is None:
        sys.stdin = os.fdopen(os.open(os.devnull, os.O_RDONLY))
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w", closefd=False)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if not sys.stderr.isatty():
        remarks = _Remarks(sys.stderr.fileno(), "w", closefd=False)
        sys.stderr = io.TextIOWrapper(remarks, sys.stderr.encoding, "backslashreplace", write_through=True)


def prepare_interrupts() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job goes on ignoring them
        signal.signal(signal.SIGINT, _interrupt)


def _interrupt(_: int, frame: FrameType | None) -> None:
    """A library that is being imported may swallow a KeyboardInterrupt, or turn it into an ImportError or a panic."""
    while frame:
        if frame.f_globals.get("__name__") == "importlib._bootstrap":
            os._exit(INTERRUPTED)
        frame = frame.f_back
    raise KeyboardInterrupt
