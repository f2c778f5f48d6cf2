"""Every source model of the corpus equals its oracle, for every NPU and with --optimise Size."""

import subprocess
import zlib

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import npusim
from npusim.hardware.npu import NPUS
from npusim.host.reference import MICRO, Reference
from npusim.operations import Kernel
from tests.corpus.manifest import CORPUS, entries
from tests.support.matrix import cell
from tests.support.paths import ROOT

pytestmark = pytest.mark.corpus

# With dedicated SRAM, Vela schedules for the size of that cache and ignores --optimise.
SIZE = {"vela_flags": ("--optimise", "Size"), "memory_mode": "Shared_Sram"}
BUILDS = {npu: (npu, {}) for npu in NPUS}
BUILDS |= {f"{npu}-size": (npu, SIZE) for npu in ("ethos-u55-128", "ethos-u65-512", "ethos-u85-256")}

Code = schema.BuiltinOperator
VEILS = {Code.SOFTMAX, Code.LOGISTIC, Code.ARG_MAX, Code.CUSTOM}

WAKE_WORD, MISCOMPILED = "micro_wake_word_okay_nabu", "ethos-u85-256-size"  # pinned by a test of its own


def matrix():
    """Usually each model gets one build, and the commit decides which."""
    head = subprocess.run("git rev-parse HEAD", shell=True, cwd=ROOT, capture_output=True).stdout
    for turn, entry in enumerate(entries("source"), zlib.crc32(head)):
        for index, (name, build) in enumerate(BUILDS.items()):
            if (entry["name"], name) != (WAKE_WORD, MISCOMPILED):
                yield cell(
                    entry["file"], *build, usual=index == turn % len(BUILDS), id=f"{entry['name']}-{name}"
                )


def unveiled(source, path):
    """A copy that outputs what the model's last softmax, sigmoid, argmax or detector hides, if any does."""
    model = schema.ModelT.InitFromPackedBuf(source.read_bytes())
    graph = model.subgraphs[0]
    codes = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes]
    veiled = [op.inputs[0] for op in graph.operators if codes[op.opcodeIndex] in VEILS]
    if not veiled:
        return None
    graph.outputs, model.signatureDefs = veiled[-2:], None
    for tensor in graph.tensors:
        if tensor.type == schema.TensorType.UINT8 and tensor.quantization.scale is not None:
            # Vela multiplies uint8 scales in float32 and LiteRT in float64. On 12 bits they agree.
            fraction, exponent = np.frexp(tensor.quantization.scale)
            tensor.quantization.scale = np.ldexp(np.rint(fraction * 2**12), exponent - 12)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


@pytest.mark.parametrize(("source", "npu", "options"), list(matrix()))
def test_source_equals_its_oracle(assert_equals_oracle, tmp_path, source, npu, options):
    runs = assert_equals_oracle(npusim.load(CORPUS / source, npu, **options), source)
    if variant := unveiled(CORPUS / source, tmp_path / "unveiled.tflite"):
        runs = assert_equals_oracle(npusim.load(variant, npu, **options), source, variant)
    compared = [np.stack(tensor) for tensor in zip(*runs, strict=True)]
    assert any(values.min() < values.max() for values in compared), "a constant output shows nothing"


def test_optimising_for_size_initialises_u85_variables_at_other_addresses(shared, tmp_path):
    """The outputs are wrong only until the first state has been shifted out of the model's delay lines."""
    source = unveiled(shared / f"corpus/source/{WAKE_WORD}.tflite", tmp_path / "unveiled.tflite")
    npu, options = BUILDS[MISCOMPILED]
    program = npusim.load(source, npu, **options)
    (setup,) = program.setup
    initialised = {op.output.ofm.address(0, 0, 0) for op in setup.operations if isinstance(op, Kernel)}
    assert len(initialised) == len(program.variables)
    assert initialised != {variable.offset for variable in program.variables}

    simulator, inputs = (
        npusim.Simulator(program),
        [npusim.random_inputs(program, seed) for seed in range(100)],
    )
    with Reference(source, MICRO) as reference:
        equal = [np.array_equal(simulator.run(x), reference.run(x)) for x in inputs]
    assert not equal[0]
    assert all(equal[70:])
