"""Marking functions for compilation, calling compiled code, and the cache that holds it."""

import ctypes
import hashlib
import logging
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_origin

import numpy as np
from numpy.typing import DTypeLike, NDArray

from npusim.errors import HostError, UsageError
from npusim.storage import cache_dir, replacing, scratch_folder

F = TypeVar("F", bound=Callable[..., Any])

MARKED: dict[Callable[..., Any], object] = {}  # and the decorator that marked each

SYMBOL = "npusim_entry"

_PACKAGE = Path(__file__).parent.parent
# All that a kernel may import, besides its own package.
_IMPORTED = "jit/*.py", "operations/*.py", "hardware/npu.py", "weights/scales.py"
_NUMBA_CALL = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)


def kernel(function: F) -> F:
    """Marks a function that compiled code calls. It may neither allocate nor raise."""
    MARKED[function] = kernel
    return function


def inline(function: F) -> F:
    """A kernel that is copied into each caller, where constant arguments fold away."""
    MARKED[function] = inline
    return function


def separate(function: F) -> F:
    """A kernel that is never copied into a caller, so that its loops have all the registers to themselves."""
    MARKED[function] = separate
    return function


@cache
def record(kind: Any) -> np.dtype[Any]:
    """The dtype of a class whose fields are ints, such classes, or arrays: `Annotated[list[int], length]`."""
    if kind is int:
        return np.dtype(np.int64)
    if get_origin(kind) is Annotated:
        items, length = get_args(kind)
        return np.dtype((record(get_args(items)[0]), length))
    return np.dtype([(name, record(field)) for name, field in kind.__annotations__.items()], align=True)


class Native:
    """A kernel that Python can call, without the GIL. Its module is imported only to compile it.

    Each parameter is `int`, or the dtype of a contiguous array.
    """

    def __init__(self, module: str, name: str, *parameters: DTypeLike) -> None:
        self._module, self._name = module, name
        self._parameters = tuple(None if kind is int else np.dtype(kind) for kind in parameters)
        self._words = ctypes.c_int64 * (2 * len(parameters))
        self._function: Callable[..., int] | None = None
        self._lock = threading.Lock()

    def __call__(self, *arguments: NDArray[Any] | int) -> int:
        return self.bound(*arguments)()

    def bound(self, *arguments: NDArray[Any] | int) -> Callable[[], int]:
        """The call with these arguments, to make many times from one thread."""
        pairs = ((a.ctypes.data, a.nbytes) if isinstance(a, np.ndarray) else (a, 0) for a in arguments)
        words, function = self._words(*chain.from_iterable(pairs)), self._function or self.load()
        value, exception = (ctypes.c_int64 * 1)(), (ctypes.c_void_p * 1)()

        def call(kept_alive: object = arguments) -> int:
            if function(value, exception, words):
                raise IndexError(f"{self._name} went out of bounds")
            return int(value[0])

        return call

    def load(self) -> Callable[..., int]:
        """From the cache, or else by compiling it. The first call would do this."""
        from llvmlite import binding as llvm

        from npusim.jit.target import target

        with self._lock:
            if self._function is None:
                self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target().machine())
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(self._object_code(repr(target()))))
                self._engine.finalize_object()
                self._function = _NUMBA_CALL(self._engine.get_function_address(SYMBOL))
            return self._function

    def _object_code(self, target: str) -> bytes:
        key = hashlib.sha256(repr((self._module, self._name, target)).encode())
        for pattern in (*_IMPORTED, self._module.split(".")[1] + "/**/*.py"):
            for source in sorted(_PACKAGE.glob(pattern)):
                key.update(source.read_bytes())
        path = cache_dir() / "kernels" / f"{self._name}-{key.hexdigest()[:32]}.o"

        def seal(code: bytes) -> bytes:
            return hashlib.sha256(key.digest() + code).digest()

        with suppress(OSError):
            sealed = path.read_bytes()
            code = sealed[key.digest_size :]
            if seal(code) + code == sealed:
                return code
        code = self._compile()
        with suppress(OSError, UsageError):  # a cache that cannot be written costs only time
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as draft:
                draft.write_bytes(seal(code) + code)
        return code

    def _compile(self) -> bytes:
        logging.getLogger("npusim").warning(
            "Compiling %s for this CPU, which is needed only once...", self._module
        )
        settings = {"NUMBA_OPT": "0", "NUMBA_DISABLE_JIT": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
        with scratch_folder() as folder:
            path = folder / "kernel.o"  # not standard output, where anything that the child imports may print
            child = subprocess.run(
                [sys.executable, "-P", "-m", "npusim.jit.compiler"],
                input=pickle.dumps((self._module, self._name, self._parameters, path)),
                capture_output=True,
                env=os.environ | settings,
                check=False,
            )
            if child.returncode == 0:
                return path.read_bytes()
        reason = child.stderr.decode(errors="replace").strip()[-2000:]
        raise HostError(f"numba could not compile {self._module}; try NPUSIM_PORTABLE=1. It said: {reason}")
