"""Holds one site against one fusion: the pattern that comes nearest, and what is in its way."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from explorer.backends.base import Finding
from explorer.backends.onnxruntime import obstacles
from explorer.backends.onnxruntime.codes import CODES
from explorer.backends.onnxruntime.convolutions import convolution_before, hardswish_obstacles
from explorer.backends.onnxruntime.kernels import unwrapped
from explorer.backends.onnxruntime.patterns import (
    ANY_NUMBER,
    FUSIONS,
    GELU_OPSET,
    Found,
    Fusion,
    behind_passages,
    is_passage,
    matches,
    ops_in,
)
from explorer.backends.onnxruntime.simplified import Simplified
from explorer.backends.onnxruntime.standing import Standing
from explorer.formats.onnx.view import OnnxGraph
from explorer.graph import Node, Value, shape_text
from explorer.recognise.reasons import named, reason
from explorer.recognise.sites import Reason
from explorer.recognise.twins import Twins


def nearest(view: Simplified, place: Standing, fusion: Fusion) -> tuple[Found | None, list[Reason]]:
    """The match with the fewest obstacles, and those."""
    roots = place.nodes[::-1] if place.site.match else place.nodes[-1:]
    ways = (way for root in roots for each in fusion.patterns for way in matches(view, each, root))
    best: tuple[Found | None, list[Reason]] = (None, [])
    for found in ways:
        if _has_one_input(view, found):
            reasons = [*_around_match(view, fusion, found), *_mistaken_mul(view, fusion, found)]
            if not reasons:
                return found, reasons
            if best[0] is None or len(reasons) < len(best[1]):
                best = found, reasons
    if best[0] or not place.site.match:
        return best
    return None, list(_unmatched(view, place, fusion))


def _has_one_input(view: Simplified, found: Found) -> bool:
    if len(set(found.xs)) == 1:
        return True
    origins = [behind_passages(view, x)[0] for x in found.xs]
    return all(view.same(origins[0], x) or Twins().unite(origins[0], x) for x in origins)


def _around_match(view: Simplified, fusion: Fusion, found: Found) -> Iterator[Reason]:
    root, x = found.nodes[0], found.xs[0]
    inner = [*found.nodes[::-1], *found.passages]
    # FastGeluFusion forgets to check that nothing else reads x * 0.5.
    half = _halving(found) if fusion.op == "FastGelu" else None
    unchecked = half.id if half and not view.merging.twins_of(half).exported else None
    for each in obstacles.entanglements(view, inner, root):
        if each.nodes[0] != unchecked or each.code == "split-across-scopes":
            yield each
    yield from obstacles.passages(view, found.passages)
    for reader, value, expected in found.constants:
        yield from obstacles.constant(view, reader, value, expected)
    yield from obstacles.split_input(view, found)
    yield from in_context(view, fusion, x, found.nodes)


def _halving(found: Found) -> Node:
    return next(reader for reader, _, expected in found.constants if expected == 0.5)


def _mistaken_mul(view: Simplified, fusion: Fusion, found: Found) -> Iterator[Reason]:
    """GeluFusion takes any Mul in front of x * gate for x * 0.5, and then gives up."""
    root, mul = found.nodes[0], view.producer(found.xs[0])
    if fusion.op != "Gelu" or _halving(found) is not root or not mul:
        return
    is_in_front = unwrapped(mul).op == "Mul" and view.scope(mul) is view.scope(root)
    if is_in_front and not _goes_in_time(view, mul, root):
        message = (
            f"x comes from `{mul.id}`, a Mul. onnxruntime takes that for x * 0.5, and then does "
            f"not look for the 0.5 at the end, in `{root.id}`."
        )
        yield CODES.reason("input-from-mul", message, mul.id, root.id)


def _goes_in_time(view: Simplified, mul: Node, halving: Node) -> bool:
    """Whether it goes into a larger op before GeluFusion's last try."""
    if convolution_before(view, mul.outputs[0]) or _ends(view, mul, FUSIONS["gelu"]):
        return True
    if any(_is_normalized(view, value) for value in mul.inputs):
        return True
    assert isinstance(mul.graph, OnnxGraph)
    # The others come later: after the basic level, and after a MatMul has taken the 0.5.
    reader = view.lone_reader(halving.outputs[0])
    if mul.graph.opset >= GELU_OPSET or (reader and reader.op == "MatMul"):
        return False
    for x, factor in (mul.inputs, mul.inputs[::-1]):
        before = view.producer(x)
        is_scaled = before and before.op == "MatMul" and view.constants.scalar(factor)
        if is_scaled and view.lone_reader(view.source(x)):
            return True
    return any(_ends(view, mul, fusion) for fusion in FUSIONS.values())


