"""Where the parts of a table live. Everything above sees a `Store`, whatever its size."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any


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
