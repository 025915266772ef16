"""Slow work, done on other threads so that no click waits for it. It never changes the session."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from threading import Thread, get_ident
from typing import Any, Generic, TypeVar

from explorer.errors import ExplorerError

T = TypeVar("T")
Changing = Callable[[], AbstractContextManager[None]]

_MOST_ANSWERS = 200
_SECONDS_BETWEEN_REPORTS = 0.1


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


class Stopped(BaseException):
    """Unwinds a job from its progress callback, past handlers of ordinary errors."""


class Job:
    """Work that a person asked for and watches. `changing` publishes what happens inside it."""

    def __init__(self, title: str, changing: Changing, *, can_stop: bool = True) -> None:
        self.title = title
        self.can_stop = can_stop
        self.stopped = False
        self.stage = ""
        self.fraction: float | None = None
        self.warnings: Sequence[str] = ()
        self._changing = changing
        self._reported = 0.0

    def report(self, stage: str, fraction: float) -> None:
        if self.stopped:
            raise Stopped
        if time.monotonic() - self._reported > _SECONDS_BETWEEN_REPORTS:
            self._reported = time.monotonic()
            with self._changing():
                self.stage, self.fraction = stage, fraction

    def start(self, work: Callable[[], T], done: Callable[[T], None]) -> None:
        def run() -> None:
            try:
                answer = Answer.of(work)
            except Stopped:
                return
            with self._changing():
                if not self.stopped:
                    self.stopped, self.warnings = True, answer.warnings
                    done(answer.get())

        Thread(target=run, name=f"explorer: {self.title}", daemon=True).start()


@dataclass(frozen=True)
class Answer(Generic[T]):
    value: Any = None
    error: Exception | None = None
    warnings: Sequence[str] = ()

    @staticmethod
    def of(work: Callable[[], T]) -> Answer[T]:
        try:
            with warnings_heard() as heard:
                return Answer(work(), warnings=heard)
        except Exception as error:
            return Answer(error=error)

    def get(self) -> T:
        if self.error:
            raise self.error
        value: T = self.value
        return value


class Later:
    """Answers that a panel would like. They are worked out only once the browser has painted."""

    def __init__(self, changing: Changing) -> None:
        self.wanted: dict[Hashable, Callable[[], None]] = {}
        self._changing = changing
        self._answers: dict[Hashable, Answer[Any]] = {}
        self._lasting: dict[Hashable, Answer[Any]] = {}
        self._running: set[bool] = set()

    def get(
        self, key: Hashable, work: Callable[[], T], *, now: bool = False, lasting: bool = False
    ) -> T | None:
        """None until it is ready; raises what the work raised. A `lasting` one outlives drafts."""
        answers = self._lasting if lasting else self._answers
        if key not in answers and now:
            answers[key] = Answer.of(work)
        if key in answers:
            answer: Answer[T] = answers[key]
            return answer.get()

        def run() -> None:
            answer = Answer.of(work)
            with self._changing():
                self._running.discard(lasting)
                answers[key] = answer
                if len(answers) > _MOST_ANSWERS:
                    del answers[next(iter(answers))]

        # One at a time of each sort, so that a plot does not queue behind a backend's long run.
        def start() -> None:
            if lasting not in self._running:
                self._running.add(lasting)
                Thread(target=run, name="explorer: panel", daemon=True).start()

        self.wanted[key] = start
        return None

    def forget(self) -> None:
        """The decisions changed. Work in flight writes to the old table, where nobody looks."""
        self._answers = {}

    def start(self) -> None:
        for start in self.wanted.values():
            start()


def explain(error: Exception) -> str:
    if isinstance(error, ExplorerError):
        return str(error)
    return f"Unexpected {type(error).__name__}: {error}"
