"""How npusim's hot loops become machine code.

numba compiles them once, in a child process, to a self-contained object file. Later runs only load that
file, since importing numba takes longer than simulating a small network does.
"""

from npusim.jit.native import Native, inline, kernel, record, separate

__all__ = ["Native", "inline", "kernel", "record", "separate"]
