"""Parts on a Dask cluster. Each partition is the result of a task, so a lost one is simply computed again."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import reduce
from importlib import import_module
from typing import Any

from robreg.errors import FitError, RobregError, UsageError
from robreg.numerics.summaries import merge
from robreg.progress import watch
from robreg.stores import Store
from robreg.stores.machine import processes, single_threaded_blas

PATIENCE = 5  # seconds to wait for a scheduler, and twice that for a worker
SILENCE = 30  # seconds after which a scheduler that gives no answer counts as lost
LOGGERS = ("distributed", "tornado", "asyncio")


class ClusterStore[T](Store[T]):
    def __init__(self, client: Any, partitions: list[Any]) -> None:
        self.client = client
        self.partitions = partitions

    @classmethod
    def load(cls, client: Any, loaders: Iterable[Callable[[], Iterable[T]]]) -> ClusterStore[T]:
        """Each loader runs on a worker, and makes one partition."""
        return cls(client, [client.submit(lambda load=load: list(load()), pure=False) for load in loaders])

    def _each(self, task: Callable[[list[T]], object]) -> list[Any]:
        def run(parts: list[T]) -> object:
            with single_threaded_blas():
                return task(parts)

        return list(self.client.map(run, self.partitions, pure=False))

    def reduce[U](self, summarise: Callable[[T], U]) -> U:
        results = self._each(lambda parts: reduce(merge, map(summarise, parts)))
        merged: U = reduce(merge, watch(map(self._awaited, results), "pass", len(results)))
        return merged

    def _awaited(self, future: Any) -> Any:
        """Dask itself would wait for ever for a worker to come back."""
        last_seen = time.monotonic()
        while True:
            with suppress(TimeoutError):
                return future.result(timeout=PATIENCE / 5)
            if future.done():
                return future.result()
            if _answer(self.client, self.client.nthreads):
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > 2 * PATIENCE:
                raise FitError("The Dask cluster has no workers left. Their logs say why; it may be lack of memory.")

    def derive[U](self, split: Callable[[T], Iterable[U]]) -> Store[U]:
        return ClusterStore(self.client, self._each(lambda parts: [piece for part in parts for piece in split(part)]))


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """A client of the scheduler at `address`, or of a new cluster on loopback for "local"."""
    try:
        import distributed
    except ImportError:
        raise UsageError("--scheduler needs Dask. Install robreg with its extra: pip install '.[dask]'") from None
    with ExitStack() as stack:
        stack.enter_context(_quiet_logs())
        target: Any = address
        if address == "local":
            target = distributed.LocalCluster(
                n_workers=processes(),
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(target)
        try:
            client = distributed.Client(target, timeout=PATIENCE, set_as_default=False)
            stack.callback(_close, client)
            client.wait_for_workers(1, timeout=2 * PATIENCE)
        except (OSError, ValueError) as error:
            raise UsageError(
                f"No Dask scheduler with workers answers at {address}. Start one with `dask scheduler` and "
                "`dask worker ADDRESS`, or pass --scheduler local."
            ) from error
        if address == "local" and hasattr(os, "setpgrp"):
            client.run(os.setpgrp)  # Ctrl-C is for this process, which then stops its workers in good order
        try:
            if address != "local":
                _check_installed(client)
            yield client
        except distributed.KilledWorker as error:
            raise FitError("Dask workers keep dying. Their logs say why; it may be lack of memory.") from error
        except RobregError:
            raise
        except Exception as error:
            if not _is_connected(client):
                raise FitError(f"Lost the Dask scheduler at {address}. Start it again, then try again.") from error
            if isinstance(error, CancelledError | OSError):
                raise FitError(f"The Dask cluster failed: {str(error) or 'it does not answer'}.") from error
            raise


def _answer(client: Any, question: Callable[[], Any]) -> Any:
    """What a method of the client returns, or a TimeoutError. On the client's own loop, its methods are coroutines."""

    async def ask() -> Any:
        return await question()

    return client.sync(ask, callback_timeout=SILENCE)


def _is_connected(client: Any) -> bool:
    with suppress(Exception):  # a closed connection shows as any of several errors
        return bool(client.status == "running" and client.sync(client.scheduler.identity, callback_timeout=PATIENCE))
    return False


def _check_installed(client: Any) -> None:
    """A worker that cannot import a task never reports on it."""

    def installed() -> str:  # nested, so that it travels as code and not as a name in robreg
        try:
            import_module("robreg.stores.loading")  # and with it the libraries
            return f"has robreg {import_module('robreg').__version__}"
        except Exception as error:
            return f"cannot import robreg ({error})"

    found = {f"worker {name}": state for name, state in _answer(client, lambda: client.run(installed)).items()}
    found["scheduler"] = _answer(client, lambda: client.run_on_scheduler(installed))
    for name, state in found.items():
        if state != installed():
            raise FitError(f"The Dask {name} {state}. Install this version of robreg on every machine of the cluster.")


def _close(client: Any) -> None:
    with suppress(OSError):  # the scheduler may be gone
        client.close(timeout=PATIENCE)


@contextmanager
def _quiet_logs() -> Iterator[None]:
    """Dask's threads log a traceback for each failure that reaches us as an exception too."""
    names = [name for name in list(logging.root.manager.loggerDict) if name.partition(".")[0] in LOGGERS]
    with ExitStack() as stack:
        for logger in map(logging.getLogger, names):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        yield
