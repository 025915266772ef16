"""A list that is worked out only as far as anyone reads it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")

_BATCH = 16


def lazy(items: Iterable[T]) -> Iterable[T]:
    """It can be read many times. Most are short, and become plain lists."""
    rest = iter(items)
    known = list(islice(rest, _BATCH))
    return known if len(known) < _BATCH else _Unfinished(known, rest)


class _Unfinished(Generic[T]):
    def __init__(self, known: list[T], rest: Iterator[T]) -> None:
        self._known = known
        self._rest = rest

    def __iter__(self) -> Iterator[T]:
        place = 0
        while True:
            if place == len(self._known):
                self._known += islice(self._rest, _BATCH)
                if place == len(self._known):
                    return
            yield self._known[place]
            place += 1
