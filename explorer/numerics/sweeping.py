"""Makes sweeps, once for each structure, since models repeat one block many times."""

from __future__ import annotations

from collections.abc import Hashable
from weakref import WeakKeyDictionary

from explorer.errors import CannotRunError, ExplorerError
from explorer.formats.base import Model, SiteKernels
from explorer.graph import Formula, Node
from explorer.numerics.sweeps import Side, Sweep
from explorer.patch import Edit
from explorer.recognise.activations import ACTIVATIONS, Activation
from explorer.recognise.curve import Curve
from explorer.recognise.sites import Site

_KNOWN: WeakKeyDictionary[Model, dict[Hashable, Sweep]] = WeakKeyDictionary()


def sweep(model: Model, site: Site, edit: Edit) -> Sweep:
    """The site as the model has it, against what `edit` makes of it."""
    if site.match is None or edit.formula is None:
        raise ExplorerError(
            f"{site.id} is a {site.root.op}, not a function of one tensor, so it has no sweep. "
            "check() compares it on real activations."
        )
    spelling = Curve.of(site.match.scaled(edit.formula))
    key = (_structure(site), spelling, *map(_node_structure, edit.nodes))
    known = _KNOWN.setdefault(model, {})
    if key not in known:
        old = _side(site)
        new = Side(_formula_label(edit.formula) or old.label, spelling, spelling, old.dtype)
        known[key] = Sweep(site, old, new, lambda: model.kernels(site, edit))
    return known[key]


class SweepsBetween:
    """For the sites of two models."""

    def __init__(self, before: Model, after: Model) -> None:
        self._before, self._after = before, after
        self._known: dict[Hashable, Sweep] = {}

    def __call__(self, old: Site, new: Site) -> Sweep:
        assert old.match and new.match
        # Where the sites end at different tensors, an outer factor may lie outside one of them.
        unit = 1.0 if old.id == new.id else old.match.scale / new.match.scale

        def kernels() -> SiteKernels:
            first, second = _own_kernel(self._before, old), _own_kernel(self._after, new)
            return SiteKernels(first.engine, first.before, second.before)

        key = (_structure(old), _structure(new), unit)
        if key not in self._known:
            self._known[key] = Sweep(old, _side(old), _side(new), kernels, unit)
        return self._known[key]


def plain_formula(site: Site) -> Formula:
    """The site's function in a form that any target can emit."""
    assert site.match
    activation, operand = site.match.activation, site.operand
    return activation.textbook(operand, site.alpha) or activation.fused(operand, site.alpha)


def _own_kernel(model: Model, site: Site) -> SiteKernels:
    """Only `before` is wanted; kernels come in pairs, so any edit will do."""
    try:
        return model.kernels(site, model.edit(site, plain_formula(site), model.targets[0]))
    except ExplorerError as error:
        raise CannotRunError(str(error)) from error


def _side(site: Site) -> Side:
    match = site.match
    assert match
    ideal = Curve.of(match.scaled(match.activation.fused(match.input, match.alpha)))
    label = _label(match.activation, match.alpha, match.scale)
    return Side(label, match.curve, ideal, site.dtype or "float32", site.verdict == "approximate")


def _formula_label(formula: Formula) -> str | None:
    if formula.op not in ACTIVATIONS:
        return None
    alpha = next((arg for arg in formula.args if isinstance(arg, float | int)), None)
    return _label(ACTIVATIONS[formula.op], alpha)


def _label(activation: Activation, alpha: float | None, scale: float = 1.0) -> str:
    factor = "" if scale == 1 else f"{scale:.6g} × "
    return factor + activation.label(alpha) + ("" if alpha is None else f" (alpha {alpha:.6g})")


def _structure(site: Site) -> Hashable:
    match = site.match
    assert match
    ops = tuple(node.op for node in site.members)
    kinds = site.dtype, site.output.dtype, site.verdict == "approximate"
    return match.curve, match.activation, match.alpha, match.scale, ops, kinds


def _node_structure(node: Node) -> Hashable:
    """What was really emitted, so that a sweep is never reused for the formula alone."""
    constants = (value.constant for value in node.outputs)
    numbers = tuple(constant.uniform for constant in constants if constant)
    return node.op, node.domain, repr(node.attributes), numbers
