"""The sound files that mutants are made from. They are tiny, so that a case takes milliseconds."""

import io
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

import npusim
from benchmarks.cpu.tflite_cases import Cases, types_of
from examples.tflite_builder import Quantisation
from npusim import isa
from npusim.formats.flatbuffer import flatbuffer
from npusim.hardware.npu import Family, Npu, find_npu
from npusim.hardware.system import resolve_system
from npusim.hardware.vela_ini import to_vela_ini
from npusim.host.vela import compile_model
from npusim.isa.encoding import Command
from npusim.operations import Dma, Kernel
from npusim.study.result import Result, Run
from npusim.timing.cpu.operators import TFLITE_MICRO
from tests.differential import graphs
from tests.formats.containers import BOOL, FLOAT, Pte, c_source, delegate_blob, ptd
from tests.support.operators import Operators
from tests.support.paths import ROOT
from tests.tosa import operators as tosa
from tests.tosa.graph import Graph
from tests.weights.streams import weighted_kernels

U55, U65, U85 = (find_npu(f"ethos-{name}") for name in ("u55-128", "u65-512", "u85-256"))
BUILDS = {  # and their memory modes
    U55: "Shared_Sram",
    U65: "Dedicated_Sram",
    U85: "Dedicated_Sram",
    find_npu("ethos-u55-32"): "Sram_Only",
    find_npu("ethos-u85-2048"): "Sram_Only",
}
SHAPE = (1, 6, 5, 19)

Commands = list[tuple[Command, int]]  # each with its operand


class Excerpt(NamedTuple):
    """A few operations of a stream, behind the registers as they then stood."""

    npu: Npu
    commands: Commands
    constants: bytes
    sizes: dict[int, int]  # of the regions that can be written


class Parameters(NamedTuple):
    npu: Npu
    kernel: Kernel
    weights: list[bytes]
    scales: list[bytes]


@dataclass
class Seeds:
    files: dict[str, list[bytes]]  # by kind
    excerpts: dict[Family, list[Excerpt]]
    parameters: list[Parameters]


def make_seeds(folder, more_models=()):
    """`more_models` are the paths of compiled .tflite files."""
    programs = [
        npusim.load(_every_operation(npu, folder / "all.tflite"), npu, memory_mode=mode)
        for npu, mode in BUILDS.items()
    ]
    programs.append(
        npusim.load(_fast_weights(folder / "fast.tflite"), "ethos-u85-128", memory_mode="Sram_Only")
    )
    excerpts = {family: [] for family in Family}
    for program in programs:
        excerpts[program.npu.family] += [
            excerpt for stream in program.streams for excerpt in _excerpts(stream)
        ]
    parameters = [
        Parameters(program.npu, kernel, *([stream.tobytes() for stream in part] for part in parts))
        for program in programs
        for kernel, *parts in weighted_kernels(program)
    ]
    files = _containers(folder) | _settings()
    files["tflite"] += [path.read_bytes() for path in more_models]
    return Seeds(files, excerpts, parameters)


def _every_operation(npu, path):
    m, outputs = Operators(), []
    for dtype in ("int8", "int16"):
        x = m.input(SHAPE, dtype)
        outputs += [
            m.conv(x, 9, 3, stride=2),
            m.conv(m.input((1, 7, 9, 3), dtype), 20, (3, 2), dilation=2),
            m.depthwise(x, 3),
            m.transpose_conv(x, 5, 3, 2, "SAME"),
            m.fully_connected(m.input((1, 40), dtype), 33),
            m.pool(x, "MAX", 2, stride=2),
            m.pool(x, "AVERAGE", 3, padding="SAME"),
            m.reduce(x, "MEAN", (1, 2)),
            m.add(x, m.like(x, (1, 1, 5, 19))),
            m.unary(m.binary(x, m.random_constant((), dtype), "MUL"), "TANH"),
            m.unary(x, "ABS"),
            m.leaky_relu(x, 0.125),
            m.resize(x, "BILINEAR", (12, 10)),
            m.resize(x, "NEAREST_NEIGHBOR", (12, 10)),
            m.transpose(x, (0, 2, 1, 3)),
            m.pad(x, [(0, 0), (1, 2), (0, 1), (0, 0)]),
        ]
    x = m.input(SHAPE)
    outputs += [
        m.softmax(m.input((3, 10))),
        graphs.shaped_conv(m, m.input((1, 2, 2, 64)), 32, 1, pruned=True),
    ]
    if npu.family is Family.U85:
        outputs += [
            m.matmul(m.input((2, 5, 20)), m.input((2, 20, 7))),
            m.with_runtime_weights(m.input((1, 4, 4, 5)), "CONV_2D", (6, 2, 1, 5)),
            m.arg_max(x, 3),
            m.reverse(x, 2),
            m.transpose(x, (0, 3, 1, 2)),
            m.tile(x, (1, 2, 1, 2)),
            m.select(x, "SELECT", SHAPE),
            m.scatter(m.input((5, 19)), 7),
            graphs.gather(m, m.input((3, 11, 19)), 4, 1),
            graphs.divide(m, m.integers(SHAPE, -999, 999)),
            graphs.compare_close_values(m, x, "GREATER"),
        ]
    return m.save(path, *outputs)


