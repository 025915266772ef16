"""Answers clicks in their order, and keeps a long one from holding the kernel.

A click is tried on the thread that brought it, where people's own observers expect to run. If it
turns out long, it is dropped at its next report and made again on another thread, with progress
and Stop. That is safe because commands report only before they change anything.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from threading import Event, Lock, Thread
from time import monotonic
from typing import TYPE_CHECKING

from explorer.progress import Progress, Stopped, no_progress, watched
from explorer.widgets.work import Job

if TYPE_CHECKING:
    from explorer.widgets.workspace import Workspace

Click = Callable[[], None]

PATIENCE_SECONDS = 0.04
STOPPED = "Stopped, along with any later clicks. Nothing has changed."


class Clicks:
    """`job` stands for the long click under way."""

    def __init__(self, space: Workspace) -> None:
        self.job: Job | None = None
        self.is_busy = False
        self._space = space
        self._waiting: deque[tuple[Click, Click]] = deque()
        self._guard = Lock()

    def answer(self, click: Click, acknowledge: Click) -> None:
        """`acknowledge` stands in for a click that is dropped, whose widget would else wait on."""
        with self._guard:
            if self.is_busy:
                self._waiting.append((click, acknowledge))
                return
        deadline = monotonic() + PATIENCE_SECONDS

        def impatient(stage: str, fraction: float) -> None:
            if monotonic() > deadline:
                raise Stopped

        with watched(no_progress), self._space.reporting():
            if self._try(click, impatient):
                return
            with self._guard:
                self.is_busy, self.job = True, self._new_job()
        # A cell that uses the session next must find the lock taken, and so see the result.
        holding = Event()
        work = Thread(
            target=self._finish, args=(click, holding), name="explorer: click", daemon=True
        )
        work.start()
        holding.wait()

    def stop(self) -> None:
        """Needs no lock. The clicks that wait go too, since they counted on this one."""
        with self._guard:
            if self.job:
                self.job.stop()
                self._waiting = deque((each, each) for _, each in self._waiting)

    def _new_job(self) -> Job:
        return Job("Working", self._space.show_progress, has_effects=True)

    def _try(self, click: Click, watcher: Progress) -> bool:
        """False if the watcher stopped it, which it cannot once the session has changed."""
        state = self._space.session.state
        revision = state.revision

        def until_changed(stage: str, fraction: float) -> None:
            if state.revision == revision:
                watcher(stage, fraction)

        try:
            with watched(until_changed):
                click()
        except Stopped:
            return False
        return True

    def _finish(self, first: Click, holding: Event) -> None:
        space = self._space
        click: Click | None = first
        with watched(no_progress), space.locked():
            holding.set()
            while click and (job := self.job):
                try:
                    with space.reporting():
                        try:
                            if not self._try(click, job.report):
                                space.say(STOPPED)
                        finally:
                            job.is_over = True
                except Exception as error:
                    # From somebody's observer. The clicks behind it must still be answered.
                    space.blame(error)
                click = self._next()

    def _next(self) -> Click | None:
        with self._guard:
            self.is_busy = bool(self._waiting)
            self.job = self._new_job() if self.is_busy else None
            return self._waiting.popleft()[0] if self.is_busy else None
