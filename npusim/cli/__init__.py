"""The command line."""

from npusim.cli.app import main

__all__ = ["main"]