def _fast_weights(path):
    """Layers that wait for their weights, with few enough distinct values for each size of table."""
    m = Operators()
    x = m.input((1, 2, 2, 256))
    return m.save(path, *(graphs.shaped_conv(m, x, 200, 1, clusters=count) for count in (3, 15, 0)))


def _excerpts(stream):
    """One for each kernel or DMA, with the DMAs and chains around it. Every third also has what follows."""
    constants = stream.regions[0].buffer.content
    arena, fast = stream.regions[1], stream.regions[2]
    sizes = {1: arena.size} | ({2: fast.size} if fast.buffer is not arena.buffer else {})
    parsed = list(isa.command_set(stream.npu).parse(stream.commands))
    operations = [operation for operation in stream.operations if isinstance(operation, Kernel | Dma)]
    for index in range(len(operations)):
        first, last = index, min(index + (3 if index % 3 == 0 else 0), len(operations) - 1)
        while first and index - first < 2 and not _is_stored(operations[first - 1]):
            first -= 1
        while last + 1 < len(operations) and last - index < 3 and not _is_stored(operations[last]):
            last += 1
        start, end = operations[first].offset, operations[last].offset
        registers = {c.code: (c, operand) for at, c, operand in parsed if at < start and not c.is_action}
        rest = [(command, operand) for at, command, operand in parsed if start <= at <= end]
        yield Excerpt(stream.npu, [*registers.values(), *rest], constants, sizes)


def _is_stored(operation):
    return isinstance(operation, Kernel) and any(role == "OFM" for role, _, _ in operation.maps())


def _containers(folder):
    m = Operators()
    x = m.input((1, 4, 4, 3), name="image")
    plain = m.save(folder / "plain.tflite", m.unary(m.conv(x, 4, 3, name="features"), "TANH")).read_bytes()
    m = Operators()
    x = m.conv(m.delay_line(m.input((1, 2, 3, 4)), 3), 4, 1)
    y = m.operator("DEQUANTIZE", [x], x.sample, to=Quantisation("float32"))
    hosted = m.save(folder / "hosted.tflite", y).read_bytes()

    builds = [compile_model(plain, npu) for npu in (U55, U85)]
    separate = compile_model(plain, U65, flags=["--cop-format", "COP2", "--separate-io-regions"]).model
    raw = compile_model(plain, U55, flags=["--output-format", "raw"]).model
    program = npusim.load(folder / "plain.tflite", U55)
    program.save(folder / "saved.npz")
    payload = program.streams[0].payload
    simulator, inputs = npusim.Simulator(program), [np.zeros((1, 4, 4, 3), np.int8)]
    run = Run.of(program, inputs, simulator.run(inputs), 0)
    return {
        "tflite": [*(build.model for build in builds), separate],
        "cpu": [compile_model(hosted, U55).model],
        "source": list(_cpu_operators()),
        "database": [build.database for build in builds],
        "npz": [raw, (folder / "saved.npz").read_bytes()],
        "pte": [*(_pte(raw, in_segments) for in_segments in (False, True)), _pte_with_state(raw)],
        "bundle": [_bundle(raw)],
        "named pte": [_pte(raw, True, external=["weight_data"])],
        "ptd": [ptd({"other": bytes(5), "weight_data": np.load(io.BytesIO(raw))["weight_data"].tobytes()})],
        "tosa": [_tosa()],
        "payload": [payload, separate[separate.index(b"COP2") :]],
        "constants": [program.streams[0].regions[0].buffer.content],
        "array": [c_source(builds[0].model).encode(), c_source(payload, spell=str).encode()],
        "result": [Result.of(simulator.time(), run).to_json().encode()],
        "npy": [_npy(array) for array in (inputs[0], inputs[0][0].T.copy().T, np.stack(inputs * 2))],
        "bin": [inputs[0].tobytes()],
    }