def _is_normalized(view: Simplified, value: Value) -> bool:
    """Whether it is divided by a square root, as in a LayerNormalization that is spelled out."""
    division = view.producer(value)
    divisor = view.producer(division.inputs[-1]) if division and division.op == "Div" else None
    return divisor is not None and divisor.op == "Sqrt"


def _ends(view: Simplified, node: Node, fusion: Fusion) -> bool:
    """Whether it is the last node of a pattern that has nothing in its way."""
    ways = (found for pattern in fusion.patterns for found in matches(view, pattern, node))
    return any(_has_one_input(view, w) and not any(_around_match(view, fusion, w)) for w in ways)


def in_context(
    view: Simplified, fusion: Fusion, x: Value, nodes: Sequence[Node]
) -> Iterator[Reason]:
    """What one pass alone demands of the pattern's surroundings. `nodes` starts with the last."""
    root, producer = nodes[0], view.producer(x)
    if fusion.op == "Conv":
        yield from hardswish_obstacles(view, x, nodes)
    # A float16 result reaches an output through the Cast that onnxruntime adds.
    minds_output = fusion.op in ("Conv", "FastGelu") and view.dtype(root.outputs[0]) != "float16"
    if minds_output and (result := view.exported_as(root.outputs[0])):
        message = (
            f"`{result.name}` is an output of the graph, and onnxruntime does not fuse this "
            "activation where it yields one."
        )
        yield CODES.reason("result-is-output", message, root.id)
    has_power = any(unwrapped(node).op == "Pow" for node in nodes)
    if fusion.op == "FastGelu" and has_power and producer and producer.op == "Cast":
        message = (
            f"x comes from `{producer.id}`, a Cast. onnxruntime then expects x * 0.5 to be "
            "computed before that Cast and to have a Cast of its own."
        )
        yield CODES.reason("input-from-cast", message, producer.id)


def _unmatched(view: Simplified, place: Standing, fusion: Fusion) -> Iterator[Reason]:
    """No pattern fits. Says how the spelling differs, and what else would stand in the way."""
    site, nodes = place.site, place.nodes
    assert site.match
    work = [node for node in nodes if not is_passage(node) and not view.forwarded(node)]
    spellings = [sorted(ops_in(pattern)) for pattern in fusion.patterns]
    factors = [each for each in site.reasons if each.code == "outer-factor"]
    yield from factors
    wanted = f"onnxruntime looks only for {fusion.wanted}"
    respelled = any(each.code == "other-spelling" for each in site.reasons)
    if not factors and not respelled and sorted(unwrapped(node).op for node in work) in spellings:
        products = [node for node in work if unwrapped(node).op == "Mul"]
        message = f"{named(products)} multiply in another order, {site.formula}; {wanted}."
        yield CODES.reason("operand-order", message, *(node.id for node in products))
    elif respelled or not factors:
        foreign = [node for node in work if all(unwrapped(node).op not in ops for ops in spellings)]
        listed = ", ".join(f"`{node.id}` ({unwrapped(node).op})" for node in foreign or work)
        message = f"It is spelled {site.formula}, with {listed}; {wanted}."
        yield reason("other-spelling", message, foreign or work)
    yield from obstacles.entanglements(view, nodes, nodes[-1])
    yield from obstacles.passages(view, filter(is_passage, nodes))
    outer = {*site.match.multipliers, *site.match.divisors}
    for node in work:
        for value in (each for each in node.inputs if each not in outer):
            if view.constants.is_static(value) and "int" not in str(value.dtype):
                yield from obstacles.constant(view, node, view.source(value), ANY_NUMBER)
    yield from obstacles.duplicated_dequantize(view, site.match.input)
    yield from in_context(view, fusion, site.match.input, nodes[::-1])


def fusing(view: Simplified, fusion: Fusion, found: Found) -> Finding:
    """With the faults that the rules themselves foretell."""
    faults = []
    x = found.xs[0]
    for reader, value, _ in found.constants:
        if view.constants.shape(value) == (1,) and x.type.shape == ():
            message = (
                f"`{value.name}` has shape [1] and `{x.name}` is a scalar, so the result has shape "
                f"[1]; after onnxruntime's fusion it has shape {shape_text(())}."
            )
            faults.append(CODES.reason("backend-changes-shape", message, reader.id))
    if fusion.op == "FastGelu":
        half = _halving(found)
        for each in obstacles.entanglements(view, found.nodes[::-1], found.nodes[0]):
            message = (
                f"{each.message} onnxruntime's fusion deletes `{half.id}` all the same, and then "
                "refuses to load its own result."
            )
            faults.append(CODES.reason("backend-breaks-model", message, *each.nodes))
    return Finding(True, op=fusion.op, faults=tuple(faults))
