"""Where the parts of a table live. Everything above sees a `Store`, whatever its size."""

import pickle
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import IO, Any

import numpy as np

from robreg.errors import DataError
from robreg.numerics.summaries import merge
from robreg.progress import watch
from robreg.stores.machine import CORES, ordered_map


class Store[T](ABC):
    """An ordered, non-empty sequence of parts."""

    @abstractmethod
    def reduce[U](self, summarise: Callable[[T], U]) -> U:
        """Summarises every part, and merges the summaries in the parts' order."""

    @abstractmethod
    def derive[U](self, split: Callable[[T], Iterable[U]]) -> Store[U]:
        """A store of the same kind, holding the parts that each of these gives."""

    def view[U](self, change: Callable[[T], U]) -> Store[U]:
        """The parts as `change` makes them, computed on each pass and never kept."""
        return _View(self, change)


@dataclass(frozen=True)
class _View[T](Store[T]):
    source: Store[Any]
    change: Callable[[Any], T]

    def reduce[U](self, summarise: Callable[[T], U]) -> U:
        change = self.change  # a function that may travel to a worker must not refer to the store
        return self.source.reduce(lambda part: summarise(change(part)))

    def derive[U](self, split: Callable[[T], Iterable[U]]) -> Store[U]:
        change = self.change
        return self.source.derive(lambda part: split(change(part)))


# Parts on this machine: in memory up to a budget, and beyond it in a temporary file.

BYTES_PER_LOADED_PART = 2**25  # of the budget, for each further part that is read back at the same time


@dataclass(frozen=True)
class _Spilled:
    """Where a part lies in the file: its pickle, then the raw bytes of each of its columns."""

    start: int
    sizes: list[int]


class _SpillBuffer:
    """Holds parts until they fill `budget` bytes, and writes the others to a file."""

    def __init__(self, budget: float) -> None:
        self.free_bytes = budget
        self.lock = threading.Lock()

    @cached_property
    def file(self) -> IO[bytes]:
        """It has no name, so it goes with the process however that ends."""
        file = tempfile.TemporaryFile(prefix="robreg-")  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def put(self, part: Any) -> Any:
        if self.free_bytes == np.inf:
            return part
        with self.lock:
            self.free_bytes -= part.nbytes
            if self.free_bytes >= 0:
                return part
        buffers: list[pickle.PickleBuffer] = []
        pieces = [memoryview(pickle.dumps(part, protocol=5, buffer_callback=buffers.append))]
        pieces += [buffer.raw() for buffer in buffers]
        with self.lock:
            try:
                start = self.file.seek(0, 2)
                self.file.writelines(pieces)
                self.file.flush()
            except OSError as error:
                raise DataError(
                    f"Cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}. "
                    "Set TMPDIR to a folder with more room, or raise --memory-limit."
                ) from error
        return _Spilled(start, [len(piece) for piece in pieces])

    def get(self, part: Any) -> Any:
        if not isinstance(part, _Spilled):
            return part
        pieces = [np.empty(size, np.uint8).data for size in part.sizes]
        with self.lock:
            self.file.seek(part.start)
            for piece in pieces:
                self.file.readinto(piece)  # type: ignore[attr-defined]
        return pickle.loads(pieces[0], buffers=pieces[1:])


class LocalStore[T](Store[T]):
    """Each part must have `nbytes`. At most `budget` bytes of them stay in memory."""

    def __init__(self, parts: Iterable[T], budget: float = np.inf) -> None:
        self.budget = budget
        self._buffer = _SpillBuffer(budget)
        self._parts = [self._buffer.put(part) for part in parts]

    def _map[U](self, function: Callable[[T], U]) -> Iterator[U]:
        get = self._buffer.get
        if len(self._parts) == 1:
            return iter([function(get(self._parts[0]))])
        if self._buffer.free_bytes >= 0:
            ahead = 2 * CORES
        else:
            ahead = min(CORES, 2 + int(self.budget // BYTES_PER_LOADED_PART)) + 1
        return watch(ordered_map(lambda part: function(get(part)), self._parts, ahead), "pass", len(self._parts))

    def reduce[U](self, summarise: Callable[[T], U]) -> U:
        return reduce(merge, self._map(summarise))

    def derive[U](self, split: Callable[[T], Iterable[U]]) -> Store[U]:
        derived: LocalStore[U] = LocalStore([], self.budget)
        for parts in self._map(lambda part: [derived._buffer.put(piece) for piece in split(part)]):
            derived._parts += parts
        return derived
