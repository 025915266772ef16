"""A session at one moment, for the parts that only read it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from explorer.formats.base import Model
from explorer.patch import Edit, Patch
from explorer.recognise.sites import Action, Site


@dataclass(frozen=True, eq=False)
class Draft:
    """The original, its sites and the decisions so far. A new decision makes a new draft.

    `like` is the patch of a similar draft, which spares most of the work on this one's.
    """

    model: Model
    sites: Sequence[Site]
    decisions: Mapping[str, Action]
    edits: Mapping[str, Edit]
    target: str
    like: Patch | None = None

    @cached_property
    def patch(self) -> Patch:
        return Patch(self.edits.values(), self.like)

    @property
    def nearest_patch(self) -> Patch | None:
        """Its own if that has been worked out. It is for the next draft to be `like`."""
        known: Patch | None = vars(self).get("patch", self.like)
        return known

    @cached_property
    def result(self) -> Model:
        """What saving would write. Each site's output keeps its id in it."""
        return self.model.patched(self.patch) if self.patch else self.model
