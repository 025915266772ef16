"""What valid inputs of an ONNX model look like, read from the ops that they reach."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING

from explorer.formats.base import InputSpec
from explorer.formats.onnx.shapes import tensor_type
from explorer.graph import Node, TensorType, Value

if TYPE_CHECKING:
    from explorer.formats.onnx.model import OnnxModel

_KEEP_SHAPE = frozenset({"Cast", "Identity"})
_KEEP_VALUES = _KEEP_SHAPE | {"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Expand"}
_KEEP_VALUES |= {"Tile", "Slice", "Split", "Concat", "Gather", "Where", "Clip", "Min", "Max"}
_ROLES = {
    "mask": re.compile("mask", re.IGNORECASE),
    "positions": re.compile("position", re.IGNORECASE),
    "length": re.compile(r"(len|lens|length|lengths)$", re.IGNORECASE),
}
# For ops that look rows up: the place of each table, by the place of its indices.
_TABLES = {
    "Gather": {1: 0},
    "GatherElements": {1: 0},
    "GatherBlockQuantized": {1: 0},
    "EmbedLayerNormalization": {0: 2, 1: 4},
}


def input_specs(model: OnnxModel) -> list[InputSpec]:
    """An input with a stored default is optional; up to IR 3 it cannot be fed at all."""
    graph = model.graphs[0]
    declared = {each.name: each for each in model.native.graph.input}
    specs = []
    for value in graph.inputs:
        constant = value.constant
        if constant and not constant.overridable:
            continue
        kind = tensor_type(declared[value.name])
        role = next((role for role, words in _ROLES.items() if words.search(value.name)), None)
        is_integer = "int" in (kind.dtype or "")
        rows = min(_table_sizes(value), default=None) if is_integer else None
        bounds = (0, rows - 1) if rows else None
        role = role if is_integer or role == "mask" else None
        specs.append(InputSpec(value.name, _narrowed(kind, value), bounds, role, bool(constant)))
    return specs


def _uses(start: Value, through: frozenset[str]) -> Iterator[tuple[Node, int]]:
    """Each node that reads the value, or what the ops in `through` make of it, with the place."""
    seen, waiting = {start}, deque([start])
    while waiting:
        value = waiting.popleft()
        for node in dict.fromkeys(value.consumers):
            for place in (at for at, name in enumerate(node.native.input) if name == value.name):
                yield node, place
                if node.callee:
                    onward = tuple(node.callee.inputs[place : place + 1])
                else:
                    is_data = place == 0 or node.op in ("Concat", "Where", "Min", "Max")
                    onward = node.outputs if node.op in through and is_data else ()
                waiting.extend(each for each in onward if each not in seen)
                seen.update(onward)


def _table_sizes(indices: Value) -> Iterator[int]:
    for node, place in _uses(indices, _KEEP_VALUES):
        if (table := _TABLES.get(node.op, {}).get(place)) is not None:
            axis = node.attributes.get("axis", 0)
            shape = _stored_shape(node, table)
            if isinstance(axis, int) and -len(shape) <= axis < len(shape):
                yield shape[axis]


def _stored_shape(node: Node, place: int) -> tuple[int, ...]:
    """Of a weight, which may be cast or dequantized on its way. Empty for anything else."""
    names = node.native.input
    value = node.graph.lookup(names[place]) if place < len(names) else None
    while value and not value.constant and value.producer:
        passes = value.producer.op in _KEEP_SHAPE or value.producer.op == "DequantizeLinear"
        value = value.producer.inputs[0] if passes and value.producer.inputs else None
    return value.constant.shape if value and value.constant else ()


def _narrowed(kind: TensorType, value: Value) -> TensorType:
    """With the sizes that the first layer's weights dictate in place of dynamic ones."""
    if not kind.shape:
        return kind
    shape = list(kind.shape)
    for node, place in _uses(value, _KEEP_SHAPE):
        weight = _stored_shape(node, 1) if place == 0 else ()
        if len(weight) < 2:
            continue
        if node.op in ("Conv", "FusedConv") and len(shape) == len(weight):
            groups = node.attributes.get("group", 1)
            axis, size = 1, weight[1] * groups if isinstance(groups, int) else None
        elif node.op == "MatMul":
            axis, size = -1, weight[-2]
        elif node.op == "Gemm" and not node.attributes.get("transA"):
            axis, size = -1, weight[1 if node.attributes.get("transB") else 0]
        else:
            continue
        if size and not isinstance(shape[axis], int):
            shape[axis] = size
    return TensorType(kind.dtype, tuple(shape))
