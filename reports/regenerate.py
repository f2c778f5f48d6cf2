"""Rewrite the example reports, and the README's picture of one. It needs Chromium on PATH for the picture.

python reports/regenerate.py
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

HERE = Path(__file__).parent.resolve()
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars"
)
WINDOW = "1120,1800"


def photograph(page: Path, picture: Path, profile: str) -> None:
    command = [shutil.which("chromium") or sys.exit("chromium is not on PATH"), *FLAGS.split()]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")  # it will not start as root otherwise
    command += [
        f"--user-data-dir={profile}",
        f"--window-size={WINDOW}",
        f"--screenshot={picture}",
        page.as_uri(),
    ]
    subprocess.run(command, check=True, capture_output=True)
    with Image.open(picture) as image:
        image.convert("RGB").quantize(128, dither=Image.Dither.NONE).save(picture, optimize=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "example.tflite"
        for arguments in (
            [HERE.parent / "examples/network.py", model],
            ["-m", "npusim", "time", model, "--npu", "ethos-u55-128", "--report", HERE / "example.html"],
            [
                "-m",
                "npusim",
                "sweep",
                model,
                "--goal",
                "latency<1ms",
                "--no-resume",
                "--report",
                HERE / "sweep.html",
            ],
        ):
            subprocess.run([sys.executable, *arguments], check=True)
        photograph(HERE / "example.html", HERE / "example.png", folder)


if __name__ == "__main__":
    main()
