"""The command line. Each command is the function of its own name in the module of its own name."""

from npusim.cli.app import main

__all__ = ["main"]
