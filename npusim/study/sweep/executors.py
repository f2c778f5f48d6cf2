"""Where a sweep runs: on this machine's cores, or on a Dask cluster."""

import gc
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import contextmanager
from typing import Any, NamedTuple

from npusim.errors import HostError, UsageError

CONNECT_SECONDS = 10


class Workers(NamedTuple):
    submit: Callable[..., Future[Any]]
    room: float  # how many tasks they may hold at once
    caller_helps: bool


@contextmanager
def borrowed(executor: Executor) -> Iterator[Workers]:
    """An executor that outlives the sweep, and must not be left with its unfinished tasks."""
    unfinished: set[Future[Any]] = set()

    def submit(*args: Any) -> Future[Any]:
        unfinished.add(future := executor.submit(*args))
        future.add_done_callback(unfinished.discard)
        return future

    try:
        with _reporting_deaths():
            yield Workers(submit, math.inf, caller_helps=False)
    finally:
        for future in unfinished.copy():
            future.cancel()


@contextmanager
def local_workers(jobs: int | None, tasks: int) -> Iterator[Workers]:
    """This process and enough others to fill `jobs` cores, or all, as far as there are tasks for them."""
    import loky  # unlike multiprocessing, it works from a notebook or a script with no `__main__` guard

    others = min(jobs or loky.cpu_count(), tasks) - 1
    if others < 1:
        yield Workers(Executor().submit, room=0, caller_helps=True)
        return
    pool = loky.ProcessPoolExecutor(others, initializer=_prepare_worker)
    try:
        with _reporting_deaths():
            pool.submit(int)  # so that they start while this process does the first task
            yield Workers(pool.submit, 2 * others, caller_helps=True)  # each has its next task ready
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    pool.shutdown()


def _prepare_worker() -> None:
    """Finding this function imports npusim, which each worker thus does before there is work to wait for."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the caller acts on it
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    gc.freeze()
    gc.set_threshold(100_000)


def _end_with(caller: int) -> None:
    """The workers of a caller that was killed would otherwise wait for ever."""
    while os.getppid() == caller:
        time.sleep(1)
    os._exit(1)


@contextmanager
def _reporting_deaths() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor:
        raise HostError(
            "a worker died, perhaps for lack of memory; run the sweep again to resume it"
        ) from None


@contextmanager
def dask_executor(scheduler: str) -> Iterator[Executor]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise UsageError("--scheduler needs Dask; install npusim with its `dask` extra") from None
    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise HostError(f"cannot reach the Dask scheduler at {scheduler}: {error}") from None
    with client:
        try:
            yield client.get_executor(pure=False)
        except (KilledWorker, CancelledError, OSError) as error:
            raise HostError(f"the Dask cluster failed ({error}); run the sweep again to resume it") from None
