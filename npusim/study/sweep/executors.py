"""Where a sweep runs: on this machine's cores, or on a Dask cluster."""

import gc
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from npusim.errors import HostError, UsageError

CONNECT_SECONDS = 10

Submit = Callable[..., Future[Any]]


@contextmanager
def borrowed(executor: Executor) -> Iterator[Submit]:
    """An executor that outlives the sweep, and must not be left with its unfinished tasks."""
    unfinished: set[Future[Any]] = set()

    def submit(*args: Any, **kwargs: Any) -> Future[Any]:
        unfinished.add(future := executor.submit(*args, **kwargs))
        future.add_done_callback(unfinished.discard)
        return future

    try:
        yield submit
    finally:
        for future in unfinished.copy():
            future.cancel()


@contextmanager
def local_workers(jobs: int | None, most: int) -> Iterator[Submit]:
    """`jobs` workers, or one for each core, but no more than `most`."""
    import loky  # unlike multiprocessing, it works from a notebook or a script with no `__main__` guard

    workers = min(jobs or loky.cpu_count(), most)
    if workers <= 1:
        with ThreadPoolExecutor(1) as thread, borrowed(thread) as submit:
            yield submit
        return
    pool = loky.ProcessPoolExecutor(workers, initializer=_prepare_worker)
    try:
        yield pool.submit
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    pool.shutdown()


def _prepare_worker() -> None:
    """Finding this function imports npusim, which each worker thus does before there is work to wait for."""
    signal.signal(
        signal.SIGINT, signal.SIG_IGN
    )  # Ctrl-C reaches the whole group, and is the caller's to act on
    gc.freeze()
    gc.set_threshold(100_000)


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
