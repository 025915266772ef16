"""What can go wrong for a user, in words that name the file or site and the cause."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class ExplorerError(Exception):
    """A fault in the user's input or surroundings. The session is unchanged by it."""


class CannotRunError(ExplorerError):
    """A valid model cannot be executed here. Checks report this as "not checked"."""


class ExplorerWarning(UserWarning):
    """A requested decision was taken, and it has a cost that the user should know."""


def unknown(kind: str, given: object, known: Iterable[str]) -> ExplorerError:
    return ExplorerError(f"Unknown {kind} {given!r}. Known: {', '.join(known)}.")


@contextmanager
def file_errors(action: str, path: object) -> Iterator[None]:
    """Report the operating system's refusal as "Cannot <action> <path>: <cause>"."""
    try:
        yield
    except OSError as error:
        raise ExplorerError(f"Cannot {action} {path}: {error.strerror or error}.") from error
