"""The weight decoder against Vela's codec, and the builder's default blocks against Vela's."""

import statistics

import numpy as np
from ethosu import mlw_codec

import npusim
from benchmarks.measure import SOURCES, print_table, seconds
from npusim.build import Builder
from npusim.operations import Function, Kernel
from npusim.weights.standard import decode_standard

MODELS = ("mlperf_kws", "mlperf_resnet", "mlperf_vww", "blazeface_128")
NPUS = ("ethos-u55-32", "ethos-u55-128", "ethos-u55-256", "ethos-u65-512")


def trained_looking(shape):
    return np.random.default_rng(0).laplace(0, 20, shape).clip(-127, 127).astype(np.int16)


def decoding(count):
    stream = mlw_codec.encode(trained_looking(count).tolist())
    ours = seconds(lambda: decode_standard(np.frombuffer(stream, np.uint8), np.zeros(count, np.int16)), 5)
    theirs = seconds(lambda: np.array(mlw_codec.decode(stream), np.int16), 5)
    return [f"{count:,}", f"{1e3 * ours:.3f}", f"{theirs / ours:.0f}"]


def cycles(npu, kernel, block):
    """Of a layer that has the shape of one of Vela's kernels."""
    b = Builder(npu, memory_mode="Sram_Only")
    y, x, ifm = kernel.window.y, kernel.window.x, kernel.ifm.source
    operator, depth = (b.conv, kernel.shape.c) if kernel.function is Function.CONV else (b.depthwise, 1)
    result = operator(
        b.input(ifm.shape),
        trained_looking((depth, y.taps, x.taps, ifm.shape.c)),
        stride=(y.stride, x.stride),
        padding=((y.pad_before, y.pad_after), (x.pad_before, x.pad_after)),
        block=block,
    )
    return npusim.Simulator(b.finish(result)).time().cycles


def default_blocks(npu):
    programs = (npusim.load(SOURCES / f"{name}.tflite", npu) for name in MODELS)
    kernels = {
        (op.shape, op.ifm.source.shape, op.window): op
        for program in programs
        for op in program.streams[0].operations
        if isinstance(op, Kernel) and op.weights
    }
    ratios = [
        cycles(npu, kernel, None) / cycles(npu, kernel, kernel.block[1:]) for kernel in kernels.values()
    ]
    return [npu, str(len(ratios)), *(f"{pick(ratios):.2f}" for pick in (statistics.median, min, max))]


def main():
    header = ["Weights", "ms", "Times faster than Vela's codec"]
    print_table("Weight decoding", header, [decoding(count) for count in (1000, 1_000_000)])
    header = ["NPU", "Layers", "Median", "Best", "Worst"]
    print_table(
        "Cycles with the builder's default block, over those with Vela's", header, map(default_blocks, NPUS)
    )


if __name__ == "__main__":
    main()
