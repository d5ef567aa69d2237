"""Parts on a Dask cluster. Each partition is the result of a task, so a lost one is simply computed again."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import Any, TypeVar

from robreg.design.store import Store
from robreg.design.threads import CORES, single_threaded_blas
from robreg.errors import FitError, UsageError
from robreg.numerics.summaries import merge
from robreg.progress import watch

T = TypeVar("T")
U = TypeVar("U")

PATIENCE = 5  # seconds to wait for a scheduler, and twice that for its first worker


class ClusterStore(Store[T]):
    def __init__(self, client: Any, partitions: list[Any]) -> None:
        self.client, self.partitions = client, partitions

    @classmethod
    def load(cls, client: Any, loaders: Iterable[Callable[[], Iterable[T]]]) -> "ClusterStore[T]":
        """Each loader runs on a worker, and makes one partition."""
        return cls(client, [client.submit(lambda load=load: list(load()), pure=False) for load in loaders])

    def _each(self, task: Callable[[list[T]], object]) -> list[Any]:
        def run(parts: list[T]) -> object:
            with single_threaded_blas():
                return task(parts)

        return list(self.client.map(run, self.partitions, pure=False))

    def reduce(self, summarise: Callable[[T], U]) -> U:
        results = self._each(lambda parts: reduce(merge, map(summarise, parts)))
        merged: U = reduce(merge, watch((result.result() for result in results), "pass", len(results)))
        return merged

    def derive(self, split: Callable[[T], Iterable[U]]) -> Store[U]:
        return ClusterStore(self.client, self._each(lambda parts: [piece for part in parts for piece in split(part)]))


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """A client of the scheduler at `address`, or of a new cluster on loopback for "local"."""
    try:
        import distributed
    except ImportError:
        raise UsageError("--scheduler needs Dask. Install robreg with its extra: pip install '.[dask]'") from None
    with ExitStack() as stack:
        target: Any = address
        if address == "local":
            target = distributed.LocalCluster(
                n_workers=CORES,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(target)
        try:
            client = stack.enter_context(distributed.Client(target, timeout=PATIENCE, set_as_default=False))
            client.wait_for_workers(1, timeout=2 * PATIENCE)
        except (OSError, ValueError) as error:
            raise UsageError(
                f"No Dask scheduler with workers answers at {address}. Start one with `dask scheduler` and "
                "`dask worker ADDRESS`, or pass --scheduler local."
            ) from error
        if address == "local" and hasattr(os, "setpgrp"):
            client.run(os.setpgrp)  # Ctrl-C is for this process, which then stops its workers in good order
        try:
            yield client
        except (distributed.KilledWorker, distributed.CancelledError, OSError) as error:
            raise FitError(f"The Dask cluster failed: {error}") from error
