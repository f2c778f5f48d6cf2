"""Where a sweep runs: on this machine's cores, or on an executor that it is lent."""

import gc
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import contextmanager
from multiprocessing import resource_tracker
from typing import Any, NamedTuple

from npusim.errors import HostError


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
            with _interrupts_held():
                pool.submit(int)  # so that they start while this process does the first task
            yield Workers(pool.submit, 2 * others, caller_helps=True)  # each has its next task ready
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    pool.shutdown()


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A child inherits the mask, and so prints no traceback for a Ctrl-C that comes during its imports."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # or loky would start it, which clears the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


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
