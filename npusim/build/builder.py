"""The builder: every operator, and the way out to a Program."""

from dataclasses import replace

from npusim.build.arguments import choice
from npusim.build.convolution import Convolutions
from npusim.build.elementwise import Elementwise
from npusim.build.graph import copy_task
from npusim.build.linker import link
from npusim.build.movement import Movements
from npusim.build.pooling import Pools
from npusim.build.task import Step
from npusim.build.tensor import Tensor
from npusim.errors import UsageError
from npusim.hardware.memory_mode import MemoryMode
from npusim.hardware.npu import Family, Npu, find_npu
from npusim.program import Layer, Program


class Builder(Convolutions, Pools, Elementwise, Movements):
    """Writes one command stream for an Ethos-U55 or U65. Operators run in the order that they are called.

    `memory_mode` says where the constants, the arena and the buffers live. With `in_place`, an operator's
    result may overwrite an input that nothing needs afterwards.
    """

    def __init__(self, npu: str | Npu, *, memory_mode: str = "Shared_Sram", in_place: bool = True) -> None:
        super().__init__(find_npu(npu))
        if self.npu.family is Family.U85:
            raise UsageError(
                f"the builder writes streams for the Ethos-U55 and U65 only, not for the {self.npu};"
                " compile a model for it with npusim.load(model, npu=...)"
            )
        self.memory_mode = MemoryMode(choice(memory_mode, "the memory mode", *map(str, MemoryMode)))
        self.memory_mode.require_to_suit(self.npu)
        self.in_place = in_place

    def finish(self, *outputs: Tensor, name: str = "built") -> Program:
        """The program that gives these outputs. The builder is unchanged, and can go on."""
        self._outside_cascade("finish()")
        if len(outputs) == 1 and isinstance(outputs[0], list | tuple):
            outputs = tuple(outputs[0])
        if not outputs:
            raise UsageError("finish() needs the program's outputs, and was given none")
        self._check(*outputs)
        steps, delivered = list(self._steps), {}
        for n, x in enumerate(dict.fromkeys(outputs)):
            delivered[x] = x
            if (
                not x.view.is_dense or x.view.home.content is not None
            ):  # the host reads dense arrays in the arena
                delivered[x] = self._tensor(x.name, x.shape, x.quantisation, x.layout)
                layer = Layer(self._layers + n, x.name, "COPY")
                steps.append(Step((replace(copy_task(x, delivered[x]), layer=layer),)))
        results = [delivered[x] for x in outputs]
        return link(name, self.npu, self.memory_mode, steps, self._inputs, results, self.in_place)
