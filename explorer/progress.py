"""Long loops say how far they are, to whoever watches the thread that runs them.

A watcher may raise to end the work. So a loop reports only where stopping loses nothing: before
any state changes, or while it fills a cache with whole entries.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from itertools import chain, islice
from time import monotonic
from typing import TypeAlias, TypeVar

from explorer.display import html_text, printable

T = TypeVar("T")
# Called with what is being done and the share that is finished. It may raise to interrupt.
Progress: TypeAlias = Callable[[str, float], None]

SECONDS_BETWEEN_UPDATES = 0.1
_QUIET_SECONDS = 0.5
_STRIDE = 256
_WATCHER: ContextVar[Progress | None] = ContextVar("watcher", default=None)


def no_progress(stage: str, fraction: float) -> None:
    """For callers that show none."""


def report(stage: str, fraction: float) -> None:
    if watcher := _WATCHER.get():
        watcher(stage, fraction)


def tracked(items: Collection[T], stage: str) -> Iterable[T]:
    """The items, with a report after every few hundred."""
    if (total := len(items)) <= _STRIDE:
        return items

    def strides(remaining: Iterator[T]) -> Iterator[Iterable[T]]:
        for done in range(0, total, _STRIDE):
            report(stage, done / total)
            yield islice(remaining, _STRIDE)

    return chain.from_iterable(strides(iter(items)))


@contextmanager
def watched(watcher: Progress) -> Iterator[None]:
    token = _WATCHER.set(watcher)
    try:
        yield
    finally:
        _WATCHER.reset(token)


@contextmanager
def shown(own: Progress | None = None) -> Iterator[None]:
    """Draws a bar once the work takes long, unless it is watched or has its `own` display."""
    with ExitStack() as cleanup:
        if _WATCHER.get() is None:
            cleanup.enter_context(watched(no_progress if own else _Bar(cleanup)))
        yield


class _Bar:
    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._due = monotonic() + _QUIET_SECONDS
        self._draw: Progress | None = None

    def __call__(self, stage: str, fraction: float) -> None:
        if monotonic() >= self._due:
            if self._draw is None:
                bar = _in_cell() if in_notebook() else _on_terminal()
                self._draw = self._cleanup.enter_context(bar)
            self._draw(stage, fraction)
            self._due = monotonic() + SECONDS_BETWEEN_UPDATES


def in_notebook() -> bool:
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    return hasattr(shell, "kernel")


@contextmanager
def _in_cell() -> Iterator[Progress]:
    """Not tqdm's widget, which leaves a dead bar in the saved notebook."""
    from IPython.display import display

    output = display({"text/html": ""}, raw=True, display_id=True)

    def draw(stage: str, fraction: float) -> None:
        bar = f'<progress value="{fraction:.3f}"></progress> {html_text(stage)}'
        output.update({"text/html": bar}, raw=True)

    try:
        yield draw
    finally:
        output.update({"text/html": ""}, raw=True)


@contextmanager
def _on_terminal() -> Iterator[Progress]:
    from tqdm import tqdm

    layout = "{desc} {percentage:3.0f}%|{bar}|"
    with tqdm(total=1, leave=False, disable=None, bar_format=layout) as bar:

        def draw(stage: str, fraction: float) -> None:
            bar.n = fraction
            bar.set_description_str(printable(stage))

        yield draw
