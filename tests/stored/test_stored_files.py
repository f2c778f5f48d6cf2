"""Do files stored with earlier releases still open whole? Never rewrite those in this folder."""

import json
from pathlib import Path

import numpy as np

import npusim
from npusim.hardware.board import find_board
from npusim.hardware.npu import NPUS
from npusim.hardware.settings import flattened
from npusim.hardware.system import resolve_system
from npusim.study.result import read_result
from npusim.study.sweep import read_study

HERE = Path(__file__).parent


def test_a_version_1_result(tmp_path):
    stored = HERE / "result_v1.json"
    assert read_result(stored).layers[0].name == "conv"
    (tmp_path / "later.json").write_text(json.dumps(json.loads(stored.read_text()) | {"later": 1}))
    assert read_result(tmp_path / "later.json") == read_result(stored)


def test_a_version_1_result_keeps_every_value_and_gains_the_parts_of_its_latency(tmp_path):
    stored = json.loads((HERE / "result_v1.json").read_text())
    stored["untimed"] = [{"name": "scores", "operator": "DEQUANTIZE"}]
    (tmp_path / "old.json").write_text(json.dumps(stored))
    result = read_result(tmp_path / "old.json")
    kept = flattened(json.loads(result.to_json())) | {"schema_version": 1}
    assert {key: kept[key] for key in flattened(stored)} == flattened(stored)
    assert (result.npu_ms, result.cpu_ms, result.driver_ms) == (stored["latency_ms"], 0, 0)
    assert [(each.operator, each.cycles) for each in result.cpu_operators] == [("DEQUANTIZE", None)]


def test_a_version_2_result():
    result = read_result(HERE / "result_v2.json")
    assert json.loads(result.to_json()).items() >= json.loads((HERE / "result_v2.json").read_text()).items()
    assert result.driver_ms and result.energy_uj and result.cpu_operators[0].reason and result.board_check


def test_a_version_1_system():
    system = resolve_system("ethos-u85-256", HERE / "system_v1.toml")
    sram, ext = system.sram, system.ext
    assert (system.clock_mhz, system.memory_mode) == (400, "Shared_Sram")
    assert (sram.size, sram.ports, sram.read_latency) == (2**20, 1, 16)
    assert (ext.read_latency, ext.write_latency, ext.bandwidth, ext.burst_bytes) == (60, 30, 0.97, 64)
    assert (ext.max_reads, ext.max_writes, ext.pulse_on, ext.pulse_off) == (4, 2, 900, 100)


def test_a_version_2_system():
    system = resolve_system("ethos-u55-256", HERE / "system_v2.toml")
    constants, arena, cache = (system.home(area) for area in ("constants", "arena", "cache"))
    assert (constants.name, constants.port, constants.writable, constants.bandwidth) == (
        "mram",
        "ext",
        False,
        0.97,
    )
    assert (arena.name, arena.size, arena.read_latency) == ("sram", 2 << 20, 29)
    assert (cache.name, cache.port, cache.size, system.clock_mhz) == ("dtcm", "sram", 262_144, 400)


def test_a_version_3_system():
    system = resolve_system("ethos-u55-256", HERE / "system_v3.toml")
    timing, psram = system.changed(NPUS["ethos-u55-256"]).timing, system.memory("psram")
    assert (system.cpu.core, system.cpu_mhz, system.cpu.driver_cycles) == ("cortex-m85", 800, 1500)
    assert (timing.bus_bytes, timing.sram.max_reads) == (16, 8)
    assert (system.energy.mac_pj, system.energy.cpu_idle_mw) == (0.25, 1.5)
    assert (psram.either_port, psram.read_pj, psram.write_pj) == (True, 30, 40)


def test_a_version_1_board():
    board = find_board(HERE / "board_v1.toml")
    system, stated = board.system(board.npu()), board.stated_system(board.npu())
    assert (board.title, board.npu().name, board.vela.memory_mode) == (
        "A stored board",
        "ethos-u55-64",
        "Sram_Only",
    )
    assert (system.clock_mhz, system.cpu.driver_cycles, system.sram.size) == (200, 1000, 512 << 10)
    assert (stated.memory("flash").bandwidth, system.memory("flash").bandwidth) == (1, 0.5)
    assert (system.board_check.against, system.board_check.worst) == ("3 networks", 0.1)


def test_a_version_1_program():
    program = npusim.load(HERE / "program_v1.npz")
    (tensor,) = program.inputs
    assert (tensor.name, tensor.dtype, tensor.scale, tensor.zero_point) == ("pixels", np.uint8, 0.5, 3)
    x = np.arange(200, 224, dtype=np.uint8).reshape(2, 3, 4)
    np.testing.assert_array_equal(npusim.Simulator(program).run([x])[0], x.transpose(2, 0, 1), strict=True)


def test_a_version_2_program():
    program = npusim.load(HERE / "program_v2.npz")
    assert {(layer.name, layer.source) for layer in program.streams[0].layers.values()} == {
        ("turn", "net.py:7")
    }
    x = np.arange(200, 224, dtype=np.uint8).reshape(2, 3, 4)
    (output,) = npusim.Simulator(program).run([x.transpose(1, 0, 2)])  # its input has the dim order (1, 0, 2)
    np.testing.assert_array_equal(output, x.transpose(2, 0, 1), strict=True)


def test_a_version_1_study():
    study = read_study(HERE / "study_v1.toml")
    assert (study.npu, study.system, study.memory_mode) == ("ethos-u55-128", "ideal", "Sram_Only")
    assert (study.models, study.overrides) == ([HERE / "program_v1.npz"], {"clock_mhz": 400})
    assert [list(each.values()) for each in study.combinations()] == [[1, 16], [1, 32], [2, 16], [2, 32]]
    assert len(study.limits()) == 1


def test_a_version_2_study():
    study = read_study(HERE / "study_v2.toml")
    assert (study.board, study.overrides) == (str(HERE / "board_v1.toml"), {"energy.mac_pj": 0.5})
    assert study.combinations() == [{"npu.bus_bytes": 8}, {"npu.bus_bytes": 16}]
    assert [goal.limit for goal in study.limits()] == [2000]
