"""A QEMU process that emulates a Cortex-M55 board, and the three protocols that control it.

They run over socket pairs that it inherits, so no port is opened.
"""

import ctypes
import fcntl
import json
import os
import resource
import select
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from npusim.errors import HostError

PROGRAM = "qemu-system-arm"
NANOSECONDS_AN_INSTRUCTION = 32  # of QEMU's virtual time

# The RAM of QEMU's mps3-an547 machine, by address. Below 0x6000_0000, each has a secure alias.
STOCK_RAM = {0: 0x8_0000, 0x0100_0000: 0x20_0000, 0x2000_0000: 0x8_0000, 0x2100_0000: 0x40_0000}
STOCK_RAM |= {0x2800_0000: 0x80_0000, 0x6000_0000: 0x8000_0000}
ROM = 0x2800_0000  # the one of them that is read-only

# A Corstone-320 has its code at 0x0200_0000, and no option of QEMU adds memory. So it runs on a copy of the
# program, in which one row of the machine's table of RAM is changed: a spare one, which other RAM hides.
_ROW = struct.Struct("<IIii")  # the address, the size, its protection controller and its slot
_SPARE_ROW, _NEW_ROW = (0x2100_0000, 0x40_0000, -1, 3), (0x0200_0000, 0x20_0000, -1, 3)
_ROW_BEFORE = 0x0100_0000, 0x20_0000, 0, 1  # which tells this machine's table from the others
MORE_RAM = STOCK_RAM | dict([_NEW_ROW[:2]])
# In some builds the UART's address and size are data too, and then that moves as well. It only saves time.
_WINDOW = struct.Struct("<QQ")
STOCK_UART, _MOVED_UART = 0x4930_3000, 0x4820_3000

_PATIENCE = 60  # seconds, for an answer from a machine that is stopped
_DRAIN_EVERY = 0.005  # seconds. Waiting on the pipes would cost two context switches for each character
_PIPE_BYTES = 1 << 20
_PR_SET_PDEATHSIG = 1

Sink = Callable[[bytes], object]


class QemuDiedError(HostError):
    """Its message is what QEMU wrote as it ended."""


def find_qemu() -> str:
    if sys.platform != "linux":
        raise HostError("booting firmware needs Linux; on Windows use WSL, and on macOS a container")
    wanted = os.environ.get("NPUSIM_QEMU") or PROGRAM
    if found := shutil.which(wanted):
        return found
    raise HostError(
        f"booting firmware needs {wanted}, which was not found; install it with `apt-get install {PROGRAM}`"
        " or your system's like, or name the program in NPUSIM_QEMU"
    )


