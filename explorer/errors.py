"""What can go wrong for a user, in words that name the file or site and the cause."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from inspect import currentframe
from itertools import takewhile
from threading import get_ident
from traceback import walk_stack
from typing import Any


class ExplorerError(Exception):
    """A fault in the user's input or surroundings. The session is unchanged by it."""


class CannotRunError(ExplorerError):
    """A valid model cannot be executed here. Checks report this as "not checked"."""


class ExplorerWarning(UserWarning):
    """A requested decision was taken, and it has a cost that the user should know."""


def warn(message: str) -> None:
    """An ExplorerWarning that points at the user's own line, however deep it arises."""
    modules = (frame.f_globals.get("__package__") or "" for frame, _ in walk_stack(currentframe()))
    ours = takewhile(lambda name: name.partition(".")[0] == __package__, modules)
    warnings.warn(message, ExplorerWarning, stacklevel=1 + len(list(ours)))


def unknown(kind: str, given: object, known: Iterable[str]) -> ExplorerError:
    return ExplorerError(f"Unknown {kind} {given!r}. Known: {', '.join(known)}.")


@contextmanager
def file_errors(action: str, path: object) -> Iterator[None]:
    """Report the operating system's refusal as "Cannot <action> <path>: <cause>"."""
    try:
        yield
    except OSError as error:
        raise ExplorerError(f"Cannot {action} {path}: {error.strerror or error}.") from error


class _Listener:
    """Stands for the pattern in a warning filter, and matches whatever one thread warns of."""

    def __init__(self) -> None:
        self.heard: list[str] = []
        self._thread = get_ident()

    def match(self, text: str) -> bool:
        if is_ours := get_ident() == self._thread:
            self.heard.append(text)
        return is_ours


@contextmanager
def warnings_heard() -> Iterator[list[str]]:
    """Keeps this thread's warnings out of the cells. `catch_warnings` would take theirs too."""
    listener = _Listener()
    filters: Any = warnings.filters
    filters.insert(0, entry := ("ignore", listener, Warning, None, 0))
    try:
        yield listener.heard
    finally:
        # A `catch_warnings` on another thread may have copied the list meanwhile.
        current: Any = warnings.filters
        for each in (filters, current):
            with suppress(ValueError):
                each.remove(entry)
