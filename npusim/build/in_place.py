"""How far a step's OFM may overlap an IFM, given the order of its blocks."""

from npusim.build.arena import InPlace
from npusim.build.lowering import Lowering
from npusim.build.task import Step
from npusim.build.view import Address, Home
from npusim.hardware.npu import Npu
from npusim.memory.block_order import first_overrun, headroom
from npusim.memory.overlap import hull
from npusim.operations import Kernel

_ELSEWHERE, _OFM, _IFM = range(3)  # regions, which here only tell the homes apart


def in_place(step: Step, npu: Npu, ofm: Home, ifm: Home) -> InPlace:
    def kernels(ifm_region: int) -> list[Kernel]:
        regions = {ofm: _OFM, ifm: ifm_region}
        lowering = Lowering(npu, lambda home: Address(regions.get(home, _ELSEWHERE), 0))
        return [operation for _, operation in lowering.step(step) if isinstance(operation, Kernel)]

    within = between = 0  # the leads that single kernels need, and that later kernels need of earlier ones
    unread = None  # the lowest byte of the IFM that later kernels read
    for kernel in reversed(kernels(_IFM)):
        maps = [(role, source.region, hull(source.ranges(box))) for role, source, box in kernel.maps()]
        reads = {role: low for role, region, (low, _) in maps if region == _IFM}
        for written in (high for _, region, (_, high) in maps if region == _OFM):
            within = max([within, *(-headroom(kernel, role) for role in reads)])
            between = max(between, 0 if unread is None else written - unread)
        unread = min([*reads.values(), *([] if unread is None else [unread])], default=None)
    coincide = within > 0 == between and not any(first_overrun([kernel]) for kernel in kernels(_OFM))
    return InPlace(max(within, between), coincide)
