"""The command line: a thin layer on the Python API. It imports that only once a command runs."""

import gc
import os
import sys

from robreg.cli.process import INTERRUPTED, prepare_interrupts, prepare_streams
from robreg.errors import DataError, FitError, RobregError, is_closed_pipe


def main() -> None:
    """The one place where failures become messages and exit codes."""
    prepare_interrupts()
    prepare_streams()
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads would only spin: see stores/threads.py
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # its own holds on to 50 MB
    debug = "--debug" in sys.argv
    sys.argv[1:] = [argument for argument in sys.argv[1:] if argument != "--debug"]
    try:
        try:
            from robreg.cli.app import app

            app(prog_name="robreg")  # on Windows, typer expands *.csv only if it reads sys.argv itself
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
    from robreg.cli.output import say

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
