"""Decisions as plain data, and the history that undo and redo move in."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from explorer.display import counted, printable
from explorer.recognise.sites import Action, Site


@dataclass(frozen=True, slots=True)
class Decision:
    """`action` None takes a decision back. `activation` and `alpha` name a substitute."""

    site: str
    action: Action | None
    activation: str | None = None
    alpha: float | None = None


@dataclass(frozen=True, repr=False)
class Outcome:
    """What one call did. `skipped` gives the cause by site id; `notes` give what it cost."""

    action: str
    sites: tuple[Site, ...]
    skipped: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def summary(self) -> str:
        return "; ".join(self._parts()) + "."

    def _parts(self) -> list[str]:
        done = f"{self.action.capitalize()} {counted(len(self.sites), 'site')}"
        causes: dict[str, list[str]] = {}
        for site_id, cause in self.skipped.items():
            causes.setdefault(cause, []).append(site_id)
        skips = [
            f"skipped {ids[0] if len(ids) == 1 else len(ids)}: {cause}"
            for cause, ids in causes.items()
        ]
        return [done, *skips]

    def __repr__(self) -> str:
        lines = ";\n  ".join(map(printable, self._parts())) + "."
        return "\n".join([lines, *map(printable, self.notes)])


class History:
    """One step is all the decisions of one call, so that `apply_all` is undone at once."""

    def __init__(self) -> None:
        self.current: dict[str, Decision] = {}
        self._undo: list[tuple[Decision, ...]] = []
        self._redo: list[tuple[Decision, ...]] = []

    @property
    def can_undo(self) -> bool:
        return bool(self._undo)

    @property
    def can_redo(self) -> bool:
        return bool(self._redo)

    def upcoming(self, *, backwards: bool) -> tuple[Decision, ...]:
        """What `undo` or `redo` would put in force."""
        steps = self._undo if backwards else self._redo
        return steps[-1] if steps else ()

    def record(self, decisions: Iterable[Decision]) -> tuple[Decision, ...]:
        """Each of these three methods returns the decisions that changed something."""
        step = tuple(new for new in decisions if new != self._held(new.site))
        if step:
            self._undo.append(self._swap(step))
            self._redo.clear()
        return step

    def undo(self) -> tuple[Decision, ...]:
        return self._move(self._undo, self._redo)

    def redo(self) -> tuple[Decision, ...]:
        return self._move(self._redo, self._undo)

    def _move(
        self, source: list[tuple[Decision, ...]], destination: list[tuple[Decision, ...]]
    ) -> tuple[Decision, ...]:
        if not source:
            return ()
        step = source.pop()
        destination.append(self._swap(step))
        return step

    def _held(self, site: str) -> Decision:
        return self.current.get(site) or Decision(site, None)

    def _swap(self, step: tuple[Decision, ...]) -> tuple[Decision, ...]:
        """Put the step in force and return the step that reverses it."""
        reverse = tuple(self._held(decision.site) for decision in step)
        for decision in step:
            if decision.action:
                self.current[decision.site] = decision
            else:
                self.current.pop(decision.site, None)
        return reverse
