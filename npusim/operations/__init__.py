"""What a command stream means, as frozen data. Nothing past this package reads a register."""

from npusim.operations.feature_map import BRICK, ChainBuffer, DType, FeatureMap, Layout, Place, Scalar, Tile
from npusim.operations.operation import (
    Access,
    Dma,
    Function,
    Indices,
    Kernel,
    Operand,
    Operation,
    Queue,
    Shram,
    Start,
    Traversal,
    Wait,
    Weights,
)
from npusim.operations.output import Lookup, OutputStage, Rounding, Scaler, ScaleRecords, Table
from npusim.operations.ranges import INTERNAL, Ranges, Repeats

__all__ = [
    "BRICK",
    "INTERNAL",
    "Access",
    "ChainBuffer",
    "DType",
    "Dma",
    "FeatureMap",
    "Function",
    "Indices",
    "Kernel",
    "Layout",
    "Lookup",
    "Operand",
    "Operation",
    "OutputStage",
    "Place",
    "Queue",
    "Ranges",
    "Repeats",
    "Rounding",
    "Scalar",
    "ScaleRecords",
    "Scaler",
    "Shram",
    "Start",
    "Table",
    "Tile",
    "Traversal",
    "Wait",
    "Weights",
]
