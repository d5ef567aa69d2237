"""The cores and the memory that this process may use. In a container, its control groups say, and psutil does not."""

import gc
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from threadpoolctl import ThreadpoolController
lazy import psutil

MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")
MEMORY_FILES = {  # each limit and the use that it bounds, in versions 2 and 1
    "memory.max": "memory.current",
    "memory.high": "memory.current",
    "memory.limit_in_bytes": "memory.usage_in_bytes",
}
PROCESS_BYTES = 300e6  # what a worker process needs for its libraries and a block


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _groups("cpu"):
        words = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdecimal():  # no quota is "max" or -1
            quota, period = map(int, words)
            allowed = min(allowed, math.ceil(quota / period))
    return allowed


def processes() -> int:
    """How many worker processes there are cores and memory for."""
    return max(1, min(cores(), int(free_memory() / PROCESS_BYTES)))


def free_memory() -> float:
    return min(float(psutil.virtual_memory().available), container_memory())


def container_memory() -> float:
    """The bytes left under the tightest limit; infinite if there is none."""
    room = math.inf
    for group in _groups("memory"):
        for limit_file, use_file in MEMORY_FILES.items():
            limit = "".join(_words(group / limit_file))
            if limit.isdecimal():
                used = sum(map(int, _words(group / use_file))) - _file_cache(group)
                room = min(room, int(limit) - max(used, 0))
    return max(room, 0)


def _file_cache(group: Path) -> int:
    """It counts as used, but gives way on demand. Version 1 includes subgroups only under total_."""
    words = _words(group / "memory.stat")
    sizes = dict(zip(words[::2], words[1::2], strict=True))
    return sum(int(sizes.get(f"total_{name}", sizes.get(name, 0))) for name in ("active_file", "inactive_file"))


def _groups(controller: str) -> Iterator[Path]:
    """This process's group and those above it, whose limits hold too. A container may see only the topmost."""
    for line in _text(MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = CGROUPS / controller if controllers else CGROUPS
            group = Path(name.lstrip("/"))
            yield from (root / ancestor for ancestor in (group, *group.parents))


def _words(path: Path) -> list[str]:
    return _text(path).split()


def _text(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""


# One pool of threads over blocks, each with a single-threaded BLAS.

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


@contextmanager
def garbage_uncollected() -> Iterator[None]:
    """For work that makes very many objects and no cycles, which Python's collector would search again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