class Qemu:
    """It starts stopped. `uart` gets what UART0 sends, and any `log` a record of the code that runs."""

    def __init__(self, resources: ExitStack, uart: Sink, log: Sink | None, *, more_ram: bool) -> None:
        program = find_qemu()
        self.uart = STOCK_UART  # its address
        self._errors = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._sinks: dict[int, Sink] = {}
        self._sockets: dict[str, socket.socket] = {}
        self._received = {name: bytearray() for name in ("gdb", "qtest", "qmp")}
        with ExitStack() as handed_over:
            inherited: list[int] = []

            def hand_over(descriptor: int) -> int:
                handed_over.callback(os.close, descriptor)
                inherited.append(descriptor)
                return descriptor

            arguments = [program, *_OPTIONS]
            for name in self._received:
                ours, theirs = socket.socketpair()
                self._sockets[name] = resources.enter_context(ours)
                ours.settimeout(_PATIENCE)
                arguments += "-chardev", f"socket,id={name},fd={hand_over(theirs.detach())}"
            arguments += "-chardev", f"file,id=uart,path=/dev/fd/{hand_over(self._pipe(resources, uart))}"
            if log:
                arguments += (
                    "-d",
                    "in_asm,exec,nochain",
                    "-D",
                    f"/dev/fd/{hand_over(self._pipe(resources, log))}",
                )
            if more_ram:
                copy, self.uart = _with_more_ram(Path(program))
                program = f"/proc/self/fd/{hand_over(copy)}"
            self._process = _start(program, arguments, inherited, self._errors.fileno())
            resources.callback(self._process.wait)
            resources.callback(self._process.kill)

    def _pipe(self, resources: ExitStack, sink: Sink) -> int:
        """Gives the end to write to."""
        ours, theirs = os.pipe()
        resources.callback(os.close, ours)
        os.set_blocking(ours, False)
        with suppress(OSError):  # a smaller one is only slower
            fcntl.fcntl(ours, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._sinks[ours] = sink
        return theirs

    def connect(self) -> None:
        """Wait until it has started, which takes a tenth of a second."""
        try:
            self._receive("qmp", b"\n")
        except QemuDiedError as error:
            raise HostError(f"QEMU did not start, and 7.2 or later is needed: {error}") from None
        self.qmp("qmp_capabilities")
        self.gdb(
            "qSupported", "qXfer:features:read:target.xml:0,ffb"
        )  # until then, it takes us for an old gdb

    def gdb(self, *packets: str) -> list[str]:
        """GDB's remote protocol sees the machine as the CPU does."""
        self._send("gdb", b"".join(map(_packet, packets)))
        return [self._gdb_reply() for _ in packets]

    def qtest(self, *commands: str) -> list[str]:
        """QEMU's test protocol reaches devices and interrupt lines, and moves memory quickly."""
        self._send("qtest", "".join(f"{command}\n" for command in commands).encode())
        replies = [self._receive("qtest", b"\n").decode().rstrip() for _ in commands]
        for command, reply in zip(commands, replies, strict=True):
            if not reply.startswith("OK"):
                raise HostError(f"this QEMU refuses `{command[:100]}`: {reply}")
        return [reply[3:] for reply in replies]

    def qmp(self, command: str, arguments: Mapping[str, Any] | None = None) -> Any:
        self._send("qmp", json.dumps({"execute": command, "arguments": arguments or {}}).encode())
        while (line := self._receive("qmp", b"\n")).startswith(b'{"timestamp"'):  # an event
            pass
        if "return" not in (reply := json.loads(line)):
            raise HostError(f"this QEMU refuses {command}: {reply}")
        return reply["return"]

    def resume(self, *packets: str, deadline: float) -> str:
        """Send packets, of which the last starts the CPU. Gives the reply that says why it stopped."""
        self._send("gdb", b"".join(map(_packet, packets)))
        for _ in packets[1:]:
            self._gdb_reply()
        replies, is_late, had_output = select.poll(), False, False
        replies.register(self._sockets["gdb"], select.POLLIN)
        while b"#" not in self._received["gdb"]:
            if replies.poll(0 if had_output else 1000 * _DRAIN_EVERY):
                self._read("gdb")
            elif time.monotonic() > deadline + _PATIENCE:
                raise HostError("QEMU does not stop")
            elif time.monotonic() > deadline and not is_late:
                self._send("gdb", b"\x03")
                is_late = True
            had_output = self.drain() > _PIPE_BYTES // 4
        self.drain()
        return self._gdb_reply()

    def drain(self) -> int:
        """Pass on what has come through the pipes. Gives the number of bytes."""
        count = 0
        for pipe, sink in self._sinks.items():
            try:
                data = os.read(pipe, _PIPE_BYTES)
            except BlockingIOError:
                continue
            sink(data)
            count += len(data)
        return count

    def _gdb_reply(self) -> str:
        body = self._receive("gdb", b"#", trailer=2)
        return body[body.index(b"$") + 1 : -3].decode()

    def _send(self, name: str, data: bytes) -> None:
        try:
            self._sockets[name].sendall(data)
        except OSError:
            raise self._death() from None

    def _receive(self, name: str, end: bytes, trailer: int = 0) -> bytes:
        received, searched = self._received[name], 0
        while not 0 <= (index := received.find(end, searched)) < len(received) - trailer:
            searched = len(received) if index < 0 else index
            self._read(name)
        message = bytes(received[: index + 1 + trailer])
        del received[: len(message)]
        return message

    def _read(self, name: str) -> None:
        try:
            data = self._sockets[name].recv(1 << 18)
        except OSError:
            data = b""
        if not data:
            raise self._death()
        self._received[name] += data

    def _death(self) -> QemuDiedError:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self.drain()
        self._errors.seek(0)
        lines = [line for line in self._errors.read().decode(errors="replace").split("\n") if line.strip()]
        said = "; ".join(line for line in lines if "warning:" not in line)[:1000]
        status = self._process.poll()
        return QemuDiedError(said or ("QEMU does not answer" if status is None else f"QEMU ended ({status})"))


_OPTIONS = (
    *("-machine", "mps3-an547", "-accel", "tcg,tb-size=32", "-nodefaults", "-no-user-config", "-S"),
    *("-display", "none", "-action", "reboot=shutdown,shutdown=pause"),
    *("-icount", f"shift={NANOSECONDS_AN_INSTRUCTION.bit_length() - 1},sleep=off"),
    *("-gdb", "chardev:gdb", "-mon", "qmp,mode=control", "-serial", "chardev:uart"),
    *("-object", "qtest,id=qtest,chardev=qtest,log=none"),
)


def _packet(body: str) -> bytes:
    data = body.encode()
    return b"$%b#%02x" % (data, sum(data) & 0xFF)


def _start(program: str, arguments: list[str], inherited: list[int], errors: int) -> subprocess.Popen[bytes]:
    prctl = ctypes.CDLL(None).prctl
    parent = os.getpid()

    def die_with_parent() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # QEMU aborts when its CPU locks up
        if os.getppid() != parent:
            os._exit(1)

    try:
        return subprocess.Popen(
            arguments,
            executable=program,
            stdin=subprocess.DEVNULL,
            stdout=errors,
            stderr=errors,
            pass_fds=inherited,
            start_new_session=True,  # Ctrl-C is for npusim
            preexec_fn=die_with_parent,
        )
    except OSError as error:
        raise HostError(f"cannot start {arguments[0]}: {error.strerror}") from None


def _with_more_ram(program: Path) -> tuple[int, int]:
    """Gives the descriptor of a file that exists only in memory, and where that has its UART."""
    try:
        content = program.read_bytes()
    except OSError as error:
        raise HostError(f"cannot read {program}: {error.strerror}") from None
    table = content.find(before := _ROW.pack(*_ROW_BEFORE))
    row = content.find(_ROW.pack(*_SPARE_ROW), table, table + 4 * _ROW.size)
    if min(table, row) < 0 or content.find(before, table + 1) >= 0:
        raise HostError(
            f"this board needs RAM where QEMU has none, and {program} lacks the table that npusim adds"
            " it to; set NPUSIM_QEMU to a QEMU from 7.2 to 10.0: the program itself, not a script"
        )
    copy = os.memfd_create(PROGRAM)
    with open(copy, "wb", closefd=False) as file:
        file.write(content)
    os.pwrite(copy, _ROW.pack(*_NEW_ROW), row)
    if len(parts := content.split(_WINDOW.pack(STOCK_UART, 0x1000))) != 2:
        return copy, STOCK_UART
    os.pwrite(copy, _WINDOW.pack(_MOVED_UART, 0x1000), len(parts[0]))
    return copy, _MOVED_UART
