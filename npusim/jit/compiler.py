"""The child process that compiles one kernel: standard input names it, and the file for its object code.

numba would link, optimise and assemble every function again inside each of its callers. Here it only
translates them into one module, which LLVM optimises once.
"""

import gc
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numba
import numpy as np
from llvmlite import binding as llvm
from numba import types
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.cpu import CPUContext
from numba.cpython import slicing
from numba.extending import intrinsic, register_jitable
from numba.np.arrayobj import populate_array

from npusim.jit.native import MARKED, SYMBOL, inline, separate
from npusim.jit.target import target

Parameters = Sequence[np.dtype[Any] | None]

_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}


def object_code(function: Callable[..., int], parameters: Parameters) -> bytes:
    module = _translate_only()
    for marked, mark in MARKED.items():
        register_jitable(forceinline=mark is inline, **_OPTIONS)(marked)
    unpack = _unpacker(parameters)
    signature = (types.CPointer(types.int64),)
    entry = numba.njit(types.int64(*signature), **_OPTIONS)(lambda words: function(*unpack(words)))

    apart = tuple(_symbol_prefix(marked) for marked, mark in MARKED.items() if mark is separate)
    for symbol in (*module.functions, *module.global_variables):
        if symbol.name == entry.overloads[signature].fndesc.mangled_name:
            symbol.name = SYMBOL
        elif not symbol.is_declaration:
            symbol.linkage = "internal"
            if symbol.name.startswith(apart):
                symbol.add_function_attribute("noinline")
    machine = target().machine()
    llvm.set_option("", "-unroll-runtime=false")  # loops of unknown length are mostly short
    llvm.set_option("", "-unroll-threshold=600")  # sums stay in registers only if a strip is unrolled whole
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = False  # the kernels choose their own vectors
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)

    if needed := [f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")]:
        raise RuntimeError(f"the kernel needs numba's runtime, for {needed}")
    return bytes(machine.emit_object(module))


def _symbol_prefix(function: Callable[..., Any]) -> str:
    """How the mangled names of a function start, whatever its arguments' types."""
    names = *function.__module__.split("."), function.__name__
    return "_ZN" + "".join(f"{len(name)}{name}" for name in names)


def _translate_only() -> Any:
    """From now on, numba adds each function to this module, and makes none of them callable."""
    whole = llvm.parse_assembly("")
    whole.triple, whole.data_layout = target().triple, str(target().machine().target_data)

    class Library(JITCodeLibrary):  # type: ignore[misc]
        def add_ir_module(self, part: Any) -> None:
            whole.link_in(llvm.parse_assembly(str(part)))

        def finalize(self) -> None:
            self._finalized = True

    JITCPUCodegen._library_class = Library
    CPUContext.get_executable = lambda *_: [].copy  # a key for the function, which must be a built-in
    types.Record.__repr__ = lambda self: f"Record{self._code}"  # it is asked for often, and can run to pages
    slicing.fix_index = lambda builder, index, size: index  # no kernel counts from an array's end
    return whole


def _unpacker(parameters: Parameters) -> Any:
    """Makes the arguments from pairs of words: an array's address and size, or an int and nothing."""
    kinds = [
        types.int64 if dtype is None else types.Array(numba.from_dtype(dtype), 1, "C") for dtype in parameters
    ]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def word(index: int) -> Any:
            return builder.load(builder.gep(values[0], [context.get_constant(types.int64, index)]))

        arguments = [word(2 * index) for index in range(len(kinds))]
        for index, dtype in enumerate(parameters):
            if dtype is not None:
                array = context.make_array(kinds[index])(context, builder)
                data = builder.inttoptr(arguments[index], array.data.type)
                size = context.get_constant(types.intp, dtype.itemsize)
                populate_array(array, data, [builder.udiv(word(2 * index + 1), size)], [size], size, None)
                arguments[index] = array._getvalue()
        return context.make_tuple(builder, signature.return_type, arguments)

    return intrinsic(lambda _, words: (types.Tuple(kinds)(words), emit))


def _main() -> None:
    gc.disable()  # it takes a tenth of the time, and this process is short
    module, name, parameters, path = pickle.load(sys.stdin.buffer)
    path.write_bytes(object_code(getattr(import_module(module), name), parameters))
    os._exit(0)  # without freeing all that numba has made


if __name__ == "__main__":
    # CPython maps and unmaps a chunk of its stack whenever calls cross a chunk's end, which takes a fifth of
    # numba's time. One large frame gets a chunk with room for all the others.
    _main.__code__ = _main.__code__.replace(co_stacksize=2**17)
    _main()
