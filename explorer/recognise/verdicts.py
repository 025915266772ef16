"""Why a match is not the textbook pattern. It collects every reason, not the first."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

import numpy as np

from explorer.dtypes import FLOATS, epsilon, holds, round_to
from explorer.graph import Graph, Node, Value, shape_text
from explorer.recognise.activations import Activation
from explorer.recognise.constants import Number, combined_shape
from explorer.recognise.curve import NUMBER, Curve
from explorer.recognise.fitting import Fit
from explorer.recognise.primitives import PASS_THROUGH
from explorer.recognise.products import Grouping
from explorer.recognise.reasons import named, reason
from explorer.recognise.regions import Region, Regions, ops_in
from explorer.recognise.sites import Match, Reason, Site

# A tensor may have thousands of readers, each a site that would list all the others.
_MOST_READERS = 16
_MOST_ROUNDINGS = 8


@dataclass(frozen=True, slots=True)
class Finding:
    """A region that fits an activation, not yet judged."""

    root: Node
    grouping: Grouping
    region: Region
    numbers: Sequence[Number]
    curve: Curve
    fit: Fit


def judge(finding: Finding, regions: Regions) -> Site:
    grouping, fit = finding.grouping, finding.fit
    x = finding.region.inputs[0]
    members = _members(finding, regions)
    match = Match(
        *(fit.activation, fit.alpha, x, finding.curve, fit.scale),
        *(grouping.multipliers, grouping.divisors, _broadcast(x, finding.numbers)),
        twins=tuple(each for each in dict.fromkeys(finding.region.inputs) if each is not x),
    )
    site = Site(fit.activation.name, "textbook", finding.root, members, match)
    losses = tuple(_losses(finding, members, regions))
    if not losses and x.dtype and (error := _own_error(match.curve, x.dtype, match.alpha)):
        message = f"In {x.dtype}, {match.curve} loses up to {error:.3g} to its own rounding."
        losses = (reason("lossy-arithmetic", message, members),)
    site.reasons = (*losses, *_spelling(finding, site, regions), *_entanglements(finding, members))
    if site.reasons:
        site.verdict = "approximate" if losses else "disguised"
    return site


def in_model_order(nodes: set[Node]) -> tuple[Node, ...]:
    return tuple(sorted(nodes, key=_position))


def _position(node: Node) -> tuple[int, ...]:
    return (*_position(node.graph.owner), node.index) if node.graph.owner else (node.index,)


def _members(finding: Finding, regions: Regions) -> tuple[Node, ...]:
    members = {finding.root, *finding.region.nodes, *finding.grouping.dissolved}
    for node in tuple(members):
        # These formulas reach past a node: the Quantize of a pair, or the Shape of a fill.
        formula = regions.formulas[node.outputs[0]]
        if formula.op in ("quantized", "fill"):
            skipped = (v for v in node.inputs if v not in formula.args and not v.constant)
            members.update(value.producer for value in skipped if value.producer)
    return in_model_order(members)


def _broadcast(x: Value, numbers: Sequence[Number]) -> tuple[int, ...] | None:
    """The constants' shape, unless x is known to be at least that large."""
    shape = combined_shape([number.shape for number in numbers])
    if not shape:
        return None
    own = x.type.shape
    if own is None or len(own) < len(shape):
        return shape
    covered = all(dim in (1, mine) for dim, mine in zip(shape, own[-len(shape) :], strict=True))
    return None if covered else shape


def _with_op(members: Sequence[Node], regions: Regions, *ops: str) -> list[Node]:
    formulas = ((node, regions.formulas.get(node.outputs[0])) for node in members)
    return [node for node, formula in formulas if formula and {*ops} & {*ops_in(formula)}]


def _readers(members: Sequence[Node], values: Sequence[Value]) -> list[Node]:
    return [node for node in members if any(value in values for value in node.inputs)]


def _losses(finding: Finding, members: Sequence[Node], regions: Regions) -> Iterator[Reason]:
    """What fusing would change beyond rounding."""
    region, x = finding.region, finding.region.inputs[0]
    if "quantized" in region.ops:
        nodes = _with_op(members, regions, "quantized")
        message = f"{named(nodes)} rounds to integer steps inside the pattern; a fused op does not."
        yield reason("quantized-inside", message, nodes)
    if "guarded" in region.ops:
        nodes = _with_op(members, regions, "guarded")
        message = f"{named(nodes)} adds an epsilon to its input; a fused op does not."
        yield reason("epsilon-inside", message, nodes)
    casts = {step.dtype for step in finding.curve.steps if step.op == "cast" and step.dtype}
    for dtype in sorted(casts):
        if not holds(dtype, x.dtype or "float64"):
            nodes = [n for n in _with_op(members, regions, "cast") if n.outputs[0].dtype == dtype]
            message = (
                f"{named(nodes or members)} narrows {x.dtype or 'an unknown dtype'} to {dtype} "
                "inside the pattern; a fused op does not."
            )
            yield reason("narrowing-cast", message, nodes or members)
    for value, number in dict(zip(region.constants, finding.numbers, strict=True)).items():
        for source in sorted(number.overridable, key=lambda each: each.name):
            message = (
                f"`{source.name}` is a graph input, and its stored value only a default; a fused "
                "op would ignore what the caller feeds."
            )
            yield reason("overridable-constant", message, _readers(members, [value]))
    for written, meant in finding.fit.coarse:
        pairs = zip(region.constants, finding.numbers, strict=True)
        nodes = _readers(members, [value for value, number in pairs if number.value == written])
        message = f"The constant {written:.7g} stands for {meant:.9g}, more coarsely than rounding."
        yield reason("coarse-constant", message, nodes or members)


