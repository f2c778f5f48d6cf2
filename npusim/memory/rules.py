"""What can be told from one operation alone: alignment, registers never set, and whether its block fits."""

from collections.abc import Iterator
from dataclasses import replace

from npusim.hardware.npu import ALIGNMENT, Family, Npu
from npusim.isa.buffers import block_fault
from npusim.memory.evidence import site
from npusim.memory.finding import Finding, Kind
from npusim.memory.footprint import Use
from npusim.memory.touch import Touch
from npusim.operations import BRICK, INTERNAL, FeatureMap, Kernel

SET_REGISTERS = "set every register that it uses"

Demand = tuple[str, int, int]  # a quantity's name, its value, and what it must be a multiple of


def broken_rules(touches: list[Touch], npu: Npu) -> Iterator[Finding]:
    reported: set[str] = set()  # a register that is unset for one operation is so for many
    for touch in touches:
        if not isinstance(use := touch.subject, Use):
            continue
        if misaligned := _misalignment(touch, use, npu):
            yield misaligned
        if touch is not touch.siblings[0]:
            continue
        operation = use.operation
        if names := [name for name in operation.unset if name not in reported]:
            reported.update(names)
            where = replace(site(touch), role=None)
            message = f"{where} takes {', '.join(names)} from whatever ran before"
            yield Finding(Kind.REGISTER_UNSET, message, SET_REGISTERS, (where,))
        elif isinstance(operation, Kernel) and not operation.unset and (fault := block_fault(operation, npu)):
            where = replace(site(touch), role=None)
            fix = "choose a block and a division of the buffer that suit this NPU"
            yield Finding(Kind.BLOCK_FIT, f"in {where}, {fault}", fix, (where,))


def _misalignment(touch: Touch, use: Use, npu: Npu) -> Finding | None:
    for name, value, unit in _demands(use, npu):
        if value % unit:
            message, fix = f"the {name} of {site(touch)} is {value:#x}", f"make it a multiple of {unit}"
            return Finding(Kind.MISALIGNED, message, fix, (site(touch),))
    return None


def _demands(use: Use, npu: Npu) -> list[Demand]:
    if use.feature_map:
        return _feature_map_demands(use.feature_map)
    address, length = ("address", use.parts[0].address, ALIGNMENT), ("length", use.parts[0].length, ALIGNMENT)
    match use.role:
        case "weights" | "scales":
            return [address, length]
        case "indices":
            return [("address", use.parts[0].address, 4)]
        case "source" | "destination" if use.region == INTERNAL:
            return [address, length]
        case "source" | "destination" if npu.family is Family.U55:
            return [address]  # any length will do: Arm ships a stream that copies single bytes
    return []


def _feature_map_demands(source: FeatureMap) -> list[Demand]:
    """A stride that is never taken may hold anything."""
    unit = ALIGNMENT if source.is_bricked else source.dtype.itemsize
    if unit == 1:
        return []
    strides = (
        ("row stride", source.stride_y, source.shape.h > 1),
        ("column stride", source.stride_x, source.shape.w > 1),
        ("brick stride", source.stride_c, source.shape.c > BRICK),
    )
    bases = [("address", tile.base, unit) for tile in source.tiles]
    return bases + [(name, stride, unit) for name, stride, taken in strides if taken]
