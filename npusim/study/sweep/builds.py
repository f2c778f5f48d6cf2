"""A model in a form that can be sent to a worker, which need share no disk with the caller."""

import hashlib
import os
import pickle
from dataclasses import dataclass, field, replace
from functools import cached_property

from npusim.loading import load
from npusim.program import CpuOperator, Program
from npusim.storage import scratch_folder


@dataclass(frozen=True)
class Source:
    """A model to compile, and how."""

    name: str
    model: bytes = field(repr=False)
    npu: str
    memory_mode: str | None
    flags: tuple[str, ...]
    configs: tuple[bytes, ...]  # the content of each vela.ini

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.model + repr(self).encode()).hexdigest()

    def open(self) -> Program:
        with scratch_folder() as folder:
            flags = list(self.flags)
            (folder / "model").write_bytes(self.model)
            for index, config in enumerate(self.configs):
                (folder / f"system{index}.ini").write_bytes(config)
                flags += ["--config", str(folder / f"system{index}.ini")]
            program = load(folder / "model", self.npu, memory_mode=self.memory_mode, vela_flags=flags)
        used = tuple(flag.removeprefix(f"{folder}{os.sep}") for flag in program.compilation.flags)
        return replace(program, name=self.name, compilation=replace(program.compilation, flags=used))


@dataclass(frozen=True)
class Binary:
    """A compiled model. It travels as bytes, by which a worker knows one that it has already opened."""

    pickled: bytes = field(repr=False)

    @staticmethod
    def of(program: Program) -> "Binary":
        # CPU kernels are not timed, and each copy leaves behind what its original had cached.
        nodes = (replace(n, kernel=None) if isinstance(n, CpuOperator) else replace(n) for n in program.nodes)
        return Binary(pickle.dumps(replace(program, nodes=tuple(nodes), setup=())))

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.pickled).hexdigest()

    def open(self) -> Program:
        program: Program = pickle.loads(self.pickled)
        return program


Build = Source | Binary
