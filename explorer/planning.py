"""Turns a decision into an edit, and says what that edit costs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import get_args

import numpy as np

from explorer.decisions import Decision
from explorer.dtypes import largest
from explorer.errors import ExplorerError, unknown
from explorer.formats.base import Model
from explorer.graph import Formula
from explorer.patch import Edit, Patch
from explorer.progress import tracked
from explorer.recognise.activations import ACTIVATIONS
from explorer.recognise.curve import Curve
from explorer.recognise.sites import Action, Site

_TYPICAL_INPUTS = np.linspace(-8, 8, 4001)


def plan(model: Model, site: Site, decision: Decision, target: str) -> Edit | None:
    """None for a decision that leaves the model alone. Raises where it cannot be taken."""
    action = decision.action
    if action is None or action == "rejected":
        return None
    if action not in get_args(Action):
        raise unknown("action", action, get_args(Action))
    if action == "substituted" and not decision.activation:
        raise ExplorerError(f"{site.id}: a substitution needs the name of an activation.")
    if site.verdict == "lookalike":
        raise ExplorerError(f"{site.id} is another function: {site.reasons[0].message}")
    if action == "lowered" and site.verdict != "fused":
        raise ExplorerError(f"{site.id} is not a fused op, so there is nothing to lower.")
    if site.verdict == "fused" and action in ("applied", "repaired"):
        raise ExplorerError(f"{site.id} is already one {site.root.op} op.")
    if site.match is None:
        if action != "lowered":
            raise ExplorerError(f"{site.id} is a {site.root.op}, not an activation.")
        return model.lowering(site)
    return model.edit(site, _replacement(model, site, decision), target)


def _replacement(model: Model, site: Site, decision: Decision) -> Formula:
    assert site.match
    activation = site.match.activation
    if decision.activation:
        return _substitute(site, decision.activation, decision.alpha)
    if ACTIVATIONS.get(activation.name) is not activation:
        raise ExplorerError(f"{site.id}: {activation.name} was redefined. Open the model again.")
    if decision.action == "applied":
        return activation.fused(site.operand, model.held_alpha(site))
    textbook = activation.textbook(site.operand, site.alpha)
    if textbook is None:
        raise ExplorerError(f"{site.id}: {activation.name} has no textbook spelling.")
    return textbook


def _substitute(site: Site, name: str, alpha: float | None) -> Formula:
    if name not in ACTIVATIONS:
        raise unknown("activation", name, ACTIVATIONS)
    if not ACTIVATIONS[name].solve_alpha:
        if alpha is not None:
            raise ExplorerError(f"{site.id}: {name} takes no alpha.")
        return ACTIVATIONS[name].fused(site.operand)
    if alpha is None or not abs(alpha) <= min(map(largest, (site.dtype or "float32", "float32"))):
        raise ExplorerError(
            f"{site.id}: alpha must be a number that its op can hold, not {alpha!r}."
        )
    return ACTIVATIONS[name].fused(site.operand, float(alpha))


def saves_work(site: Site, patch: Patch) -> bool:
    """Whether the site loses more ops under the patch than its replacement adds."""
    edit = patch.edits.get(site.root)
    if edit is None:
        return True
    lost = sum(node in patch.removed or node is site.root for node in site.members)
    # An op that reads nothing is a constant or an allocation, and a factor is work either way.
    return lost > sum(bool(node.inputs) for node in edit.nodes) or lost == len(site.members)


def with_useful(patch: Patch, proposed: Mapping[Site, Edit]) -> Patch:
    """Plus the edits that save work together: two sites may free a sigmoid that they share."""
    kept, result = dict(proposed), patch
    while True:
        result = Patch([*patch.given.values(), *kept.values()], like=result)
        wasted = [s for s in tracked(kept, "Weighing the gains") if not saves_work(s, result)]
        if not wasted:
            return result
        for site in wasted:
            del kept[site]


def costs(site: Site, edit: Edit, whole: Callable[[], Patch], substituted: bool) -> list[str]:
    """What the user gives up by this edit: accuracy, or work done twice."""
    notes = []
    if site.match and edit.formula and (substituted or site.verdict == "approximate"):
        before = site.match.curve.rounded(_TYPICAL_INPUTS, site.dtype or "float32")
        replacement = Curve.of(site.match.scaled(edit.formula))
        change = np.abs(replacement.rounded(_TYPICAL_INPUTS, site.dtype or "float32") - before)
        causes = "" if substituted else f" {site.reasons[0].message}"
        notes.append(
            f"{site.id}: values change by up to {np.nanmax(change):.3g} for x in [-8, 8] "
            f"(predicted).{causes}"
        )
    # What this edit frees alone is free in any case, and the whole patch costs more to work out.
    if _kept(site, Patch([edit])) and (kept := _kept(site, whole())):
        names = ", ".join(f"`{name}`" for name in kept)
        notes.append(f"{site.id}: {names} must stay for other readers, so that work is done twice.")
    return notes


def _kept(site: Site, patch: Patch) -> list[str]:
    return [node.id for node in site.members if patch.current(node) == (node,)]