def _pte(raw, in_segments, external=()):
    pte = Pte()
    source, result = pte.tensor((1, 4, 4, 3), FLOAT), pte.tensor((1, 4, 4, 4))
    quantised = pte.edge("quantize", source, pte.tensor((1, 4, 4, 3)), 0.1, 3)
    pte.delegate(delegate_blob(raw, external=external), [quantised, result])
    output = pte.edge("dequantize", result, pte.tensor((1, 4, 4, 4), FLOAT), 0.01, 0)
    return pte.pack([source], [output], "--accelerator-config=ethos-u55-128", in_segments)


def _bundle(raw):
    def values(shape):
        tensor = {0: np.int8(FLOAT), 1: np.int32(shape), 2: np.ones(shape, np.float32).tobytes()}
        return [{0: np.uint8(1), 1: tensor}]

    case = {0: values((1, 4, 4, 3)), 1: values((1, 4, 4, 4))}
    return flatbuffer({1: [{0: "forward", 1: [case]}], 2: _pte(raw, False)}, b"BP08")


def _tosa():
    g = Graph()
    x = tosa.table(g, tosa.rescale(g, tosa.conv(g, g.input((1, 4, 4, 3), "int8"), 4, (3, 3)), "int8", 40))
    g.output(tosa.binary(g, "BITWISE_XOR", x, tosa.negate(g, x)))
    return bytes(g.serialize())


def _cpu_operators():
    """A small source model for each operator that has a cost."""
    for operator in TFLITE_MICRO:
        for seed in count():
            (cases := Cases(operator, types_of(operator)[0], seed)).add_case()
            if len(cases.file) < 1 << 14:
                yield cases.file
                break


def _pte_with_state(raw):
    """If its condition holds, it runs its delegate on its state. It gives a view, and keeps its input."""
    pte = Pte()
    state, source = (
        pte.tensor((1, 3, 4, 4), at=0, order=(0, 2, 3, 1)),
        pte.tensor((1, 3, 4, 4), at=48, order=(0, 2, 3, 1)),
    )
    condition, result, flat = pte.tensor((), BOOL), pte.tensor((1, 4, 4, 4), at=96), pte.tensor((64,))
    pte.jump_unless(condition, 2)
    pte.delegate(delegate_blob(raw), [state, result])
    pte.call(1, 0, [state, source, pte.value(3, {}), state])
    pte.call(1, 1, [result, pte.value(7, {0: np.int64([pte.value(2, {0: np.int64(-1)})])}), flat])
    pte.operators, pte.planned_sizes = [{0: "aten::copy_"}, {0: "executorch_prim::et_view"}], [0, 160]
    pte.move(pte.tensor((64,), at=96), moved := pte.tensor((64,)))
    return pte.pack([source, pte.value(2, {}), condition], [flat, moved])


def _npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def _settings():
    inherits = "[System_Config.base]\ncore_clock=1e9 ; Hz\n"
    inis = (to_vela_ini(resolve_system(npu), npu) for npu in (U55, U65, U85))
    return {
        "system": [
            path.read_bytes()
            for path in sorted([*ROOT.glob("configs/systems/*.toml"), *ROOT.glob("tests/stored/system_*")])
        ],
        "ini": [
            (inherits + ini.replace("]\n", "]\ninherit=System_Config.base\n", 1)).encode() for ini in inis
        ],
        "board": [path.read_bytes() for path in sorted(ROOT.glob("configs/boards/*.toml"))],
        "study": [path.read_bytes() for path in sorted(ROOT.glob("configs/studies/*.toml"))],
    }
