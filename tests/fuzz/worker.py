"""The process that runs cases under caps on memory and time, and prints a line of JSON for each."""

import faulthandler
import json
import os
import pickle
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from contextlib import redirect_stdout
from pathlib import Path

MEMORY_BYTES = 8 << 30  # of address space
CPU_SECONDS = 60
WAITING_SECONDS = 10 * CPU_SECONDS


def serve(attempt, cases, seconds=CPU_SECONDS):
    """The timers end the process, since compiled code would not heed an exception."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", category=UserWarning, message="the layers of")
    with Path(os.devnull).open("w", errors="backslashreplace") as nowhere:
        for case in cases:
            signal.setitimer(signal.ITIMER_PROF, seconds)
            signal.alarm(WAITING_SECONDS)
            reached, fault, start = [], None, time.process_time()
            try:
                with redirect_stdout(nowhere):
                    reached = attempt(case)
            except Exception:
                fault = traceback.format_exc()
            print(json.dumps([case, reached, time.process_time() - start, fault]), flush=True)


if __name__ == "__main__":
    from tests.fuzz.kinds import attempt

    home, *cases = sys.argv[1:]
    seeds = pickle.loads(Path(home, "seeds").read_bytes())
    with tempfile.TemporaryDirectory(dir=home) as folder:
        serve(lambda case: attempt(case, seeds, Path(folder)), map(int, cases))
