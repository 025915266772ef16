"""Notices weights that were replaced on disk after their model was opened.

The graph is read at once and its weights later, so the two could otherwise be of different exports.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from explorer.errors import CannotRunError

Stamps: TypeAlias = Mapping[Path, tuple[int, int]]


def stamps_of(files: Iterable[Path]) -> Stamps:
    """The size and time of each file that exists. A missing one may be brought later."""
    stamps = {}
    for file in files:
        with suppress(OSError):
            status = file.stat()
            stamps[file] = status.st_size, status.st_mtime_ns
    return stamps


def require_unchanged(stamps: Stamps, model: str) -> None:
    now = stamps_of(stamps)
    for file, stamp in stamps.items():
        if file not in now:
            raise CannotRunError(f"{file} is missing. It held {model}'s weights; put it back.")
        if now[file] != stamp:
            cut = " (it is shorter, perhaps truncated)" if now[file][0] < stamp[0] else ""
            raise CannotRunError(
                f"{file} has changed{cut} since {model} was opened, so these weights may not "
                "belong to its graph. Load the model again; save_decisions() and replay() carry "
                "the decisions over."
            )
