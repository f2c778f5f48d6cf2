"""Where a sweep runs: on this machine's cores, on an executor that it is lent, or on a Dask cluster."""

import gc
import math
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import contextmanager, suppress
from functools import partial
from importlib import metadata
from multiprocessing import active_children, resource_tracker
from typing import Any, NamedTuple

from npusim.errors import HostError, UsageError

CONNECT_SECONDS = 10
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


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
    unrelated = set(active_children())
    try:
        with _reporting_deaths():
            with _signals_held():
                pool.submit(int)  # so that they start while this process does the first task
            room = 2 * others  # each has its next task ready
            yield Workers(partial(pool.submit, _run_task), room, caller_helps=True)
    except BaseException:
        for process in set(active_children()) - unrelated:
            if isinstance(process, loky.backend.process.LokyProcess):
                process.terminate()  # a worker that was killed would leave its Vela running
        raise
    finally:
        pool.shutdown()


@contextmanager
def _signals_held() -> Iterator[None]:
    """A child inherits the mask, and so is not hit by a signal during its imports."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # or loky would start it, which clears the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, *_STOP_SIGNALS])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


# The state of a local worker process.
_in_task, _stopped = threading.Lock(), threading.Event()


def _prepare_worker() -> None:
    """Finding this function imports npusim, which each worker thus does before there is work to wait for."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the caller acts on it
    if sys.platform != "win32":
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                signal.signal(number, _stop)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    gc.freeze()
    gc.set_threshold(100_000)


def _stop(*_: object) -> None:
    """Unwind the task in hand, which ends its Vela and removes its folders, and start no other."""
    if not _stopped.is_set():
        _stopped.set()
        if _in_task.locked():
            raise SystemExit


def _run_task(function: Callable[..., Any], *arguments: Any) -> Any:
    with suppress(SystemExit), _in_task:
        if not _stopped.is_set():
            return function(*arguments)
    raise BrokenExecutor


def _end_with(caller: int) -> None:
    """The workers of a caller that was killed would otherwise wait for ever."""
    while os.getppid() == caller:
        time.sleep(1)
    if sys.platform != "win32":
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    with _in_task:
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
            _require_npusim(client)
            yield client.get_executor(pure=False)
        except (KilledWorker, CancelledError, OSError) as error:
            raise HostError(f"the Dask cluster failed ({error}); run the sweep again to resume it") from None


def _require_npusim(client: Any) -> None:
    """Dask would wait for ever on a worker that cannot unpickle its task."""
    needed = _version()
    try:
        client.run_on_scheduler(_version)
        versions = client.run(_version)
    except Exception as error:  # which is all that Dask makes of a remote ImportError
        raise HostError(f"install npusim {needed} on the Dask scheduler and workers: {error}") from None
    for worker, version in versions.items():
        if version != needed:
            raise HostError(f"the Dask worker {worker} has npusim {version}; install {needed} there")
    if not versions:
        warnings.warn("the Dask cluster has no workers yet; waiting for one", stacklevel=1)


def _version() -> str:
    return metadata.version("npusim")
