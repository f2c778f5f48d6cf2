"""Rewrite the example reports, and the README's picture of one. It needs Chromium on PATH for the picture.

python reports/regenerate.py
"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

HERE = Path(__file__).parent.resolve()
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars --window-size=1120,1180"
)


def photograph(page: Path, picture: Path, folder: Path) -> None:
    """The page's answer and its timeline, which together fit the README's first screen."""
    excerpt = folder / "excerpt.html"
    excerpt.write_text(
        page.read_text() + "<style>section:not(#timeline), details, footer { display: none }</style>"
    )
    command = [shutil.which("chromium") or sys.exit("chromium is not on PATH"), *FLAGS.split()]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")  # it will not start as root otherwise
    command += [f"--user-data-dir={folder / 'profile'}", f"--screenshot={picture}", excerpt.as_uri()]
    subprocess.run(command, check=True, capture_output=True)


def python(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, *arguments], check=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        model = "example.tflite"  # as the sweep's commands then name it
        python(HERE.parent / "examples/network.py", model)
        board = "--board=nuvoton-m55m1", "--place=constants=flash"
        python("-m", "npusim", "time", model, *board, "--report", HERE / "example.html")
        python(
            "-m",
            "npusim",
            "sweep",
            model,
            "--goal=latency<1ms",
            "--no-resume",
            "--report",
            HERE / "sweep.html",
        )
        photograph(HERE / "example.html", HERE / "example.png", Path(folder))


if __name__ == "__main__":
    main()
