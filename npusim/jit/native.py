"""Marking functions for compilation, calling compiled code, and the cache that holds it."""

import ctypes
import hashlib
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
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin

import numpy as np
from numpy.typing import DTypeLike, NDArray

from npusim.errors import HostError, UsageError
from npusim.storage import cache_dir, replacing, scratch_folder

F = TypeVar("F", bound=Callable[..., Any])

MARKED: dict[Callable[..., Any], object] = {}  # and the decorator that marked each

SYMBOL = "npusim_entry"

_DECLARED: list["Native"] = []
_LOCK = threading.Lock()  # for loading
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
        self._code: bytes | None = None
        _DECLARED.append(self)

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

        with _LOCK:
            if self._function is None:
                _find_or_compile(self, repr(target()))
                self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target().machine())
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(self._code))
                self._engine.finalize_object()
                self._function = _NUMBA_CALL(self._engine.get_function_address(SYMBOL))
            return self._function

    def _cache_entry(self, target: str) -> "_Entry":
        key = hashlib.sha256(repr((self._module, self._name, target)).encode())
        for pattern in (*_IMPORTED, self._module.split(".")[1] + "/**/*.py"):
            for source in sorted(_PACKAGE.glob(pattern)):
                key.update(source.read_bytes())
        return _Entry(cache_dir() / "kernels" / f"{self._name}-{key.hexdigest()[:32]}.o", key.digest())

    def _compile(self) -> bytes:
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


class _Entry(NamedTuple):
    """A file of the cache: object code, after a digest of that and of its key."""

    path: Path
    key: bytes

    def read(self) -> bytes | None:
        with suppress(OSError):
            sealed = self.path.read_bytes()
            if self._sealed(code := sealed[len(self.key) :]) == sealed:
                return code
        return None

    def write(self, code: bytes) -> None:
        with suppress(OSError, UsageError):  # a cache that cannot be written costs only time
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.path) as draft:
                draft.write_bytes(self._sealed(code))

    def _sealed(self, code: bytes) -> bytes:
        return hashlib.sha256(self.key + code).digest() + code


def _find_or_compile(wanted: Native, target: str) -> None:
    """Give it its code. Other kernels that were imported will be wanted soon, so they compile beside it."""
    wanted._code = wanted._code or wanted._cache_entry(target).read()
    if wanted._code:
        return
    import logging
    from concurrent.futures import ThreadPoolExecutor

    entries = {native: native._cache_entry(target) for native in _DECLARED if not native._code}
    missing = [native for native, entry in entries.items() if not entry.read() or native is wanted]
    logging.getLogger("npusim").warning(
        "Compiling npusim's kernels for this CPU, which is needed only once..."
    )
    with ThreadPoolExecutor() as pool:
        for native, code in zip(missing, pool.map(Native._compile, missing), strict=True):
            native._code = code
            entries[native].write(code)
