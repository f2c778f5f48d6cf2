"""A Dask cluster as an executor."""

import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager
from importlib import metadata
from typing import Any

from npusim.errors import HostError, UsageError

CONNECT_SECONDS = 10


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
