"""Opening a model beside compiling it, and a CPU operator's round trip beside the kernel alone."""

import os
import tempfile
from functools import partial

import numpy as np

import npusim
from benchmarks.measure import SOURCES, print_table, seconds
from npusim.formats.tflite import unpack
from npusim.host import worker
from npusim.host.cpu import CpuRuntime
from npusim.host.excerpts import one_operator
from npusim.program import CpuOperator

NPU = "ethos-u55-128"
MODELS = ["mlperf_vww", "mobilenet_v2_1.0_224_int8", "fastestdet_shufflenetv2_220"]
WITH_CPU_OPERATORS = ["kws_svdf_scrambled", "nanodet_m_0.5x_320"]


def loading_row(name):
    load = partial(npusim.load, SOURCES / f"{name}.tflite", NPU)
    compiling, cached = seconds(load), seconds(load, times=10)
    return [name, f"{compiling * 1e3:.0f}", f"{cached * 1e3:.1f}", f"{compiling / cached:.0f}"]


def round_trip_row(name):
    program = npusim.load(SOURCES / f"{name}.tflite", NPU)
    node = next(node for node in program.nodes if isinstance(node, CpuOperator))
    inputs = [np.zeros(tensor.shape, tensor.dtype) for tensor in node.inputs]
    in_process = worker.Worker()
    in_process.open(0, worker.MICRO, *one_operator(unpack(node.kernel.model), node.kernel))
    alone = seconds(partial(in_process.run, 0, inputs), times=500)
    whole = seconds(partial(CpuRuntime(program).run, node, inputs), times=500)
    return [f"{node.operator} of {name}", f"{alone * 1e6:.0f}", f"{whole * 1e6:.0f}", f"{whole / alone:.1f}"]


def main():
    with tempfile.TemporaryDirectory() as empty:
        os.environ["NPUSIM_CACHE"] = empty
        print_table("Loading", ["Model", "Compiling, ms", "Cached, ms", "Ratio"], map(loading_row, MODELS))
        header = ["Operator", "In process, us", "Through the child, us", "Ratio"]
        print_table("CPU operators", header, map(round_trip_row, WITH_CPU_OPERATORS))


if __name__ == "__main__":
    main()
