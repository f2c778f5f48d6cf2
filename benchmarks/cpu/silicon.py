"""Write configs/cpus/ again from cycles that others measured on silicon, and print the errors.

It reads the MLPerf Tiny models from ../shared. docs/cpu.md names the sources of the figures.
"""

import numpy as np

from benchmarks.measure import ROOT, SOURCES, print_table
from npusim.formats.vela_tflite import read_vela_tflite
from npusim.program import CpuOperator, OperandType, Signature
from npusim.timing.cpu import cpu_cycles, cpu_instructions

MODELS = "kws", "resnet", "vww", "ad"
WHOLE_MODELS = {  # cycles, by core and by where they were measured
    "cortex-m55": {
        "Alif E8, arena in SRAM": (2_415_103, 6_261_149, 9_597_727, 481_860),
        "Alif E8, arena in DTCM": (2_115_966, 5_450_871, 7_774_827, 458_240),
    },
    "cortex-m85": {"Renesas RA8D1": tuple(480e6 / rate for rate in (288.611, 117.948, 74.665, 1884.138))},
}

# None of these is fitted to. All are from a Cortex-M55.
KWS_OPERATORS = {0: 347_648, 1: 217_892, 2: 219_939, 9: 14_889, 10: 397, 11: 1_802, 12: 2_199}  # by number
_MAP, _IMAGE, _ROW = (1, 32, 32, 64), (1, 3, 224, 224), (4096,)
KERNELS = (  # the operator, its input and output types, its operands' shapes with the output last, and cycles
    ("CONV_2D", "int8", "int8", (_MAP, (64, 3, 3, 64), _MAP), 7_704_705),
    ("CONV_2D", "int16", "int16", (_MAP, (64, 3, 3, 64), _MAP), 31_782_453),
    ("CONV_2D", "int8", "int8", (_MAP, (64, 1, 1, 64), _MAP), 1_724_089),
    ("DEPTHWISE_CONV_2D", "int8", "int8", (_MAP, (1, 3, 3, 64), _MAP), 1_751_452),
    ("FULLY_CONNECTED", "int8", "int8", ((1, 512), (256, 512), (1, 256)), 105_789),
    ("FULLY_CONNECTED", "int16", "int16", ((1, 512), (256, 512), (1, 256)), 137_985),
    ("AVERAGE_POOL_2D", "int8", "int8", (_MAP, _MAP), 2_153_880),
    ("AVERAGE_POOL_2D", "int16", "int16", (_MAP, _MAP), 2_445_830),
    ("ADD", "int8", "int8", (_ROW,) * 3, 61_572),
    ("MUL", "int8", "int8", (_ROW,) * 3, 22_643),
    ("MUL", "int16", "int16", (_ROW,) * 3, 28_746),
    ("cortex_m::quantize_per_tensor", "float32", "int8", (_IMAGE, _IMAGE), 1_365_831),
)


def cpu_nodes(model):
    return read_vela_tflite((SOURCES / f"mlperf_{model}.tflite").read_bytes(), model, None).nodes


def kernel_node(operator, source, target, shapes):
    first, *others, last = shapes
    has_weights = "CONV" in operator or "CONNECTED" in operator
    others = (
        OperandType(s, "int8", int(np.prod(s))) if has_weights else OperandType(s, source) for s in others
    )
    options = {"strideH": 1, "strideW": 1, "filterHeight": 3, "filterWidth": 3}
    signature = Signature((OperandType(first, source), *others), (OperandType(last, target),), options)
    return CpuOperator(operator, operator, (), (), signature=signature)


def fit(counts, cycles):
    """By relative error. `cycles` has a row for each place, and a column for each model."""
    matrix = (counts / cycles[..., None]).reshape(-1, counts.shape[-1])
    return np.linalg.lstsq(matrix, np.ones(len(matrix)))[0]


def main():
    counts = np.array([np.sum(list(map(cpu_instructions, cpu_nodes(model))), 0) for model in MODELS])
    rows = []
    for core, places in WHOLE_MODELS.items():
        cycles = np.array(list(places.values()))
        rates = fit(counts, cycles).round(2)
        (ROOT / "configs" / "cpus" / f"{core}.toml").write_text(
            "# Fitted by `python -m benchmarks.cpu.silicon` to the cycles of the MLPerf Tiny models on\n"
            f"# {'; '.join(places)}.\n"
            f"cycles_per_instruction = {rates[0]}\ncycles_per_constant_byte = {rates[1]}\n"
        )
        left_out = [
            row @ fit(np.delete(counts, n, 0), np.delete(cycles, n, 1)) for n, row in enumerate(counts)
        ]
        for place, measured in places.items():
            errors = zip(counts @ rates / measured - 1, np.divide(left_out, measured) - 1, strict=True)
            rows.append([f"{core}, {place}", *(f"{a:+.0%} ({b:+.0%})" for a, b in errors)])
    print_table("Whole models, and in brackets with each left out of the fit", ["Measured on", *MODELS], rows)

    kws = cpu_nodes("kws")
    checks = [(kws[number], cycles) for number, cycles in KWS_OPERATORS.items()]
    checks += [(kernel_node(*kernel), cycles) for *kernel, cycles in KERNELS]
    rows = [
        [
            f"{node.operator}, {node.signature.outputs[0].type}",
            f"{cycles:,}",
            f"{cpu_cycles(node, 'cortex-m55') / cycles - 1:+.0%}",
        ]
        for node, cycles in checks
    ]
    print_table("Single operators, not fitted to", ["Operator", "Cycles measured", "Error"], rows)


if __name__ == "__main__":
    main()
