"""What can be told from one operation alone: alignment, registers never set, and whether its block fits."""

from collections.abc import Iterator

from npusim.hardware.npu import Family, Npu
from npusim.isa.buffers import block_fault
from npusim.memory.finding import Kind
from npusim.memory.footprint import Use
from npusim.operations import INTERNAL, Dma, FeatureMap, Kernel, Layout

ALIGNMENT = 16


def faults(operation: Kernel | Dma, npu: Npu) -> Iterator[tuple[Kind, str, str]]:
    """Each with what is wrong, and the fix."""
    if operation.unset:
        names = ", ".join(operation.unset)
        yield Kind.REGISTER_UNSET, f"it uses {names}, left as some earlier job set them", "set them first"
    elif isinstance(operation, Kernel) and (fault := block_fault(operation, npu)):
        yield Kind.BLOCK_FIT, fault, "choose a smaller block"


def misalignment(use: Use, npu: Npu) -> tuple[str, int, int] | None:
    """The first address, stride or length that is out of step, as (name, value, required multiple)."""
    ranges = use.parts[0]
    if use.feature_map:
        demands = _feature_map_demands(use.feature_map)
    elif use.role == "scales":
        demands = [("length", ranges.length, ALIGNMENT)]
    elif use.role == "indices":
        demands = [("address", ranges.address, 4)]
    elif use.role == "weights" or (
        isinstance(use.operation, Dma) and (npu.family is Family.U55 or ranges.region == INTERNAL)
    ):
        demands = [("address", ranges.address, ALIGNMENT), ("length", ranges.length, ALIGNMENT)]
    else:
        return None
    return next((demand for demand in demands if demand[1] % demand[2]), None)


def _feature_map_demands(source: FeatureMap) -> list[tuple[str, int, int]]:
    """A stride that is never taken may hold anything."""
    unit = ALIGNMENT if source.layout is Layout.NHCWB16 else source.dtype.itemsize
    demands = [("address", tile.base, unit) for tile in source.tiles]
    strides = (
        ("row stride", source.stride_y, source.shape.h > 1),
        ("column stride", source.stride_x, source.shape.w > 1),
        ("brick stride", source.stride_c, source.shape.c > 16),
    )
    return demands + [(name, stride, unit) for name, stride, taken in strides if taken]
