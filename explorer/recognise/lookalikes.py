"""Says what a product is that looks like an activation and is not one."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import permutations

import numpy as np

from explorer.graph import Formula, Node, Value
from explorer.recognise.curve import INPUT, Curve
from explorer.recognise.primitives import PASS_THROUGH
from explorer.recognise.reasons import reason
from explorer.recognise.regions import Region, Regions, values_in
from explorer.recognise.sites import Reason, Site
from explorer.recognise.verdicts import in_model_order

_GATES = ("sigmoid", "hard_sigmoid")
_SMOOTH = frozenset({"sigmoid", "exp", "tanh", "erf", "softplus"})
_POOLING = ("pool", "reduce", "mean")
_LONGEST_PASSAGE = 4
_LONGEST_EXCITATION = 12


def where_x_is(x: Value) -> str:
    """To follow a formula, since the model may have another tensor that is named x."""
    return "" if x.name == INPUT else f", where {INPUT} stands for `{x.name}`"


def lookalike(root: Node, regions: Regions) -> Site | None:
    """For a Mul or Div that is part of no site."""
    result = root.outputs[0]
    formula = regions.formulas[result]
    operands = [value for value in values_in(formula) if not regions.is_constant(value)]
    if len(operands) != 2:
        return None
    line = regions.ancestry(result)
    region = regions.region(formula, line[1]) if len(line) > 1 else None
    uniform = region and regions.folded(region) is not None
    curve = regions.curve(formula, region) if region and uniform else None
    x = region.inputs[0] if region and curve else None
    for other, gated in permutations(operands):
        path = list(_passage(gated, regions))
        gate = regions.formulas.get(path[-1])
        if formula.op == "mul" and gate and gate.op in _GATES:
            nodes = {root, *(value.producer for value in path if value.producer)}
            if region:
                why = _same_tensor(root, curve, region, gate, regions)
            else:
                why = _two_tensors(root, other, path[-1], regions)
            members = in_model_order(nodes.union(region.nodes if region else ()))
            activation = "swish" if gate.op == "sigmoid" else "hardswish"
            return Site(activation, "lookalike", root, members, reasons=(why,), curve=curve, x=x)
    if region and region.ops & _SMOOTH and any(_is_plain(v, line[1], regions) for v in operands):
        why = _same_tensor(root, curve, region, None, regions)
        members = in_model_order({root, *region.nodes})
        activation = "gelu" if "erf" in region.ops else "swish"
        return Site(activation, "lookalike", root, members, reasons=(why,), curve=curve, x=x)
    return None


def _passage(value: Value, regions: Regions) -> Iterator[Value]:
    """The value and those that it merely copies, casts or reshapes."""
    for _ in range(_LONGEST_PASSAGE):
        yield value
        formula = regions.formulas.get(value)
        source = formula.args[0] if formula and formula.op in PASS_THROUGH else None
        source = source or regions.rearranged.get(value)
        if not isinstance(source, Value):
            return
        value = source


def _is_plain(value: Value, x: Value, regions: Regions) -> bool:
    region = regions.region(Formula("identity", (value,)), x)
    return region is not None and not region.ops & _SMOOTH


def _same_tensor(
    root: Node, curve: Curve | None, region: Region, gate: Formula | None, regions: Regions
) -> Reason:
    members = in_model_order({root, *region.nodes})
    for value in region.constants:
        if regions.numbers.of(value) is None:
            reader = next(node for node in members if value in node.inputs)
            return _varying_constant(value, reader, regions)
    computes = f"it computes {curve}{where_x_is(region.inputs[0])}."
    if gate and gate.op == "hard_sigmoid":
        return reason("hard-gate", f"hard-sigmoid gate: {computes}", members)
    if gate and (inner := regions.region(gate, region.inputs[0])):
        at_zero = float(regions.curve(gate, inner)(np.zeros(1))[0])
        if abs(at_zero - 0.5) > 1e-12:
            return reason("biased-gate", f"biased gate: {computes}", members)
    return reason("other-function", f"another function: {computes}", members)


def _varying_constant(value: Value, reader: Node, regions: Regions) -> Reason:
    if cause := regions.numbers.unreadable.get(value):
        message = f"unknown constant: `{reader.id}` needs `{value.name}`. {cause}"
        return reason("unreadable-constant", message, [reader])
    op = regions.formulas[reader.outputs[0]].op
    detail = f"`{value.name}` is {value.type}, not one number"
    if op in ("add", "sub"):
        return reason("biased-gate", f"biased gate: {detail}.", [reader])
    if op in ("mul", "div"):
        return reason("per-channel-alpha", f"per-channel alpha: {detail}.", [reader])
    return reason("other-function", f"another function: {detail}.", [reader])


def _two_tensors(root: Node, other: Value, gate: Value, regions: Regions) -> Reason:
    assert gate.producer
    nodes = [gate.producer, root]
    *_, source = regions.ancestry(gate)
    copies = set(_passage(other, regions))
    mixing = regions.formulas.get(source)
    if mixing and source.producer and mixing.op in ("mul", "div", "add", "sub"):
        mixed = list(values_in(mixing))
        for mine, foreign in permutations(mixed, 2):
            if copies.intersection(regions.ancestry(mine)):
                scales = mixing.op in ("mul", "div")
                kind = "run-time alpha" if scales else "biased gate"
                message = f"{kind}: `{source.producer.id}` mixes in `{foreign.name}`, a variable."
                return reason(
                    "runtime-alpha" if scales else "biased-gate", message, [source.producer]
                )
    detail = f"`{gate.producer.id}` reads `{gate.producer.inputs[0].name}`, not `{other.name}`"
    if _is_pooled_from(source, copies):
        message = f"squeeze-excite gate: the sigmoid gates another tensor ({detail})."
        return reason("squeeze-excite", message, nodes)
    if any(value in regions.formulas and regions.formulas[value].op == "tanh" for value in copies):
        message = f"tanh-sigmoid gate: the sigmoid gates the tanh of another tensor ({detail})."
        return reason("tanh-gate", message, nodes)
    message = f"gated linear unit (GLU): the sigmoid gates another tensor ({detail})."
    return reason("gated-unit", message, nodes)


def _is_pooled_from(value: Value, sources: set[Value]) -> bool:
    """Whether a short path leads back from `value`, through a pooling op, to one of `sources`."""
    pooled = False
    for _ in range(_LONGEST_EXCITATION):
        node = value.producer
        inputs = [each for each in node.inputs if not each.constant] if node else []
        if not node or not inputs:
            return False
        pooled = pooled or any(word in node.op.lower() for word in _POOLING)
        if sources.intersection(inputs):
            return pooled
        value = inputs[0]
    return False
