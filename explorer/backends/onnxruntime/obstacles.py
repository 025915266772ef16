"""Everything that a fusion demands besides the arithmetic, with a reason for each breach."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

from explorer.backends.onnxruntime.codes import CODES
from explorer.backends.onnxruntime.kernels import unwrapped
from explorer.backends.onnxruntime.merging import Twins
from explorer.backends.onnxruntime.patterns import Found, behind_passages
from explorer.backends.onnxruntime.simplified import Simplified
from explorer.graph import Node, Value, shape_text
from explorer.recognise.reasons import named, reason
from explorer.recognise.sites import Reason

_TOLERANCE = 1e-5
# GeluFusion also takes this for the square root of 2.
_SHORT_ROOT_TWO = 1.41421
# A Quantize and Dequantize pair is copied to the far side of these.
_KEEP_QUANTIZATION = ("Transpose", "Reshape", "Squeeze", "Unsqueeze", "MaxPool", "Slice")


def entanglements(view: Simplified, nodes: Sequence[Node], root: Node) -> Iterator[Reason]:
    """An intermediate may have one reader, in the same graph, and be no output."""
    twins = view.merging.twins(nodes)
    own = frozenset(twins.values())
    if outside := [node for node in nodes if view.scope(node) is not view.scope(root)]:
        message = f"{named(outside)} is outside the subgraph that holds `{root.id}`."
        yield reason("split-across-scopes", message, (*outside, root))
    for node, group in twins.items():
        value = node.outputs[0]
        if node is not root:
            if view.is_exported(value):
                message = f"`{value.name}`, the result of `{node.id}`, is an output of the graph."
                yield reason("intermediate-is-output", message, [node])
            yield from _other_readers(view, node, view.merging.strangers(node, own))
        if len(group.nodes) > 1:
            yield from _merged(view, node, group, own, node is root)


def _other_readers(view: Simplified, node: Node, others: list[Node]) -> Iterator[Reason]:
    if near := [each for each in others if view.scope(each) is view.scope(node)]:
        yield reason(
            "shared-intermediate", f"`{node.id}` is also read by {named(near)}.", (node, *near)
        )
    if nested := [each for each in others if each not in near]:
        owners = [owner for each in nested if (owner := each.graph.owner)]
        message = f"`{node.id}` is also read by {named(nested)}, inside {named(owners)}."
        yield reason("captured-by-subgraph", message, (node, *owners, *nested))


def _merged(
    view: Simplified, node: Node, twins: Twins, own: frozenset[Twins], is_root: bool
) -> Iterator[Reason]:
    """Equal nodes become one that has all their readers, but one that is an output stays."""
    readers = view.merging.strangers(twins, own) if node in twins.merged and not is_root else []
    direct = view.merging.strangers(node, own) if readers else []
    if others := [each for each in readers if each not in direct]:
        merged = twins.besides(node, twins.merged)
        message = (
            f"`{node.id}` computes the same as {named(merged)}. onnxruntime merges them first, "
            f"and the result is then also read by {named(others)}."
        )
        blamed = (node, *merged, *others)
        yield CODES.reason("merged-with-twin", message, *(each.id for each in blamed))
    shares_input = len(twins.merged) < len(twins.nodes) and any(
        view.producer(value) in group.nodes for value in node.inputs for group in own
    )
    into_output = not is_root and twins.first in twins.exported and node not in twins.exported
    if shares_input or into_output:
        blamed = (node, *(twins.besides(node, twins.exported) or twins.besides(node)))
        message = (
            f"`{node.id}` computes the same as {named(blamed[1:])}, and one of them is an output "
            "of the graph. onnxruntime merges what it can of the two, so they share intermediates."
        )
        yield CODES.reason("merged-with-twin", message, *(each.id for each in blamed))


def passages(view: Simplified, nodes: Iterable[Node]) -> Iterator[Reason]:
    """Ops inside the pattern that do no arithmetic, and that onnxruntime leaves in place."""
    kept = [node for node in dict.fromkeys(nodes) if not view.forwarded(node)]
    if quantizing := [node for node in kept if node.op.endswith("uantizeLinear")]:
        message = f"{named(quantizing)} rounds to integer steps inside the pattern."
        yield reason("quantized-inside", message, quantizing)
    for node in kept:
        if node not in quantizing:
            op = unwrapped(node).op
            target = f" to {node.outputs[0].dtype}" if op.startswith("Cast") else ""
            message = (
                f"The pattern passes through `{node.id}`, a {op}{target}, which onnxruntime "
                "does not remove before it looks for the pattern."
            )
            yield reason("pass-through", message, [node])


def constant(view: Simplified, reader: Node, value: Value, expected: float) -> Iterator[Reason]:
    """Stored or folded, of shape [] or [1], and close to `expected` unless that is NaN."""
    title = f"`{value.name}`, the constant of `{reader.id}`,"
    for cause in view.constants.hindrances(value):
        if isinstance(cause, Value):
            message = (
                f"`{cause.name}` is a graph input, and its stored value only a default, so "
                "onnxruntime does not take it for a constant."
            )
            yield reason("overridable-constant", message, [reader])
        else:
            message = (
                f"{title} comes from `{cause.id}`, a {cause.op} that onnxruntime does not fold."
            )
            yield CODES.reason("constant-not-folded", message, cause.id, reader.id)
    shape = view.constants.shape(value)
    if shape and shape != (1,):
        message = (
            f"{title} has shape {shape_text(shape)}; onnxruntime accepts only a scalar or [1]."
        )
        yield CODES.reason("constant-shape", message, reader.id)
    number = None if math.isnan(expected) else view.constants.number(value)
    if number:
        accepted = [expected, _SHORT_ROOT_TWO] if expected == math.sqrt(2) else [expected]
        if all(abs(number.value - each) > _TOLERANCE * each for each in accepted):
            message = (
                f"{title} is {number.value:.8g}; onnxruntime needs {expected:.8g} to within "
                f"{_TOLERANCE:.0e} of it."
            )
            yield CODES.reason("constant-value", message, reader.id)
        elif "int" in str(value.dtype):
            message = f"{title} is {value.dtype}; onnxruntime needs a floating-point number."
            yield CODES.reason("constant-value", message, reader.id)


def split_input(view: Simplified, found: Found) -> Iterator[Reason]:
    """Every use of x must be of one tensor."""
    if all(view.same(found.xs[0], x) for x in found.xs):
        yield from duplicated_dequantize(view, found.xs[0])
        return
    origins, between = zip(*(behind_passages(view, x) for x in found.xs), strict=True)
    common = set(between[0]).intersection(*between)
    apart = [node for path in between for node in path if node not in common]
    if all(view.same(origins[0], origin) for origin in origins):
        yield from passages(view, apart)
        return
    producers = list(dict.fromkeys(node for each in origins if (node := view.producer(each))))
    message = (
        f"{named(producers)} each compute x, and onnxruntime does not see that they are equal."
    )
    yield reason("duplicate-producer", message, producers)
    yield from passages(view, apart)


def duplicated_dequantize(view: Simplified, x: Value) -> Iterator[Reason]:
    path = []
    while (node := view.producer(x)) and node.op in _KEEP_QUANTIZATION:
        path.append(node)
        x = node.inputs[0]
    if node and node.op == "DequantizeLinear":
        through = f", through {named(path)}" if path else ""
        message = (
            f"x comes from `{node.id}`{through}. onnxruntime gives each reader of a "
            "DequantizeLinear its own copy, so the uses of x are no longer one tensor."
        )
        yield CODES.reason("duplicated-dequantize", message, node.id, *(each.id for each in path))
