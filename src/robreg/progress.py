"""Tells a listener, if there is one, how far each sweep over the data has come."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar

listener: ContextVar[Callable[[str, int, int | None], None] | None] = ContextVar("listener", default=None)


def watch[T](items: Iterable[T], activity: str, total: int | None = None) -> Iterator[T]:
    """Passes `items` through, reporting (activity, done, total) after each."""
    report = listener.get()
    for done, item in enumerate(items, 1):
        yield item
        if report:
            report(activity, done, total)
