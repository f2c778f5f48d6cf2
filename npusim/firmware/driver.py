"""Why Arm's core driver refuses a job. It says little itself, and the NPU sees nothing of such a job."""

from collections.abc import Iterator
from dataclasses import dataclass

from npusim.checks.finding import Finding, Kind
from npusim.checks.preflight import preflight
from npusim.device.registers import RegisterFile
from npusim.errors import NpusimError
from npusim.firmware.cpu import Cpu
from npusim.firmware.image import Image
from npusim.firmware.memory import BoardBus
from npusim.firmware.thumb import LR, SP
from npusim.formats.limits import MAX_STREAM_BYTES
from npusim.formats.payload import read_payload
from npusim.hardware.npu import ALIGNMENT, Family
from npusim.hardware.system import System
from npusim.operations import REGIONS
from npusim.program import FAST_SCRATCH, Program, Stream

# Each takes the driver, the payload and its size, the regions' addresses, their sizes and their number.
_INVOKE, _INVOKE_ASYNC = "ethosu_invoke_v3", "ethosu_invoke_async"
_INIT = "ethosu_init"  # takes the driver, the NPU's address, and the fast memory's address and size


@dataclass(frozen=True)
class _Invocation:
    function: str
    caller: int
    payload: tuple[int, int]  # address and size
    regions: tuple[tuple[int, int], ...]  # likewise
    was_busy: bool
    jobs_before: int


class DriverWatch:
    """It knows the driver's functions by their names, so it sees nothing in an image without symbols."""

    def __init__(self, image: Image, cpu: Cpu, bus: BoardBus, npu: RegisterFile) -> None:
        self._image, self._cpu, self._bus, self._npu = image, cpu, bus, npu
        self._entries = {s.address: s.linker_name for s in image.named(_INIT, _INVOKE, _INVOKE_ASYNC)}
        self._fast_memory: int | None = None  # its size, which may be 0, once the driver has started
        self._pending: _Invocation | None = None
        self._findings: dict[Finding, None] = {}
        for address in self._entries:
            cpu.add_breakpoint(address)

    def visit(self) -> None:
        """The CPU is about to execute the instruction at its PC."""
        r, function = self._cpu.registers, self._entries.get(self._cpu.pc)
        if function == _INIT:
            self._fast_memory = r[3] if r[2] else 0
        elif function:
            outer = self._pending and (self._pending.function, self._pending.jobs_before)
            if function == _INVOKE_ASYNC and outer == (_INVOKE, len(self._npu.runs)):
                return  # one calls the other
            self._settle()
            sizes, count = self._cpu.words(r[SP], 2)
            count = min(count, REGIONS)
            regions = zip(self._cpu.words(r[3], 2 * count)[::2], self._cpu.words(sizes, count), strict=True)
            self._pending = _Invocation(
                function, r[LR] & ~1, (r[1], r[2]), tuple(regions), self._npu.is_running, len(self._npu.runs)
            )

    def findings(self) -> list[Finding]:
        """Once the firmware has run to its end."""
        self._settle()
        if self._fast_memory is not None and not self._npu.resets:
            npu = self._npu.npu
            message = f"{_INIT} gave up without resetting the NPU, so it is not built for {npu}"
            other = "ethos-u65-256" if npu.family is Family.U55 else "ethos-u55-128"
            fix = f"name the NPU that it is built for, as in --npu {other}, and compile the model for that"
            self._findings[Finding(Kind.DRIVER, message, fix)] = None
        return list(self._findings)

    @property
    def refusals(self) -> list[Finding]:
        """So far. The last job may yet be started."""
        return list(self._findings)

    def _settle(self) -> None:
        call, self._pending = self._pending, None
        if call and call.jobs_before == len(self._npu.runs):
            who = f"{call.function}, called from {self._image.where(call.caller)}, did not start the NPU"
            unknown = "npusim finds no fault in its arguments", "see what the firmware printed"
            for reason, fix in list(self._reasons(call)) or [unknown]:
                self._findings[Finding(Kind.DRIVER, f"{who}: {reason}", fix)] = None

    def _reasons(self, call: _Invocation) -> Iterator[tuple[str, str]]:
        (address, size), npu = call.payload, self._npu.npu
        if call.was_busy:
            yield "a job was still running", "call ethosu_wait first"
        for what, start in [
            ("the payload", address),
            *((f"region {n}", at) for n, (at, _) in enumerate(call.regions)),
        ]:
            if start % ALIGNMENT:
                yield f"{what} is at {start:#x}", f"align the model and its arena to {ALIGNMENT} bytes"
                break
        needed = call.regions[FAST_SCRATCH][1] if len(call.regions) > FAST_SCRATCH else 0
        if self._fast_memory and needed > self._fast_memory:
            message = f"region 2 has {needed:,} bytes, and the driver's fast memory {self._fast_memory:,}"
            yield message, f"compile for Dedicated_Sram with --arena-cache-size {self._fast_memory}"
        if size > 2 * MAX_STREAM_BYTES or not self._bus.address_map.find(address, size):
            yield (
                f"the payload's {size:,} bytes at {address:#x} are not in memory",
                "check the model's address",
            )
            return
        try:
            payload = read_payload(self._bus.read(address, size), npu)
        except NpusimError as error:
            yield str(error), "check that the model is whole, and was compiled by Vela"
            return
        if payload.header.format == "COP2":
            yield "the payload is COP2, which older drivers do not take", "compile with --cop-format COP1"
        stream = Stream(payload.npu, payload.commands, {}, (), (), header=payload.header)
        for finding in preflight(Program("", payload.npu, (stream,), (), ()), System(), npu):
            yield finding.message, finding.fix
