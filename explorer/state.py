"""The part of a session that changes. A change is planned first, and then made whole."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from threading import RLock

from explorer.collecting import collector_paused
from explorer.decisions import Decision, History
from explorer.draft import Draft
from explorer.errors import ExplorerError
from explorer.formats.base import Model
from explorer.patch import Edit, Patch
from explorer.planning import costs, plan
from explorer.progress import shown, tracked, uninterrupted
from explorer.recognise.sites import Site

PLANNING = "Planning the edits"
Planned = Mapping[str, Edit | None]


class State:
    """A widget may decide on another thread, hence `lock`. `revision` counts the changes."""

    def __init__(self, model: Model, sites: Sequence[Site], target: str) -> None:
        self.target = target
        self.sites_by_id = {site.id: site for site in sites}
        self.history = History()
        self.edits: dict[str, Edit] = {}
        self.observers: list[Callable[[], None]] = []
        self.lock = RLock()
        self.revision = 0
        self._model, self._sites = model, sites
        self._plans: dict[tuple[Decision, str], Edit | None] = {}
        self._draft: Draft | None = None
        self._like: Patch | None = None

    def site(self, site_id: object) -> Site:
        if not isinstance(site_id, str) or site_id not in self.sites_by_id:
            raise ExplorerError(f"{self._model.name} has no site {site_id!r}.")
        return self.sites_by_id[site_id]

    @property
    def decisions(self) -> tuple[Decision, ...]:
        with self.lock:
            return tuple(self.history.current.values())

    @property
    def draft(self) -> Draft:
        with self.lock:
            if self._draft is None:
                actions = {each.site: each.action for each in self.decisions if each.action}
                edits = self.edits.copy()
                self._draft = Draft(
                    self._model, self._sites, actions, edits, self.target, self._like
                )
            return self._draft

    def snapshot(self) -> State:
        with self.lock:
            frozen = copy.copy(self)
            frozen._draft, frozen.edits = self.draft, self.edits.copy()
        frozen.lock = RLock()
        return frozen

    @contextmanager
    def changing(self) -> Iterator[None]:
        with self.lock, shown(), collector_paused(lasting=True):
            yield

    def plan(self, decision: Decision, target: str) -> Edit | None:
        key = decision, target
        if key not in self._plans:
            self._plans[key] = plan(self._model, self.site(decision.site), decision, target)
        return self._plans[key]

    def take(
        self, decisions: Sequence[Decision], patch: Patch | None = None, target: str | None = None
    ) -> list[str]:
        """One undoable step, and what it costs. `patch` is its outcome, if that is known.

        With another `target`, the decisions so far are carried over to it.
        """
        with self.changing():
            target = target or self.target
            carried = self.decisions if target != self.target else ()
            planned = self._planned([*carried, *decisions], target)
            notes = self._costs(decisions, planned, patch)
            self._commit(planned, lambda: carried + self.history.record(decisions), target, patch)
            return notes

    def travel(self, *, backwards: bool) -> bool:
        with self.changing():
            step = self.history.upcoming(backwards=backwards)
            # The step may date from another target, which this one cannot follow.
            planned = self._planned(step, self.target)
            self._commit(
                planned, self.history.undo if backwards else self.history.redo, self.target
            )
            return bool(step)

    def _planned(self, decisions: Sequence[Decision], target: str) -> Planned:
        return {each.site: self.plan(each, target) for each in tracked(decisions, PLANNING)}

    def _costs(
        self, decisions: Sequence[Decision], planned: Planned, patch: Patch | None
    ) -> list[str]:
        @cache
        def whole() -> Patch:
            edits = filter(None, {**self.edits, **planned}.values())
            return patch or Patch(edits, self.draft.patch)

        notes = []
        for decision in tracked(decisions, "Weighing the costs"):
            site, edit = self.sites_by_id[decision.site], planned[decision.site]
            is_substitute = decision.action == "substituted"
            if edit and (site.reasons or is_substitute):
                notes += costs(site, edit, whole, is_substitute)
        return notes

    def _commit(
        self,
        planned: Planned,
        enact: Callable[[], Sequence[Decision]],
        target: str,
        patch: Patch | None = None,
    ) -> None:
        """`enact` moves the history, and returns the decisions that changed."""
        revision = self.revision
        try:
            with uninterrupted():
                for decision in enact():
                    self.sites_by_id[decision.site].decision = decision.action
                    if edit := planned[decision.site]:
                        self.edits[decision.site] = edit
                    else:
                        self.edits.pop(decision.site, None)
                self._like = patch or (self._draft.nearest_patch if self._draft else self._like)
                self.target, self._draft = target, None
                self.revision += 1
        finally:
            # Also after an interrupt that was held back, or widgets would show the old state.
            for observer in tuple(self.observers) if self.revision != revision else ():
                observer()
