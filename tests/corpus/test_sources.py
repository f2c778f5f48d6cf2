"""Every source model of the corpus equals its oracle, for every NPU and with --optimise Size."""

import subprocess
import zlib

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import npusim
from npusim.hardware.npu import NPUS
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


def matrix():
    """Usually each model gets one build, and the commit decides which."""
    head = subprocess.run("git rev-parse HEAD", shell=True, cwd=ROOT, capture_output=True).stdout
    for turn, entry in enumerate(entries("source"), zlib.crc32(head)):
        for index, (name, build) in enumerate(BUILDS.items()):
            yield cell(entry["file"], *build, usual=index == turn % len(BUILDS), id=f"{entry['name']}-{name}")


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
