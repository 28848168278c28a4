"""The command line."""

from hepfit.cli.commands import main

__all__ = ["main"]
