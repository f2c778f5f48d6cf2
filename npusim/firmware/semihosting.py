"""Arm's semihosting: requests that firmware makes of a debugger. Files are confined to one folder."""

import errno
import io
import os
import struct
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from npusim.firmware.memory import BoardBus
from npusim.firmware.peripherals import Clock, Console
from npusim.firmware.thumb import WORD_MASK

MOST_FILES = 64  # open at once
_MOST_BYTES = 1 << 26  # in one transfer
_LONGEST_NAME = 4096
_APPLICATION_EXIT = 0x20026  # the reason for an exit that is no fault
_MODES = "rb", "r+b", "wb", "w+b", "ab", "a+b"  # each has two numbers, of which one is for text
_FEATURES = b"SHFB\x03"  # an exit can have a status, and there is a standard error


@dataclass(frozen=True)
class Semihosting:
    """What firmware may do through semihosting, besides printing and exiting."""

    folder: Path | None = None  # whose files it may read and write; without one, it can open none
    command_line: str = ""
    heap_info: tuple[int, ...] = (0, 0, 0, 0)  # heap base and limit, stack base and limit; 0 is unknown


class _Terminal(io.BytesIO):
    """The file `:tt`. It has nothing to read."""


class Debugger:
    def __init__(
        self,
        settings: Semihosting,
        bus: BoardBus,
        console: Console,
        clock: Clock,
        hertz: int,
        resources: ExitStack,
    ) -> None:
        self._settings, self._bus, self._console, self._clock = settings, bus, console, clock
        self._files: dict[int, IO[bytes]] = {}
        self._errno = 0
        self.status: int | None = None  # once firmware has exited
        self.refusals: dict[str, None] = {}  # in sentences
        resources.callback(lambda: [file.close() for file in self._files.values()])
        # By number: what to call, and how many words to give it from the block of parameters.
        self._requests: dict[int, tuple[Callable[..., int | None], int | None]] = {
            0x01: (self._open, 3),
            0x02: (self._close, 1),
            0x03: (lambda address: console.print(self._bytes(address, 1)), None),
            0x04: (self._print, None),
            0x05: (self._write, 3),
            0x06: (self._read, 3),
            0x07: (lambda: -1, 0),  # a character from the keyboard
            0x08: (lambda status: status >> 31, 1),  # whether it is an error
            0x09: (lambda handle: isinstance(self._file(handle), _Terminal), 1),
            0x0A: (self._seek, 2),
            0x0C: (self._length, 1),
            0x0E: (lambda *name: self._path(*name).unlink(), 2),
            0x0F: (lambda *names: os.replace(self._path(*names[:2]), self._path(*names[2:])), 4),  # noqa: PTH105
            0x10: (lambda: 100 * clock() // hertz, 0),
            0x11: (lambda: clock() // hertz, 0),  # the date: runs repeat, so each starts in 1970
            0x13: (lambda: self._errno, 0),
            0x15: (self._command_line, None),
            0x16: (lambda address: self._store(address, struct.pack("<4I", *settings.heap_info)), 1),
            0x18: (lambda reason: self._exit(reason, 0), None),
            0x20: (self._exit, 2),
            0x30: (lambda address: self._store(address, struct.pack("<Q", clock())), None),
            0x31: (lambda: hertz, 0),
        }

    def serve(self, number: int, parameter: int) -> int:
        """Gives the result."""
        try:
            if number not in self._requests:
                what = (
                    "to run a command"
                    if number == 0x12
                    else f"request {number:#x}, which npusim does not have"
                )
                raise self._refused(
                    f"the firmware asked semihosting {'' if number == 0x12 else 'for '}{what}"
                )
            request, words = self._requests[number]
            result = request(parameter) if words is None else request(*self._words(parameter, words))
            return int(result or 0) & WORD_MASK
        except OSError as error:
            self._errno = error.errno or errno.EBADF
            return WORD_MASK

    def _open(self, name: int, mode: int, length: int) -> int:
        if len(self._files) >= MOST_FILES or mode >= 2 * len(_MODES):
            raise OSError(errno.EINVAL if mode >= 2 * len(_MODES) else errno.EMFILE, "")
        file: IO[bytes]
        if (special := self._bytes(name, min(length, _LONGEST_NAME))) == b":tt":
            file = _Terminal()
        elif special == b":semihosting-features":
            file = io.BytesIO(_FEATURES)
        elif (path := self._path(name, length)).exists() and not path.is_file():
            raise OSError(errno.EISDIR, "")  # or a pipe, which could block for ever
        else:
            file = path.open(_MODES[mode // 2], buffering=0)
        handle: int = min({*range(1, MOST_FILES + 1)} - {*self._files})
        self._files[handle] = file
        return handle

    def _close(self, handle: int) -> None:
        self._file(handle).close()
        del self._files[handle]

    def _write(self, handle: int, address: int, size: int) -> int:
        """Like a read, it gives the number of bytes that are left."""
        file, data = self._file(handle), self._bytes(address, min(size, _MOST_BYTES))
        if isinstance(file, _Terminal):
            self._console.print(data)
            return size - len(data)
        return size - file.write(data)

    def _read(self, handle: int, address: int, size: int) -> int:
        data = self._file(handle).read(min(size, _MOST_BYTES))
        self._store(address, data)
        return size - len(data)

    def _seek(self, handle: int, position: int) -> None:
        self._file(handle).seek(position)

    def _length(self, handle: int) -> int:
        file = self._file(handle)
        position, length = file.tell(), file.seek(0, os.SEEK_END)
        file.seek(position)
        return length

    def _print(self, address: int) -> None:
        segment = self._bus.address_map.find(address, 1)
        for start in range(address, segment.end if segment else 0, 256):
            text, end, _ = self._bytes(start, min(256, segment.end - start if segment else 0)).partition(
                b"\0"
            )
            self._console.print(text)
            if end:
                break

    def _command_line(self, block: int) -> None:
        (address, room), text = self._words(block, 2), os.fsencode(self._settings.command_line)
        if len(text) >= room:
            raise self._refused(
                f"the command line has {len(text):,} bytes, and the firmware takes {room - 1:,}"
            )
        self._store(address, text + b"\0")
        self._store(block + 4, struct.pack("<I", len(text)))

    def _exit(self, reason: int, status: int) -> None:
        self.status = status if reason == _APPLICATION_EXIT else 1

    def _file(self, handle: int) -> IO[bytes]:
        if handle not in self._files:
            raise OSError(errno.EBADF, "")
        return self._files[handle]

    def _path(self, address: int, length: int) -> Path:
        """Links are followed first, so that none leads out of the folder."""
        name = os.fsdecode(self._bytes(address, min(length, _LONGEST_NAME)).partition(b"\0")[0])
        if not (folder := self._settings.folder):
            raise self._refused(
                f"the firmware asked for the file {name!r}; allow that with --semihosting FOLDER"
            )
        path = Path(os.path.realpath(folder / name))
        if Path(os.path.realpath(folder)) not in path.parents:
            raise self._refused(f"the firmware asked for the file {name!r}, which is not in {folder}")
        return path

    def _refused(self, sentence: str) -> OSError:
        if len(self.refusals) < MOST_FILES:
            self.refusals[sentence] = None
        return OSError(errno.EACCES, sentence)

    def _words(self, address: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}I", self._bytes(address, 4 * count))

    def _bytes(self, address: int, size: int) -> bytes:
        return self._bus.read(self._in_memory(address, size), size) if size else b""

    def _store(self, address: int, data: bytes) -> None:
        if data:
            self._bus.write(self._in_memory(address, len(data)), data)

    def _in_memory(self, address: int, size: int) -> int:
        if not self._bus.address_map.find(address, size):
            raise OSError(errno.EFAULT, "")
        return address
