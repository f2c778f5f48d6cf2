"""From an operator's work to instructions, and from those to cycles."""

import tomllib
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from npusim.hardware.settings import CONFIGS, Settings, Shipped, validated
from npusim.program import CpuOperator, OperandType, Signature
from npusim.timing.cpu.operators import LOOKUPS, kernel_types, measured_as, work_of
from npusim.timing.cpu.work import element_bytes

Kernels = Mapping[str, Mapping[str, Mapping[str, float]]]  # instructions for each term, by types and variant


class CoreRates(Settings, frozen=True):
    cycles_per_instruction: float
    cycles_per_constant_byte: float  # the wait for weights, which no cache holds at first


class CpuCounts(NamedTuple):
    instructions: float
    constant_bytes: int


CORES = Shipped("cpus", lambda table, _: validated(CoreRates, table))


def cpu_cycles(node: CpuOperator, core: str) -> int | None:
    """With the interpreter's share. None if the operator has no known cost on this core."""
    if core not in CORES or not (counts := cpu_instructions(node)):
        return None
    rates = CORES[core]
    waits = rates.cycles_per_constant_byte * counts.constant_bytes
    return round(rates.cycles_per_instruction * counts.instructions + waits)


def cpu_instructions(node: CpuOperator) -> CpuCounts | None:
    operator, signature = measured_as(node.operator), signature_of(node)
    if not (kernels := _kernels_of(operator)):
        return None
    try:
        wanted = kernel_types(operator, signature)
        types = min(kernels, key=lambda other: _distance(wanted, other))
        work = work_of(operator, signature, types)
    except (ArithmeticError, LookupError, ValueError):  # its operands are not those that the operator takes
        return None
    if not (rates := kernels[types].get(work.variant)) or min(work.terms.values(), default=0) < 0:
        return None
    instructions = sum(rate * work.terms[term] for term, rate in rates.items())
    constants = sum(operand.constant_bytes for operand in signature.inputs)
    if operator in LOOKUPS:
        constants = min(constants, signature.outputs[0].size * element_bytes(types))
    return CpuCounts(instructions, constants)


@cache
def _kernels_of(operator: str) -> Kernels | None:
    """Only its own tables are parsed, since the whole file would take longer than timing most models."""
    file = CONFIGS / "kernels" / ("executorch.toml" if "::" in operator else "tflite-micro.toml")
    tables = (table for table in file.read_text("utf-8").split("\n\n") if table.startswith(f'["{operator}".'))
    return tomllib.loads("\n".join(tables)).get(operator)


def signature_of(node: CpuOperator) -> Signature:
    inputs, outputs = (tuple(map(OperandType.of, side)) for side in (node.inputs, node.outputs))
    return node.signature or Signature(inputs, outputs, {})


def _distance(wanted: str, measured: str) -> list[tuple[int, bool, bool]]:
    """Where there is no kernel for a type, the nearest stands in: by its size, and then by its kind."""
    return [
        (abs(element_bytes(a) - element_bytes(b)), ("float" in a) != ("float" in b), a != b)
        for a, b in zip(wanted.split(" to "), measured.split(" to "), strict=True)
    ]
