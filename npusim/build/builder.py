"""The builder: every operator, and the way out to a Program."""

from npusim.build.arguments import choice
from npusim.build.convolution import Convolutions
from npusim.build.elementwise import Elementwise
from npusim.build.linker import link
from npusim.build.movement import Movements
from npusim.build.pooling import Pools
from npusim.build.tensor import GraphTensor, host_storage
from npusim.errors import UsageError
from npusim.hardware.memory_system import MemoryMode
from npusim.hardware.npu import Npu, find_npu
from npusim.program import Program


class Builder(Convolutions, Pools, Elementwise, Movements):
    """Writes one command stream for an Ethos-U55 or U65. Operators run in the order that they are called.

    `memory_mode` says where the constants, the arena and the buffers live. With `in_place`, an operator's
    result may overwrite an input that nothing needs afterwards.
    """

    def __init__(self, npu: str | Npu, *, memory_mode: str = "Shared_Sram", in_place: bool = True) -> None:
        super().__init__(find_npu(npu))
        if self.npu.is_u85:
            raise UsageError(
                f"the builder writes streams for the Ethos-U55 and U65 only, not for the {self.npu};"
                " compile a model for it with npusim.load(model, npu=...)"
            )
        self.memory_mode = MemoryMode(choice(memory_mode, "the memory mode", *map(str, MemoryMode)))
        self.memory_mode.require_to_suit(self.npu)
        self.in_place = in_place

    def finish(self, *outputs: GraphTensor, name: str = "built") -> Program:
        """The program that gives these outputs. The builder is unchanged, and can go on."""
        self._outside_cascade("finish()")
        if len(outputs) == 1 and isinstance(outputs[0], list | tuple):
            outputs = tuple(outputs[0])
        if not outputs:
            raise UsageError("finish() needs the program's outputs, and was given none")
        self._check(*outputs)
        steps, copies = list(self._steps), {}
        for layer, x in enumerate(dict.fromkeys(outputs), self._layers):
            if x.view.home.content is not None or not x.view.is_dense:  # the host reads arrays in the arena
                copies[x], step = self._copy_step(x, host_storage(x.layout), layer)
                steps.append(step)
        results = [copies.get(x, x) for x in outputs]
        return link(name, self.npu, self.memory_mode, steps, self._inputs, results, self.in_place)
