"""Slow work, done on other threads so that no click waits for it. It never changes the session."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from threading import Thread
from typing import Any, Generic, TypeVar

from explorer.errors import ExplorerError, warnings_heard
from explorer.progress import SECONDS_BETWEEN_UPDATES, Progress, Stopped, no_progress, watched

T = TypeVar("T")
Changing = Callable[[], AbstractContextManager[None]]

_MOST_ANSWERS = 200


class Job:
    """Work that a person asked for and watches. `show` redraws its progress.

    A job that is stopped is over at once, and its thread ends unseen at its next report. One that
    `has_effects` is over only when it is known whether they took place.
    """

    def __init__(self, title: str, show: Callable[[], None], *, has_effects: bool = False) -> None:
        self.title = title
        self.is_stopping = self.is_over = False
        self.stage = ""
        self.fraction: float | None = None
        self.warnings: Sequence[str] = ()
        self._show = show
        self._has_effects = has_effects
        self._due = 0.0
        self._stages: set[str] = set()

    def stop(self) -> None:
        self.is_stopping = True
        self.is_over |= not self._has_effects

    def report(self, stage: str, fraction: float) -> None:
        if self.is_stopping:
            raise Stopped
        # A new stage may be one long call, which would else run under the name of the last.
        if time.monotonic() > self._due or stage not in self._stages:
            self.stage, self.fraction = stage, fraction
            self._stages.add(stage)
            self._show()
            self._due = time.monotonic() + SECONDS_BETWEEN_UPDATES

    def start(
        self, work: Callable[[], T], changing: Changing, done: Callable[[Answer[T] | None], None]
    ) -> None:
        """`done` gets None if the work was stopped."""

        def run() -> None:
            answer = _unless_stopped(work, self.report)
            with watched(no_progress), changing():
                if not self.is_over:
                    self.is_over, self.warnings = True, answer.warnings if answer else ()
                    done(answer)

        Thread(target=run, name=f"explorer: {self.title}", daemon=True).start()


def _unless_stopped(work: Callable[[], T], watcher: Progress) -> Answer[T] | None:
    try:
        with watched(watcher):
            return Answer.of(work)
    except Stopped:
        return None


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
    """Answers that a panel would like. They are worked out only once the browser has painted.

    Work on one ends at its next report if the decisions change, or if no panel wants it any more.
    """

    def __init__(self, changing: Changing) -> None:
        self.wanted: dict[Hashable, Callable[[], None]] = {}
        self._changing = changing
        self._answers: dict[Hashable, Answer[Any]] = {}
        self._lasting: dict[Hashable, Answer[Any]] = {}
        self._running: set[bool] = set()
        self._kept: frozenset[Hashable] = frozenset()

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

        def while_wanted(stage: str, fraction: float) -> None:
            if key not in self._kept or not (lasting or answers is self._answers):
                raise Stopped

        def run() -> None:
            answer = _unless_stopped(work, while_wanted)
            with watched(no_progress), self._changing():
                self._running.discard(lasting)
                if answer:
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

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Around a redraw, in which the panels ask afresh."""
        self.wanted.clear()
        yield
        self._kept = frozenset(self.wanted)

    def start(self) -> None:
        self._kept = frozenset(self.wanted)
        for start in self.wanted.values():
            start()


def explain(error: Exception) -> str:
    if isinstance(error, ExplorerError):
        return str(error)
    return f"Unexpected {type(error).__name__}: {error}"
