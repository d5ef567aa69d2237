"""One pool of threads over blocks, each with a single-threaded BLAS."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from robreg.stores.machine import cores

CORES = cores()
_controller = cache(ThreadpoolController)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked process inherits no threads, so each has a pool of its own."""
    return ThreadPoolExecutor(CORES, thread_name_prefix=f"robreg-{process}")


def single_threaded_blas() -> AbstractContextManager[Any]:
    """BLAS threads that compete with the pool's can be a hundred times slower, and change the last digits."""
    limit: AbstractContextManager[Any] = _controller().limit(limits=1, user_api="blas")
    return limit


def ordered_map[T, U](function: Callable[[T], U], items: Iterable[T], ahead: int = 2 * CORES) -> Iterator[U]:
    """`map` on the pool, with at most `ahead` items under way."""
    pending: deque[Future[U]] = deque()
    try:
        for item in items:
            pending.append(_pool(os.getpid()).submit(function, item))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
