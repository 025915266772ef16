"""Long loops say how far they are, to whoever watches the thread that runs them.

A watcher may raise to end the work. So a loop reports only where stopping loses nothing: before
any state changes, or while it fills a cache with whole entries.
"""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from itertools import chain, islice
from threading import Event, Thread, current_thread, main_thread
from typing import TypeAlias, TypeVar

from explorer.display import html_text, printable

T = TypeVar("T")
# Called with what is being done and the share that is finished. It may raise to interrupt.
Progress: TypeAlias = Callable[[str, float], None]

SECONDS_BETWEEN_UPDATES = 0.1
QUIET_SECONDS = 0.5
_STRIDE = 256
_WATCHER: ContextVar[Progress | None] = ContextVar("watcher", default=None)
_START = ("Working", 0.0)
_LATEST: ContextVar[tuple[str, float]] = ContextVar("latest", default=_START)
_MILESTONE: ContextVar[tuple[str, float]] = ContextVar("milestone", default=_START)


class Stopped(BaseException):
    """Unwinds work from one of its reports, past handlers of ordinary errors."""


def no_progress(stage: str, fraction: float) -> None:
    """For callers that show none."""


def report(stage: str, fraction: float) -> None:
    if watcher := _WATCHER.get():
        _LATEST.set((stage, fraction))
        watcher(stage, fraction)


def milestone(stage: str, fraction: float) -> None:
    """A report whose fraction is of the whole job, where a loop's is of that loop."""
    _MILESTONE.set((stage, fraction))
    report(stage, fraction)


def tracked(items: Collection[T], stage: str) -> Iterable[T]:
    """The items, with a report after every few hundred."""
    if (total := len(items)) <= _STRIDE:
        return items

    def strides(remaining: Iterator[T]) -> Iterator[Iterable[T]]:
        for done in range(0, total, _STRIDE):
            report(stage, done / total)
            yield islice(remaining, _STRIDE)

    return chain.from_iterable(strides(iter(items)))


def awaited(
    work: Callable[[], T], cancel: Callable[[], object] | None = None, stage: str = ""
) -> T:
    """Long calls to a library, made on another thread so that this one can be stopped.

    The library does not say how far it is, so the last report is repeated, as `stage` if given.
    Work that was left ends at its own next report.
    """
    previous, fraction = _LATEST.get()
    reports, left = [(stage or previous, fraction)], Event()

    def relay(stage: str, fraction: float) -> None:
        if left.is_set():
            raise Stopped
        reports[0] = stage, fraction

    pool = ThreadPoolExecutor(1, "explorer: library", _WATCHER.set, (relay,))
    try:
        future = pool.submit(work)
        while not wait([future], SECONDS_BETWEEN_UPDATES).done:
            report(*reports[0])
    except BaseException:
        left.set()
        if cancel:
            cancel()
        raise
    finally:
        pool.shutdown(wait=False)
    return future.result()


@contextmanager
def watched(watcher: Progress) -> Iterator[None]:
    token = _WATCHER.set(watcher)
    _LATEST.set(_START)
    try:
        yield
    finally:
        _WATCHER.reset(token)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds back Ctrl+C and the kernel's interrupt until a short change of state is whole."""
    if current_thread() is not main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    caught = []
    usual = signal.signal(signal.SIGINT, lambda *_: caught.append(True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if caught:
            signal.raise_signal(signal.SIGINT)


@contextmanager
def shown(own: Progress | None = None) -> Iterator[None]:
    """Draws a bar once the work takes long, unless it is watched or has its `own` display."""
    with ExitStack() as cleanup:
        if own:
            cleanup.enter_context(_telling(own))
        elif _WATCHER.get() is None:
            cleanup.enter_context(watched(_Bar(cleanup)))
        yield


@contextmanager
def _telling(callback: Progress) -> Iterator[None]:
    """At each report it hears the last milestone. What it raises reaches the caller as it is."""
    raised = []

    def tell(stage: str, fraction: float) -> None:
        try:
            callback(*_MILESTONE.get())
        except Exception as error:
            raised.append(error)
            raise Stopped from None

    _MILESTONE.set(_START)
    try:
        with watched(tell):
            yield
    except Stopped:
        if not raised:
            raise
        raise raised[0] from None


class _Bar:
    """Drawn by a thread of its own, so that it also appears during one long call to a library."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._latest: tuple[str, float] | None = None
        self._ended = Event()

    def __call__(self, stage: str, fraction: float) -> None:
        is_first, self._latest = self._latest is None, (stage, fraction)
        if is_first:
            # The context tells the kernel which cell the output belongs to.
            drawer = Thread(target=copy_context().run, args=(self._draw,), daemon=True)
            with uninterrupted():
                drawer.start()
                self._cleanup.callback(drawer.join)
                self._cleanup.callback(self._ended.set)

    def _draw(self) -> None:
        if self._ended.wait(QUIET_SECONDS):
            return
        with _in_cell() if _in_notebook() else _on_terminal() as draw:
            while self._latest:
                draw(*self._latest)
                if self._ended.wait(SECONDS_BETWEEN_UPDATES):
                    return


def _in_notebook() -> bool:
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    return hasattr(shell, "kernel")


@contextmanager
def _in_cell() -> Iterator[Progress]:
    """Not tqdm's widget, which leaves a dead bar in the saved notebook."""
    from IPython.display import display

    output = display({"text/html": ""}, raw=True, display_id=True)

    def draw(stage: str, fraction: float) -> None:
        bar = f'<div><progress value="{fraction:.3f}"></progress> {html_text(stage)}</div>'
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
