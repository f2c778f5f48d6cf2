"""Whole boots of Arm's inference runners, beside `npusim run` on the same compiled model. It needs QEMU."""

import tempfile
from pathlib import Path

from benchmarks.measure import SCRIPTS, SOURCES, print_table, process_seconds
from npusim.hardware.npu import find_npu
from npusim.host.vela import compile_model
from tests.support.runners import MODEL, runner

ROUNDS = 5
MOBILENET = "mobilenet_v2_1.0_224_int8"
CASES = (  # the model, its NPU, and the runner's board
    (MOBILENET, "u55-128", "300"),
    (MOBILENET, "u65-256", "300"),
    (MOBILENET, "u55-128", "310"),
    (MOBILENET, "u85-256", "320"),
    ("mlperf_kws", "u55-128", "300"),
)


def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, npu, board in CASES:
            model = Path(folder, "model_vela.tflite")
            model.write_bytes(compile_model((SOURCES / f"{name}.tflite").read_bytes(), find_npu(npu)).model)
            boot = SCRIPTS / "npusim", "boot", runner(board, "tflm", npu[:3]), "--data", f"{model}@{MODEL}"
            commands = (SCRIPTS / "npusim", "run", model), boot, (*boot, "--profile")
            rounds = [[process_seconds(*command) for command in commands] for _ in range(ROUNDS)]
            run, *boots = map(min, *rounds)
            figures = (f"{seconds:.2f} s, {seconds / run:.1f}x" for seconds in boots)
            rows.append([f"{name}, {npu}, Corstone-{board}", f"{run:.2f} s", *figures])
    print_table("Whole boots", ["Model", "`npusim run`", "`npusim boot`", "With `--profile`"], rows)


if __name__ == "__main__":
    main()
