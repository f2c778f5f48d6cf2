"""Stopwatches, and where the models are."""

import json
import math
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCES = ROOT.parent / "shared" / "corpus" / "source"
MOBILENET = SOURCES / "mobilenet_v2_1.0_224_int8.tflite"
SCRIPTS = Path(sys.executable).parent

# Users' installs have compiled bytecode.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def seconds(function, times=1, at_least=0.0):
    """The best wall time of several calls: so many `times`, and more until `at_least` seconds have passed."""
    best, calls, began = math.inf, 0, time.perf_counter()
    while calls < times or time.perf_counter() - began < at_least:
        start = time.perf_counter()
        function()
        best, calls = min(best, time.perf_counter() - start), calls + 1
    return best


def busy_seconds(function):
    """One call's CPU time, with its children's, which others' load hardly moves; or its wall time if less."""

    def spent():
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = spent()
    return min(seconds(function), spent() - before)


def process(*command, **environment):
    """A function that runs it."""
    words, environment = [str(word) for word in command], os.environ | environment
    return lambda: subprocess.run(words, env=environment, check=True, capture_output=True)


def process_seconds(*command, times=1, **environment):
    return seconds(process(*command, **environment), times)


def in_child(function, *arguments, **environment):
    """Call a function of these benchmarks in a new process. Its arguments and result pass as JSON."""
    module = sys.modules[function.__module__].__spec__.name
    call = (
        f"import json, sys, {module} as m; print(json.dumps(m.{function.__name__}(*json.loads(sys.argv[1]))))"
    )
    command = [sys.executable, "-c", call, json.dumps(arguments, default=str)]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{function.__name__}{arguments} failed: {done.stderr[-500:]}")
    return json.loads(done.stdout.splitlines()[-1])


def peak_megabytes():
    """Of this process. Unlike getrusage, this does not inherit the parent's peak."""
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6


def print_table(title, header, rows):
    """As Markdown, ready for the manual."""
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    print(f"\n## {title}\n\n" + "\n".join("| " + " | ".join(line) + " |" for line in lines), flush=True)
