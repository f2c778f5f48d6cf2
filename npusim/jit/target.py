"""The CPU that code is compiled for: this one, unless numba's environment variables say otherwise."""

import os
from functools import cache
from typing import Any, NamedTuple

from llvmlite import binding as llvm


class CompileTarget(NamedTuple):
    triple: str
    cpu: str
    features: str
    portable: bool  # use no instruction by name
    bounds_checked: bool

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    def machine(self) -> Any:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        target = llvm.Target.from_triple(self.triple)
        relocation = "static" if target.name.startswith("x86") else "default"  # as LLVM's loader needs
        return target.create_target_machine(self.cpu, self.features, reloc=relocation, jit=True)


@cache
def target() -> CompileTarget:
    cpu = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    features = "" if cpu == "generic" else llvm.get_host_cpu_features().flatten()
    return CompileTarget(
        llvm.get_process_triple(),
        cpu,
        os.environ.get("NUMBA_CPU_FEATURES", features),
        portable=os.environ.get("NPUSIM_PORTABLE") == "1",
        bounds_checked=os.environ.get("NUMBA_BOUNDSCHECK") == "1",
    )