@lru_cache(maxsize=4096)
def _own_error(curve: Curve, dtype: str, alpha: float | None) -> float:
    """Non-zero for a spelling that rounds on purpose or by accident, as (x + 1e7) - 1e7 does."""
    x = round_to(np.linspace(-4.1, 4.3, 61) / abs(alpha or 1), dtype)
    with np.errstate(all="ignore"):
        exact = curve(x)
        errors = np.abs(curve.rounded(x, dtype) - exact)
        finite = np.isfinite(errors)
    error, size = (np.abs(each[finite]).max(initial=0) for each in (errors, exact))
    return float(error) if error > _MOST_ROUNDINGS * epsilon(dtype) * size else 0.0


def _spelling(finding: Finding, site: Site, regions: Regions) -> Iterator[Reason]:
    match, members = site.match, site.members
    assert match
    if not _is_textbook(match.curve, match.activation):
        message = f"It is spelled {match.curve}."
        yield reason("other-spelling", message, members)
    idle = _with_op(members, regions, "identity", "cast")
    dtypes = {node.outputs[0].dtype for node in idle} & set(FLOATS)
    if idle and all(holds(dtype, site.dtype or "float64") for dtype in filter(None, dtypes)):
        message = f"The pattern passes through {named(idle)}, which changes no more than rounding."
        yield reason("pass-through", message, idle)
    if match.twins:
        producers = [value.producer for value in (match.input, *match.twins) if value.producer]
        yield reason("duplicate-producer", f"{named(producers)} each compute x.", producers)
    factors = [f"`{value.name}`" for value in (*match.multipliers, *match.divisors)]
    factors += [] if match.scale == 1 else [f"{match.scale:.7g}"]
    if factors:
        message = f"The factor {' and '.join(factors)} is mixed into the product."
        yield reason("outer-factor", message, (*finding.grouping.dissolved, site.root))
    if match.broadcast is not None:
        pairs = zip(finding.region.constants, finding.numbers, strict=True)
        message = (
            f"A constant of shape {shape_text(match.broadcast)} may enlarge `{match.input.name}`, "
            f"which is {match.input.type}."
        )
        shaped = [value for value, number in pairs if number.shape]
        yield reason("broadcast", message, _readers(members, shaped) or members)


def _entanglements(finding: Finding, members: Sequence[Node]) -> Iterator[Reason]:
    root = finding.root
    own = set(members).union(*(number.nodes for number in finding.numbers))
    if outside := [node for node in members if node.graph is not root.graph]:
        message = f"{named(outside)} is outside the subgraph that holds `{root.id}`."
        yield reason("split-across-scopes", message, (*outside, root))
    for node in members[:-1]:
        value = node.outputs[0]
        if value.is_output:
            message = f"`{value.name}`, the result of `{node.id}`, is an output of the graph."
            yield reason("intermediate-is-output", message, [node])
        others = list(islice((each for each in value.consumers if each not in own), _MOST_READERS))
        if near := [each for each in others if each.graph is node.graph]:
            message = f"`{node.id}` is also read by {named(near)}."
            yield reason("shared-intermediate", message, (node, *near))
        if nested := [each for each in others if each.graph is not node.graph]:
            owners = [_owner_in(node.graph, each) for each in nested]
            message = f"`{node.id}` is also read by {named(nested)}, inside {named(owners)}."
            yield reason("captured-by-subgraph", message, (node, *owners, *nested))


def _owner_in(graph: Graph, node: Node) -> Node:
    while node.graph is not graph and node.graph.owner:
        node = node.graph.owner
    return node


@lru_cache(maxsize=4096)
def _is_textbook(curve: Curve, activation: Activation) -> bool:
    """The same ops, whatever the constants and the order of factors and terms."""
    if activation.spelling is None:
        return True
    x = Value("x", None)  # type: ignore[arg-type]
    alphas = (1.0, 2.0) if activation.solve_alpha else (None,)
    spellings = filter(None, (activation.textbook(x, alpha) for alpha in alphas))
    numbering: dict[Hashable, int] = {}
    return _outline(curve, numbering) in [_outline(Curve.of(s), numbering) for s in spellings]


def _outline(curve: Curve, numbering: dict[Hashable, int]) -> int:
    """A number that is equal for curves of the same build."""
    outlines: list[tuple[str, tuple[int, ...]]] = []
    for step in curve.steps:
        if step.op in PASS_THROUGH:
            outlines.append(outlines[step.args[0]])
            continue
        parts: list[int] = []
        for outline in (outlines[place] for place in step.args):
            merges = step.op == outline[0] == "mul" and len(outline[1]) < _MOST_READERS
            parts += outline[1] if merges else [numbering.setdefault(outline, len(numbering))]
        commutes = step.op in ("add", "mul", NUMBER)
        outlines.append((step.op, tuple(sorted(parts) if commutes else parts)))
    return numbering.setdefault(outlines[-1], len(numbering))
