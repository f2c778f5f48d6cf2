"""Does semihosting print and exit, and keep to the one folder that it is given?"""

import errno
import os

import pytest

from npusim.firmware.semihosting import Semihosting

CALLS = r"""
static uint32_t request(uint32_t number, const void *parameter) {
    register uint32_t r0 __asm("r0") = number;
    register const void *r1 __asm("r1") = parameter;
    ASM("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}
#define CALL(number, ...) request(number, (uint32_t[]){__VA_ARGS__})
#define TEXT(text) (uint32_t)text, sizeof text - 1
#define OPEN(name, mode) CALL(1, (uint32_t)name, mode, sizeof name - 1)
enum { READ = 1, WRITE = 5, CLOSE = 2, PUT = 5, GET = 6, SEEK = 10, LENGTH = 12, REMOVE = 14, RENAME = 15 };
char buffer[100];
"""
FAILED = 2**32 - 1


def test_it_prints_in_order_with_the_uart_and_exits_with_a_status(boot):
    result, _ = boot(
        CALLS
        + """int main(void) {
            put('a'); request(3, "b"); put('c'); request(4, "de"); CALL(PUT, OPEN(":tt", 4), TEXT("f "));
            CALL(0x15, (uint32_t)buffer, sizeof buffer); request(4, buffer);
            CALL(0x20, 0x20026, 7);
            put('!');
            return 0;
        }""",
        semihosting=Semihosting(command_line="run -x"),
    )
    assert (result.output, result.status) == (b"abcdef run -x", 7)


def test_it_reads_and_writes_files_in_its_folder(boot, tmp_path):
    (tmp_path / "in.bin").write_bytes(b"0123456789")
    (tmp_path / "old").touch()
    result, said = boot(
        CALLS
        + """int main(void) {
            uint32_t in = OPEN("in.bin", READ), out = OPEN("./draft", WRITE);
            print("length", CALL(LENGTH, in));
            CALL(SEEK, in, 4);
            print("unread", CALL(GET, in, (uint32_t)buffer, 10));
            print("unwritten", CALL(PUT, out, (uint32_t)buffer, 6));
            print("nowhere", CALL(PUT, out, 0x0F000000, 6));
            print("read_only", CALL(PUT, in, (uint32_t)buffer, 6));
            CALL(CLOSE, out); CALL(RENAME, TEXT("draft"), TEXT("out.bin")); CALL(REMOVE, TEXT("old"));
            print("closed", CALL(CLOSE, out));
            print("absent", OPEN("absent", READ)); print("errno", request(0x13, 0));
            return 0;
        }""",
        semihosting=Semihosting(tmp_path),
    )
    assert (said.length, said.unread, said.unwritten, said.errno) == (10, 4, 0, errno.ENOENT)
    assert said.nowhere == said.read_only == said.closed == said.absent == FAILED
    assert (tmp_path / "out.bin").read_bytes() == b"456789" and not (tmp_path / "old").exists()
    assert result.notes == ()


@pytest.mark.parametrize("is_allowed", [False, True])
def test_nothing_outside_the_folder_can_be_reached(boot, tmp_path, monkeypatch, is_allowed):
    folder, private = tmp_path / "shared", tmp_path / "private"
    folder.mkdir()
    private.write_text("mine")
    (folder / "link").symlink_to(private)
    (folder / "own").touch()
    os.mkfifo(folder / "pipe")
    monkeypatch.chdir(folder)
    result, said = boot(
        CALLS
        + f"""int main(void) {{
            print("above", OPEN("../private", READ)); print("whole", OPEN("{private}", WRITE));
            print("link", OPEN("link", WRITE)); print("fresh", OPEN("../fresh", WRITE));
            print("removed", CALL(REMOVE, TEXT("../private"))); print("pipe", OPEN("pipe", READ));
            print("moved", CALL(RENAME, TEXT("own"), TEXT("../private")));
            print("command", CALL(0x12, TEXT("touch ../fresh")));
            print("own", OPEN("own", READ));
            return 0;
        }}""",
        semihosting=Semihosting(folder if is_allowed else None),
    )
    assert [name for name, value in vars(said).items() if value != FAILED] == ["own"][:is_allowed]
    assert private.read_text() == "mine" and not (tmp_path / "fresh").exists()
    assert ("is not in" if is_allowed else "--semihosting FOLDER") in result.notes[0]
