"""Write configs/kernels/ again, and print the errors on shapes that were left out. It needs QEMU."""

import zlib
from collections import defaultdict

import numpy as np

from benchmarks.cpu import executorch_cases, tflite_cases
from benchmarks.cpu.fitting import fit, left_out_errors
from benchmarks.measure import ROOT
from npusim.timing.cpu.cost import signature_of
from npusim.timing.cpu.operators import EXECUTORCH, TFLITE_MICRO, work_of
from tests.support.runners import WHEEL

CASES = 20  # in a model
ENOUGH = 3  # cases for each term of each variant
MOST_MODELS = 12  # for one operator and type


def measure(operator, types, framework):
    """Terms and instructions, by variant. Nothing if the runner has no such kernel."""
    variants = defaultdict(list)
    for number in range(MOST_MODELS):
        cases = framework.Cases(operator, types, zlib.crc32(f"{operator} {types} {number}".encode()))
        for _ in range(CASES):
            cases.add_case()
        if not (counts := cases.counts()):
            break
        for node, count in zip(cases.nodes(), counts, strict=True):
            variant, terms = work_of(operator, signature_of(node), types)
            variants[variant].append((terms, count))
        if all(len(found) >= ENOUGH * len(found[0][0]) for found in variants.values()):
            break
    return variants


def table(operators, framework):
    lines, everything = [], []
    for operator in operators:
        for types in framework.types_of(operator):
            if variants := measure(operator, types, framework):
                lines.append(f'\n["{operator}"."{types}"]')
            for variant, cases in sorted(variants.items()):
                rows, counts = zip(*cases, strict=True)
                everything += (errors := left_out_errors(rows, counts))
                rates = ", ".join(f"{term} = {float(f'{n:.4g}'):g}" for term, n in fit(rows, counts).items())
                summary = f"{len(rows)} cases; median {np.median(errors):.0%}, worst {max(errors):.0%}"
                lines.append(f'"{variant}" = {{ {rates} }}  # {summary}')
                print(operator, types, variant, summary, flush=True)
    median, most = np.percentile(everything, (50, 95))
    print(f"{len(everything):,} cases left out: median error {median:.1%}, 95% within {most:.1%}")
    return lines


def write(name, lines):
    header = (
        f"# Written by `python -m benchmarks.cpu`, from the runner for a Cortex-M55 in {WHEEL}.\n"
        "# Instructions for each term of npusim/timing/cpu/, by operator, types and variant of the kernel.\n"
        "# The errors are on shapes that were left out of a fit."
    )
    (ROOT / "configs" / "kernels" / f"{name}.toml").write_text("\n".join([header, *lines, ""]))


if __name__ == "__main__":
    write("tflite-micro", table(TFLITE_MICRO, tflite_cases))
    write("executorch", table(EXECUTORCH, executorch_cases))
