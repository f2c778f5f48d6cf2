"""Build bare firmware that runs a model on a Corstone. It needs arm-none-eabi-gcc.

python examples/build_firmware.py example.tflite example.elf [NPU [BOARD]]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import npusim
from npusim.hardware.board import BOARDS

SOURCES = Path(__file__).parent / "firmware"
COMPILER = "arm-none-eabi-gcc", "-mcpu=cortex-m55", "-mfloat-abi=soft", "-ffreestanding", "-nostdlib"
SECURE = 0x1000_0000  # the alias of an address that secure code uses


def model_header(program):
    """C for a model that is one command stream, compiled for Shared_Sram."""
    (stream,), x, y = program.streams, program.inputs[0], program.outputs[0]
    constants = stream.regions[0].buffer.content if 0 in stream.regions else b""
    arrays = {"payload": stream.payload, "constants": constants}
    numbers = {
        "HEADER_SIZE": len(stream.payload) - len(stream.commands),
        "ARENA_SIZE": stream.regions[1].size,
    }
    numbers |= {
        "INPUT_OFFSET": x.offset,
        "INPUT_SIZE": x.nbytes,
        "OUTPUT_OFFSET": y.offset,
        "OUTPUT_SIZE": y.nbytes,
    }
    lines = [f"#define {name} {number}" for name, number in numbers.items()]
    for name, content in arrays.items():
        text = "".join(f"\\{byte:o}" for byte in content)
        lines.append(f'static const uint8_t {name}[{len(content)}] __attribute__((aligned(16))) = "{text}";')
    return "\n".join(lines) + "\n"


def build(source, image, board="corstone-300", program=None, flags=("-O2",)):
    """Compile one C file with the start-up code. If there is a program, it can include "model.h"."""
    devices = BOARDS[board].devices
    is_u85 = "u85" in BOARDS[board].npus[0]
    defined = {"NPU_BASE": devices.npu | SECURE, "NPU_IRQ": devices.npu_irq, "UART_BASE": devices.uart}
    with tempfile.TemporaryDirectory() as folder:
        if program:
            Path(folder, "model.h").write_text(model_header(program))
        command = [
            *COMPILER,
            *flags,
            *(f"-D{name}={value:#x}" for name, value in (defined | {"IS_U85": is_u85}).items()),
            *(f"-I{SOURCES}", f"-I{folder}", f"-Wl,--defsym=VECTORS={devices.vector_table:#x}"),
            *("-T", SOURCES / "link.ld", SOURCES / "start.c", source, "-o", image),
        ]
        subprocess.run(command, check=True)
    return image


def main(model, image, npu="ethos-u55-128", board="corstone-300"):
    build(SOURCES / "infer.c", image, board, npusim.load(model, npu, memory_mode="Shared_Sram"))


if __name__ == "__main__":
    main(*sys.argv[1:])
