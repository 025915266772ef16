"""HardSwish has no kernel. The blocked (NCHWc) layout pass folds it into the Conv before it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from platform import machine

from explorer.backends.onnxruntime.codes import CODES
from explorer.backends.onnxruntime.merging import MOST_BLAMED
from explorer.backends.onnxruntime.simplified import Simplified
from explorer.graph import Node, Value
from explorer.recognise.reasons import named
from explorer.recognise.sites import Reason

_CHANNEL_ALIGNMENT = 4
_SLOPE_TOLERANCE = 1e-6
_BLOCKED_RANK = 4
# They yield the blocked layout if they are given it.
_KEEP_LAYOUT = (
    *("Relu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "QuickGelu", "Gelu", "Add", "Sum"),
    *("Mul", "Concat", "BatchNormalization", "MaxPool", "AveragePool", "Identity"),
)
_LONGEST_BLOCKED_RUN = 4


@cache
def block_size() -> int | None:
    """How many channels one vector register holds. None where the layout is not used."""
    if machine().lower() not in ("x86_64", "amd64"):
        return None
    description = Path("/proc/cpuinfo")
    return 16 if description.exists() and "avx512f" in description.read_text() else 8


def convolution_before(view: Simplified, x: Value, depth: int = 0) -> list[Node]:
    """The nodes that become one Conv which yields x, that Conv last. Empty if there are none."""
    node = view.producer(x)
    if node is None or node.domain or depth > _LONGEST_BLOCKED_RUN:
        return []
    if node.op == "Conv":
        return [node]
    if node.op not in ("BatchNormalization", "Add", "Mul"):
        return []
    variables = [value for value in node.inputs if not view.constants.is_static(value)]
    constants = [value for value in node.inputs if value not in variables]
    if node.op == "BatchNormalization" or _merges(view, node, variables, constants):
        for value in variables:
            is_private = not value.is_output and view.lone_reader(value)
            if is_private and (earlier := convolution_before(view, value, depth + 1)):
                return [node, *earlier]
    # A BatchNormalization of a blocked tensor becomes a depthwise Conv.
    return [node] if node.op == "BatchNormalization" and _is_blocked(view, node.inputs[0]) else []


def _merges(view: Simplified, node: Node, variables: list[Value], constants: list[Value]) -> bool:
    """A per-channel constant goes into the weights, and a blocked addend into the Conv's sum."""
    if not constants:
        return node.op == "Add" and all(_is_blocked(view, value) for value in variables)
    shape = view.constants.shape(constants[0])
    per_channel = shape is not None and len(shape) >= 3 and shape[-2:] == (1, 1)
    return node.inputs[1] in constants and (per_channel or (node.op == "Mul" and shape == ()))


def _is_blocked(view: Simplified, value: Value, depth: int = 0) -> bool:
    node = view.producer(value)
    if node is None:
        return False
    if node.op == "Conv":
        return _why_unblocked(view, node) is None
    variables = [each for each in node.inputs if not view.constants.is_static(each)]
    return node.op in _KEEP_LAYOUT and (
        depth > _LONGEST_BLOCKED_RUN or all(_is_blocked(view, v, depth + 1) for v in variables)
    )


def _why_unblocked(view: Simplified, conv: Node) -> str | None:
    block = block_size()
    if block is None:
        return "onnxruntime uses the blocked layout on x86-64 only"
    if not all(map(view.constants.is_folded, conv.inputs[1:])):
        return "its weights are not constants"
    shape = [dim for dim in view.constants.shape(conv.inputs[1]) or () if isinstance(dim, int)]
    if len(shape) != _BLOCKED_RANK:
        return "it is not two-dimensional"
    groups = int(str(conv.attributes.get("group", 1)))
    outputs, inputs = shape[:2]
    if groups == 1:
        aligned = inputs < block or inputs % _CHANNEL_ALIGNMENT == 0
    elif inputs == 1 and outputs == groups:
        aligned = outputs % _CHANNEL_ALIGNMENT == 0
    else:
        aligned = inputs % block == 0 and outputs % (groups * block) == 0
    channels = f"{inputs * groups} channels in, {outputs} out and group={groups}"
    return None if aligned else f"{channels} do not fit this CPU's blocks of {block}"


def hardswish_obstacles(view: Simplified, x: Value, nodes: Sequence[Node]) -> Iterator[Reason]:
    """`nodes` spell the activation, the last first."""
    chain = convolution_before(view, x)
    producer = view.producer(x)
    readers = (each for each in view.readers([view.source(x)]) if each not in nodes)
    others = list(islice(readers, MOST_BLAMED))
    if not chain:
        origin = f"comes from `{producer.id}` ({producer.op})" if producer else "is an input"
        cause, blamed = f"`{x.name}` {origin}", [producer or nodes[0]]
    elif chain[-1].op == "Conv" and (why := _why_unblocked(view, chain[-1])):
        cause, blamed = f"`{chain[-1].id}` is not one: {why}", chain
    elif others or view.is_exported(view.source(x)):
        use = f"read by {named(others)}" if others else "an output of the graph"
        cause, blamed = f"`{x.name}` is also {use}", [*chain, *others]
    else:
        blamed = []
    if blamed:
        message = (
            "onnxruntime fuses HardSwish only into a blocked Conv that feeds nothing else, and "
            f"{cause}."
        )
        yield CODES.reason("needs-convolution", message, *(node.id for node in blamed))
    for node in nodes:
        slope = node.attributes.get("alpha") if node.op == "HardSigmoid" else None
        if isinstance(slope, float) and abs(slope - 1 / 6) > _SLOPE_TOLERANCE:
            message = f"`{node.id}` has alpha {slope:.8g}; onnxruntime needs 0.16666667."
            yield CODES.reason("constant-value", message, node.id)
