"""The standard streams and Ctrl-C. This is set up before anything slow is imported."""

import io
import os
import signal
import sys
from types import FrameType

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
