"""Where a site stands once the decisions are applied, read from the patch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from explorer.backends.base import Finding
from explorer.backends.diagnosing import is_fused
from explorer.backends.onnxruntime.codes import CODES
from explorer.backends.onnxruntime.patterns import is_passage
from explorer.draft import Draft
from explorer.graph import Node, Value
from explorer.recognise.sites import Site


@dataclass(frozen=True)
class Standing:
    """A site's nodes in the decided model, in model order. `op` is the one, if it is fused."""

    site: Site
    nodes: Sequence[Node]
    activation: str
    op: Node | None

    @property
    def x(self) -> Value | None:
        return self.site.match.input if self.site.match else None


def standing(draft: Draft, site: Site) -> Standing | None:
    """None for a site that other decisions have done away with."""
    edit = draft.edits.get(site.id)
    if site.root in draft.patch.removed:
        return None
    nodes = edit.nodes if edit else [n for each in site.members for n in draft.patch.current(each)]
    nodes = [node for node in nodes if node.inputs]
    if not is_fused(draft, site):
        return Standing(site, nodes, site.activation, None)
    op = next(node for node in nodes if not is_passage(node))
    return Standing(site, nodes, edit.formula.op if edit and edit.formula else site.activation, op)


def eliminated(place: Standing, message: str) -> Finding:
    return Finding(False, (CODES.reason("eliminated", message, *place.site.nodes),), moot=True)
