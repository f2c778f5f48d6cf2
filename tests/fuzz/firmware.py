"""The cases for firmware: damaged ELF files, and a driver that writes anything to the NPU's registers."""

import shutil
import struct

import npusim
from npusim import isa
from npusim.device import AddressMap, Device, RegisterFile, Segment
from npusim.device.pmu import PmuRegister, event_names
from npusim.device.registers import Register
from npusim.firmware import thumb
from npusim.firmware.image import read_image
from npusim.firmware.jobs import job_findings, workloads
from npusim.firmware.platform import choose_platform
from npusim.hardware.board import BOARDS
from npusim.program import Stream
from npusim.report.boot import boot_json, show_boot
from npusim.report.boot_trace import boot_trace
from tests.fuzz import mutations
from tests.test_branches import LOOP, linked

BOOTED = (
    0.03  # the share of images that also go to QEMU, if there is one, which costs a hundred times as much
)

_START, _CODE, _TEXT = 0x1000_0000, 0x20, 0x100  # where it is loaded, and offsets from there and in the file
_PROGRAM = (
    *(0x4805, 0x6801, 0x2101, 0x6081),  # read the NPU's ID, and start it
    *(0x4804, 0x6001, 0xBF20),  # write to the UART, and wait for an event
    *(0x2003, 0x4679, 0xBEAB, 0xE7FE, 0),  # print a byte by semihosting, and loop
    *(0x2000, 0x5810, 0x3000, 0x4930),  # the two addresses
)


def elf(payload):
    """A vector table, a few instructions and a model, with symbols."""
    vectors = struct.pack("<8I", 0x3000_8000, *[_START + _CODE + 1] + [_START + _CODE + 21] * 6)
    text = vectors + struct.pack(f"<{len(_PROGRAM)}H", *_PROGRAM) + payload
    names = b"\0.text\0.symtab\0.strtab\0$t\0$d\0main.cc\0_ZN3app4mainEi\0ethosu_invoke_v3\0_exit\0"
    symbols = bytes(16) + b"".join(
        struct.pack("<3IBBH", names.index(name), _START + at, size, kind, 0, 1)
        for name, at, size, kind in (
            *((b"main.cc", 0, 0, 4), (b"$t", _CODE, 0, 0), (b"$d", _CODE + 24, 0, 0)),
            *((b"_ZN", _CODE + 1, 8, 2), (b"ethosu", _CODE + 9, 10, 0x12), (b"_exit", _CODE + 21, 0, 0x12)),
        )
    )
    sections, at = bytes(40), _TEXT
    for name, kind, flags, content, link in (1, 1, 6, text, 0), (7, 2, 0, symbols, 3), (15, 3, 0, names, 0):
        sections += struct.pack("<10I", name, kind, flags, _START, at, len(content), link, 0, 4, 16)
        at += len(content)
    fields = 2, 40, 1, _START + _CODE + 1, 52, 84, 0x500_0200, 52, 32, 1, 40, 4, 3
    header = b"\x7fELF\1\1\1".ljust(16, b"\0") + struct.pack("<2H5I6H", *fields)
    segment = struct.pack("<8I", 1, _TEXT, _START, _START, len(text), len(text), 5, 4)
    return (header + segment + sections).ljust(_TEXT, b"\0") + text + symbols + names


def image(trial):
    path = trial.write("image.elf", mutations.binary(trial.random, elf(trial.seed("payload")[:160])))
    mutant = read_image(path)
    trial.reached.append("read")
    places = [*mutant.instructions(thumb.WFE), *(symbol.address for symbol in mutant.matching("*:*"))]
    _ = [mutant.where(address) for address in places]
    choose_platform(mutant, [], None, None)
    trial.reached.append("decoded")
    if trial.random.random() < BOOTED and shutil.which("qemu-system-arm"):
        result = npusim.boot(path, profile=True, cycle_limit=2000, marks=["*"][: len(mutant.symbols)])
        trial.reached.append("ran")
        boot_json(result), boot_trace(result), show_boot(result, None)


def registers(trial):
    """Sound jobs, with a few accesses changed and others put between them."""
    random = trial.random
    npu, sequence, constants, _ = random.choice(random.choice(list(trial.seeds.excerpts.values())))
    command_set, board = isa.command_set(npu), BOARDS["corstone-300"]
    signals = [(command_set[name], random.getrandbits(1) << 32) for name in ("OP_IRQ", "OP_PMU_MASK")]
    for signal in random.sample(signals, random.choice((0, 0, 1, 2))):
        at = random.randrange(len(sequence) + 1)
        sequence = [*sequence[:at], signal, *sequence[at:]]
    commands = b"".join(mutations.encoded(*each) for each in sequence) + command_set["OP_STOP"].encode(1)
    if npu.is_u85 and random.random() < 0.3:
        commands = mutations.binary(random, linked(*LOOP)) if random.random() < 0.5 else linked(*LOOP)
        commands = commands[: len(commands) // 4 * 4]
    payload = Stream(npu, commands, {}, (), ()).payload
    flash, sram = (board.address_map[name].address for name in ("qspi", "sram"))
    memory = Device(npu, AddressMap([Segment("qspi", flash, 1 << 19, False), Segment("sram", sram, 1 << 19)]))
    memory.write(flash, payload)
    memory.write(flash + 0x8000, constants)
    file = RegisterFile(npu, memory, lambda name, port: npusim.System().memory(port))

    pmu = file.size - 0x1000
    script = [(Register.AXI_LIMIT + 4 * n, random.choice((4, 0x1F3F0001))) for n in range(6)]
    script += (Register.QBASE, flash + 32), (Register.QSIZE, len(commands)), (Register.REGIONCFG, 3)
    script += (
        (Register.BASEP + 8 * n, base) for n, base in enumerate((flash + 0x8000, sram, sram + 0x40000))
    )
    script += (pmu + PmuRegister.PMEVTYPER, random.choice(list(event_names(npu)))), (Register.QCONFIG, 2)
    script += (pmu + PmuRegister.PMEVCNTR, -random.randrange(99)), (pmu + PmuRegister.PMCR, 1)
    script += (pmu + PmuRegister.PMCNTENSET, -1), (pmu + PmuRegister.PMINTSET, 1), (Register.CMD, 1)
    for offset, value in script * 2:
        if random.random() < 0.04:
            other = random.choice(
                [*Register, *(pmu + each for each in PmuRegister), random.randrange(file.size)]
            )
            file.write(other // 4 * 4, mutations.number(random, file.read(other // 4 * 4), 32))
        file.write(offset, mutations.number(random, value, 32) if random.random() < 0.04 else value)
        assert 0 <= file.read(offset) < 1 << 32
        file.advance(random.choice((0, 1, random.randrange(999), file.next_event or 1 << 50)))
    trial.reached.append("read")
    while file.is_running:
        file.advance(file.next_event)
    for run, workload in zip(file.runs, workloads(file.runs, npu, "", memory), strict=True):
        list(job_findings(run, workload, board))
        _ = workload and workload.timing
    trial.reached += ["ran"] * any(run.is_finished for run in file.runs)
