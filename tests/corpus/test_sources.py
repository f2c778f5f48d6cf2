"""Every source model of the corpus equals its oracle, for every NPU and with --optimise Size.

So it does with older releases of Vela, but for their known faults.
"""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import npusim
from npusim.hardware.npu import NPUS
from npusim.host.reference import MICRO, Reference
from npusim.operations import Kernel
from tests.corpus.manifest import CORPUS, entries
from tests.support.matrix import cell, turn
from tests.support.releases import Fault, fault_of, since

pytestmark = pytest.mark.corpus

# With dedicated SRAM, Vela schedules for the size of that cache and ignores --optimise.
SIZE = {"vela_flags": ("--optimise", "Size"), "memory_mode": "Shared_Sram"}
BUILDS = {npu: (npu, {}) for npu in NPUS}
BUILDS |= {f"{npu}-size": (npu, SIZE) for npu in ("ethos-u55-128", "ethos-u65-512", "ethos-u85-256")}

Code = schema.BuiltinOperator
VEILS = {Code.SOFTMAX, Code.LOGISTIC, Code.ARG_MAX, Code.CUSTOM}

WAKE_WORD, MISCOMPILED = "micro_wake_word_okay_nabu", "ethos-u85-256-size"  # pinned by a test of its own

ONE_OF_EACH_FAMILY = ("ethos-u55-128", "ethos-u65-256", "ethos-u85-256")
FAULTS = [
    Fault("micro_wake_word", "u55|u65", "3.12", "4.2"),
    Fault("ssd_mobilenet_v1", "u55|u65", "3.12", "4.5"),
    Fault("nanodet", "u55|u65", "3.12", "4.5", "Vela could not compile"),
    Fault("movenet", "u85", "4.2", "4.2", "Vela could not compile"),
    Fault("dtln_lstm", "u85", "4.2", "4.2", "cannot run the CPU operator UNIDIRECTIONAL_SEQUENCE_LSTM"),
    Fault("ssd_mobilenet_v1|nanodet|seanet_transpose", "u85", "4.2", "4.2"),
    Fault("dtln_lstm", "u85", "4.5", "4.5"),
    Fault("dtln_lstm", "u65|u85", "5.0", "5.0"),
    Fault("nnid_lstm", "u55|u65", "5.0", "5.0"),
]


def matrix():
    """Usually each model gets one build, and the commit decides which."""
    for number, entry in enumerate(entries("source"), turn()):
        for index, (name, build) in enumerate(BUILDS.items()):
            if (entry["name"], name) != (WAKE_WORD, MISCOMPILED):
                usual, mark = (
                    index == number % len(BUILDS),
                    pytest.mark.each_family(name in ONE_OF_EACH_FAMILY),
                )
                yield cell(entry["file"], *build, usual=usual, id=f"{entry['name']}-{name}", marks=[mark])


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
    if fault := fault_of(FAULTS, source, npu):
        with pytest.raises(
            npusim.NpusimError if fault.error else AssertionError, match=fault.error or "differ"
        ):
            assert_equals_oracle(npusim.load(CORPUS / source, npu, **options), source, check=False)
        pytest.xfail("a known fault of this release")
    runs = assert_equals_oracle(npusim.load(CORPUS / source, npu, **options), source)
    if variant := unveiled(CORPUS / source, tmp_path / "unveiled.tflite"):
        runs = assert_equals_oracle(npusim.load(variant, npu, **options), source, variant)
    compared = [np.stack(tensor) for tensor in zip(*runs, strict=True)]
    assert any(values.min() < values.max() for values in compared), "a constant output shows nothing"


@since("5.2")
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
