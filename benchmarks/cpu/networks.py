"""The tables beside Arm's runner on the source models in ../shared, none of which they were fitted to."""

from collections import defaultdict

import numpy as np

from benchmarks.cpu.counting import tflite_counts
from benchmarks.measure import SOURCES, print_table
from npusim.formats.vela_tflite import read_vela_tflite
from npusim.timing.cpu import cpu_instructions


def noise(tensor, random):
    if tensor.dtype.kind == "f":
        return random.random(tensor.shape).astype(tensor.dtype).tobytes()
    return random.bytes(tensor.nbytes)


def row(name, pairs):
    errors = [abs(predicted / counted - 1) for predicted, counted in pairs]
    predicted, counted = np.sum(pairs, 0)
    figures = f"{predicted / counted - 1:+.1%}", f"{np.median(errors):.1%}", f"{max(errors):.1%}"
    return [name, f"{len(pairs):,}", *figures]


def main():
    random, by_operator, totals = np.random.default_rng(0), defaultdict(list), []
    for path in sorted(SOURCES.glob("*.tflite")):
        program = read_vela_tflite(model := path.read_bytes(), path.stem, None)
        if counts := tflite_counts(model, b"".join(noise(tensor, random) for tensor in program.inputs)):
            pairs = [
                (cpu_instructions(n).instructions, c) for n, c in zip(program.nodes, counts, strict=True)
            ]
            kept = [pair for node, pair in zip(program.nodes, pairs, strict=True) if node.operator != "PAD"]
            totals.append(np.sum(kept, 0))  # the runner's PAD is not the kernel that is costed
            for node, pair in zip(program.nodes, pairs, strict=True):
                by_operator[node.operator].append(pair)
    rows = [row("Whole models, without PAD", totals), *(row(*each) for each in sorted(by_operator.items()))]
    print_table("Instructions", ["Operator", "Count", "Error of the sum", "Median", "Worst"], rows)


if __name__ == "__main__":
    main()
