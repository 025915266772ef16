"""The `fusion-explorer` command. Exit 0 is success, 1 a check that did not pass, 2 bad input."""

from explorer.cli.commands import main

__all__ = ["main"]
