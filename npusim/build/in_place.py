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

    within = 0  # the lead that a kernel needs over its own reading
    between = 0  # and that which it needs over the reading of later kernels
    unread = ifm.size + ofm.size  # the lowest byte of the IFM that they read; at first, out of reach
    for kernel in reversed(kernels(_IFM)):
        reads = _hulls(kernel, _IFM)
        if written := _hulls(kernel, _OFM).get("OFM"):
            within = max([within, *(-headroom(kernel, role) for role in reads)])
            between = max(between, written[1] - unread)
        unread = min([unread, *(low for low, _ in reads.values())])
    coincide = within > 0 and between == 0 and not any(first_overrun([kernel]) for kernel in kernels(_OFM))
    return InPlace(max(within, between), coincide)


def _hulls(kernel: Kernel, region: int) -> dict[str, tuple[int, int]]:
    """The lowest and the end address of what a kernel touches in a region, by role."""
    return {role: hull(source.ranges(box)) for role, source, box in kernel.maps() if source.region == region}
