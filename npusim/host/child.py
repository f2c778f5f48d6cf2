"""The parent's end of the process that `worker` runs in."""

import os
import pickle
import re
import select
import signal
import subprocess
import sys
import tempfile
import time
import weakref
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from typing import IO, Any

from npusim.errors import HostError
from npusim.host import worker
from npusim.host.worker import LITERT, MICRO

_AWAKE_SECONDS = 100e-6
# What ExecuTorch and TOSA's reference model log after the cause.
_NOISE = re.compile(r"with type id \d|KernelCall failed|^WARNING AT |^An error occurred when running")


def installed_interpreters() -> tuple[str, ...]:
    """In order of preference: TFLite Micro is what devices run."""
    return (MICRO, LITERT) if find_spec("tflite_micro") else (LITERT,)


class Child:
    """One worker process, for one thread. It ends when it is closed or collected, or when its parent ends."""

    def __init__(self) -> None:
        resources = ExitStack()
        self.close = weakref.finalize(self, resources.close)
        self._parent = os.getpid()
        self._log = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", worker.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # numpy's idle threads would slow its start
        )
        resources.callback(_end, self._process)

    @property
    def is_alive(self) -> bool:
        """A forked copy of the parent needs a child of its own."""
        return self.close.alive and self._parent == os.getpid()

    def call(self, method: str, *arguments: object) -> Any:
        """Call a method of `worker.Worker`."""
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        try:
            requests.write(worker.framed((method, arguments)))
            requests.flush()
            _stay_awake_for(replies)
            result, error = pickle.loads(replies.read(int.from_bytes(replies.read(8), "little")))
        except (OSError, EOFError, pickle.UnpicklingError):
            cause = _cause_of_death(self._process.wait()) + self._last_words()
            self.close()
            raise HostError(cause) from None
        except BaseException:  # such as Ctrl-C: the reply would be taken for that of the next call
            self.close()
            raise
        if error:
            raise HostError(" ".join(error.split()).rstrip(".") + self._last_words())
        return result

    def _last_words(self) -> str:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").splitlines()
        lines = [line for line in lines if line.strip() and not _NOISE.search(line)]
        self._log.seek(0)
        self._log.truncate()
        return f" ({'; '.join(lines[-2:])})" if lines else ""


def _stay_awake_for(replies: IO[bytes]) -> None:
    """Give a quick reply time to come. Waking a core that has gone to sleep outlasts most CPU operators."""
    if sys.platform == "linux":
        pipe, deadline = select.poll(), time.perf_counter() + _AWAKE_SECONDS
        pipe.register(replies, select.POLLIN)
        while not pipe.poll(0) and time.perf_counter() < deadline:
            os.sched_yield()


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:
        process.kill()


def _cause_of_death(status: int) -> str:
    if -status == getattr(signal, "SIGALRM", None):
        return f"it did not finish within {worker.TIME_LIMIT_SECONDS} s"
    return f"it crashed: {signal.strsignal(-status)}" if status < 0 else f"it exited with status {status}"
