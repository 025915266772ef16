"""What all the widgets of one session share. Every change passes through `changing`.

JupyterLab may deliver clicks on another thread than the one that runs cells, hence the lock.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakValueDictionary

from explorer.draft import Draft
from explorer.drawing.families import Family, group_sites
from explorer.drawing.search import matcher
from explorer.errors import ExplorerError
from explorer.graph import Node
from explorer.progress import SECONDS_BETWEEN_UPDATES, uninterrupted
from explorer.recognise.sites import Site
from explorer.session import Session
from explorer.widgets.clicks import Clicks
from explorer.widgets.navigator import Navigator, listing_order
from explorer.widgets.work import Job, Later, explain

if TYPE_CHECKING:
    from explorer.backends.timing import Timing
    from explorer.numerics import Check

T = TypeVar("T")

OVERTAKEN = "The decisions have changed since. Do it again."


@dataclass(frozen=True)
class Message:
    text: str = ""
    notes: Sequence[str] = ()
    tone: str = ""


@dataclass
class Choices:
    """What the inspector's tabs and fields are set to. Empty means the default."""

    tab: str = "site"
    backend: str = ""
    level: str = ""
    provider: str = ""
    add: str = ""
    without: str = ""
    inputs: str = ""


@dataclass
class Findings:
    """The results of jobs. A check and a timing are kept with the decisions that they are of."""

    check: tuple[Check, object] | None = None
    timings: dict[Site | None, tuple[Timing, object]] = field(default_factory=dict)
    has_partitions: bool = False
    query: str = ""
    hits: Sequence[Node] = ()
    original_hits: Sequence[Node] = ()


def state_of(draft: Draft) -> object:
    """Equal for drafts that give the same model. Unlike a draft, it holds no patched copy."""
    return frozenset(draft.edits.values())


class Workspace:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.navigator = Navigator(session)
        self.choices = Choices()
        self.findings = Findings()
        self.message = Message()
        self.dialog = ""
        self.job: Job | None = None
        self.later = Later(self.reporting)
        self.clicks = Clicks(self)
        # Each redraws a widget: all of it, or only the named parts.
        self.listeners: list[Callable[[Collection[str] | None], None]] = []
        self.publications = 0
        self._lock = session.state.lock
        self._depth = 0
        self._is_stale = False
        session.observe(self._session_changed)

    @cached_property
    def grouping(self) -> tuple[list[Family], dict[Site, str]]:
        families, odd = group_sites(self.session.sites)
        return sorted(families, key=lambda family: listing_order(family.sites[0])), odd

    def locked(self) -> AbstractContextManager[object]:
        """For reading only."""
        return self._lock

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Brings every widget up to date once, when the outermost block ends."""
        with self._lock:
            self._depth += 1
            try:
                yield
            finally:
                self._is_stale = True
                try:
                    # An observer of a widget's selection may change things again as we publish.
                    while self._depth == 1 and self._is_stale:
                        self._publish()
                finally:
                    self._depth -= 1

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """As `changing`, where no cell is there to show an error, so the widget must."""
        with self.changing():
            try:
                yield
            except Exception as error:
                self.blame(error)

    def blame(self, error: Exception) -> None:
        self.message = Message(explain(error), tone="bad")

    def say(self, text: str) -> None:
        self.message = Message(text)

    def say_stopped(self, job: Job) -> None:
        self.say(f"{job.title} was stopped. Nothing has changed.")

    def show_progress(self) -> None:
        """Soon gives up on the lock, whose holder may be waiting for the work that reports."""
        if self._lock.acquire(timeout=SECONDS_BETWEEN_UPDATES):
            try:
                for listener in tuple(self.listeners):
                    listener(["status"])
            finally:
                self._lock.release()

    def show_hits(self, query: str, original: Sequence[Node]) -> None:
        """Given the original model's matches. A node that a decision added is found as its root."""
        patch, matches = self.session.draft.patch, matcher(query)
        edits = patch.edits.values() if query else ()
        hits = [node for node in original if patch.current(node) == (node,)]
        hits += [edit.root for edit in edits if any(map(matches, edit.nodes))]
        hits.sort(key=self.navigator.atlas.position)
        self.findings.query, self.findings.hits, self.findings.original_hits = query, hits, original
        self.navigator.highlight(hits, reveal=False)

    def conclude(self, message: Message, draft: Draft) -> None:
        """Shows the outcome of a job that worked on `draft`, which decisions may have overtaken."""
        if state_of(draft) != state_of(self.session.draft):
            message = Message(message.text, [OVERTAKEN, *message.notes], "faint")
        self.message = message

    @property
    def running(self) -> Job | None:
        return self.job if self.job and not self.job.is_over else None

    def run(
        self,
        title: str,
        work: Callable[[], T],
        done: Callable[[T], None],
        *,
        has_effects: bool = False,
    ) -> None:
        if self.running:
            raise ExplorerError(f"{self.running.title} is still running.")
        self.job = job = Job(title, self.show_progress, has_effects=has_effects)
        job.start(
            work,
            self.reporting,
            lambda answer: done(answer.get()) if answer else self.say_stopped(job),
        )

    def _publish(self) -> None:
        self._is_stale = False
        self.publications += 1
        with self.later.gathering():
            for listener in tuple(self.listeners):
                listener(None)

    def _session_changed(self) -> None:
        with uninterrupted(), self.changing():
            self.later.forget()
            self.message, self.dialog = Message(), ""
            if self.findings.query:
                self.show_hits(self.findings.query, self.findings.original_hits)


# A workspace holds its session, so an id here cannot pass to another object.
_WORKSPACES: WeakValueDictionary[int, Workspace] = WeakValueDictionary()


def workspace_of(session: Session) -> Workspace:
    if not isinstance(session, Session):
        raise ExplorerError(
            f"A widget takes a session, not a {type(session).__name__}. explorer.load makes one."
        )
    workspace = _WORKSPACES.get(id(session)) or Workspace(session)
    _WORKSPACES[id(session)] = workspace
    return workspace
