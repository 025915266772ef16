"""What each elementwise ONNX op computes, as a `Formula`."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import TensorProto, helper

from explorer.dtypes import FLOATS
from explorer.errors import ExplorerError
from explorer.formats.onnx.tensors import dtype_name, read_tensor
from explorer.graph import Formula, Graph, Node, Operand, Value
from explorer.recognise.activations import ACTIVATIONS, QUICK_GELU_ALPHA
from explorer.recognise.primitives import REARRANGE

if TYPE_CHECKING:
    from explorer.formats.onnx.view import OnnxGraph

# Ops that are one primitive, with the number of inputs. Emitting reads this table backwards.
DIRECT = {
    "Add": ("add", 2),
    "Sub": ("sub", 2),
    "Mul": ("mul", 2),
    "Div": ("div", 2),
    "Pow": ("pow", 2),
    "Greater": ("greater", 2),
    "GreaterOrEqual": ("greater_equal", 2),
    "Equal": ("equal", 2),
    "Where": ("where", 3),
    **{
        op: (op.lower(), 1)
        for op in (
            *("Neg", "Reciprocal", "Sqrt", "Exp", "Log", "Sigmoid", "Softplus", "Tanh", "Sinh"),
            *("Cosh", "Sin", "Cos", "Erf", "Abs", "Sign", "Identity", "HardSwish", "Mish"),
        )
    },
}


class _UnknownError(Exception):
    """An input or attribute is absent, or differs between a function's callers."""


class _Op:
    """A node's inputs by position and its attributes by name."""

    def __init__(self, node: Node, graph: OnnxGraph) -> None:
        self.node = node
        self.graph = graph

    def optional(self, place: int) -> Value | None:
        names = self.node.native.input
        return self.graph.lookup(names[place]) if place < len(names) and names[place] else None

    def __getitem__(self, place: int) -> Value:
        if value := self.optional(place):
            return value
        raise _UnknownError

    def get(self, name: str, default: Any = None) -> Any:
        for written in self.node.native.attribute:
            if written.name == name:
                attribute = self.graph.resolve(written)
                content = helper.get_attribute_value(attribute) if attribute else None
                if content is None or not (default is None or type(content) is type(default)):
                    raise _UnknownError
                return content
        return default

    def number(self, place: int, default: float) -> float:
        value = self.optional(place)
        if value is None:
            return default
        constant = value.constant
        if constant is None or constant.overridable or constant.uniform is None:
            raise _UnknownError
        return constant.uniform


def _f(op: str, *args: Operand) -> Formula:
    return Formula(op, args)


def _folded(primitive: str, op: _Op) -> Formula:
    first: Operand = _f("identity", op[0]) if len(op.node.inputs) == 1 else op[0]
    result = reduce(lambda left, right: _f(primitive, left, right), op.node.inputs[1:], first)
    assert isinstance(result, Formula)
    return result


def _clip(op: _Op) -> Formula:
    low = op.optional(1) or op.get("min", -math.inf)
    return _f("clip", op[0], low, op.optional(2) or op.get("max", math.inf))


def _rectifier(x: Value, negative_side: Formula) -> Formula:
    return _f("where", _f("greater", x, 0.0), x, negative_side)


def _elu(x: Value, alpha: float, divisor: float = 1.0) -> Formula:
    return _rectifier(x, _f("mul", alpha, _f("sub", _f("exp", _f("div", x, divisor)), 1.0)))


def _shape_source(shape: Value) -> Value | None:
    """The tensor whose whole shape this is."""
    node = shape.producer
    if not node or node.op != "Shape" or node.domain or not node.inputs:
        return None
    return node.inputs[0] if node.attributes in ({}, {"start": 0}) else None


def _constant_of_shape(op: _Op) -> Formula:
    tensor = op.get("value")
    if tensor is not None and not (isinstance(tensor, TensorProto) and math.prod(tensor.dims) == 1):
        raise _UnknownError
    model = op.graph.model
    number = float(read_tensor(tensor, model.folder, model.path).flat[0]) if tensor else 0.0
    like = _shape_source(op[0])
    return _f("fill", number, like) if like else _f(REARRANGE, number)


def _expand(op: _Op) -> Formula:
    like = _shape_source(op[1])
    return _f("fill", op[0], like) if like else _f(REARRANGE, op[0])


def _dequantize(op: _Op) -> Formula | None:
    source = op[0].producer
    if op[0].constant:
        centred = _f("sub", op[0], op.optional(2) or 0.0)
        return _f("mul", centred, op[1]) if op[0].constant.size == 1 else None
    if not source or source.op != "QuantizeLinear" or source.graph is not op.graph:
        return None
    quantize, stored = _Op(source, op.graph), op[0].dtype or "uint8"
    step, zero = op.number(1, 1.0), op.number(2, 0.0)
    if (step, zero) != (quantize.number(1, 1.0), quantize.number(2, 0.0)) or "int" not in stored:
        return None
    bits = int(stored.rpartition("int")[2])
    least = 0 if stored.startswith("u") else -(2 ** (bits - 1))
    low, high = (least - zero) * step, (least + 2**bits - 1 - zero) * step
    return _f("quantized", quantize[0], step, low, high)


def _cast(op: _Op) -> Formula | None:
    dtype = dtype_name(op.get("to", 0))
    return Formula("cast", (op[0],), dtype=dtype) if dtype else None


def _dropout(op: _Op) -> Formula | None:
    return None if op.number(2, 0.0) else _f("identity", op[0])


def _rearrange(op: _Op) -> Formula:
    return _f(REARRANGE, op.node.inputs[0])


def _reshape(op: _Op) -> Formula:
    # Shapes cost an inference, so they are asked for only beside a sigmoid.
    result = op.node.outputs[0]
    source = op[0].producer
    if source and source.op == "Reshape" and source.inputs:
        source = source.inputs[0].producer
    if any(each and each.op == "Sigmoid" for each in (source, *result.consumers)):
        shape = result.type.shape
        if shape is not None and None not in shape and shape == op[0].type.shape:
            return _f("identity", op[0])
    return _rearrange(op)


def _gather(op: _Op) -> Formula:
    table, index = op[0].constant, op[1].constant
    if table and index and len(table.shape) == index.size == 1 and not table.overridable:
        place = int(op.number(1, 0))
        if -table.size <= place < table.size and table.dtype in FLOATS:
            return _f(REARRANGE, float(table.read()[place]))
    return _rearrange(op)


def _call(node: Node, function: Graph) -> Formula | None:
    """For a function that wraps one op, as an exported nn.Sigmoid does."""
    if len(function.nodes) != 1 or tuple(function.outputs) != function.nodes[0].outputs:
        return None
    inner = function.formula_of(function.nodes[0])
    if inner is None or inner.op in ACTIVATIONS or len(node.inputs) != len(function.inputs):
        return None
    arguments = dict(zip(function.inputs, node.inputs, strict=True))

    def bound(formula: Formula) -> Formula:
        args = (bound(a) if isinstance(a, Formula) else a for a in formula.args)
        return replace(
            formula, args=tuple(arguments[a] if isinstance(a, Value) else a for a in args)
        )

    return bound(inner)


_Rule = Callable[[_Op], Formula | None]

_STANDARD: dict[str, _Rule] = {
    "Sum": lambda op: _folded("add", op),
    "Mean": lambda op: _f("div", _folded("add", op), float(len(op.node.inputs))),
    "Min": lambda op: _folded("min", op),
    "Max": lambda op: _folded("max", op),
    "Less": lambda op: _f("greater", op[1], op[0]),
    "LessOrEqual": lambda op: _f("greater_equal", op[1], op[0]),
    "Not": lambda op: _f("equal", op[0], 0.0),
    "And": lambda op: _f("min", op[0], op[1]),
    "Or": lambda op: _f("max", op[0], op[1]),
    "Clip": _clip,
    "Relu": lambda op: _f("max", op[0], 0.0),
    "LeakyRelu": lambda op: _rectifier(op[0], _f("mul", op[0], op.get("alpha", 0.01))),
    "PRelu": lambda op: _rectifier(op[0], _f("mul", op[0], op[1])),
    "Elu": lambda op: _elu(op[0], op.get("alpha", 1.0)),
    "Celu": lambda op: _elu(op[0], op.get("alpha", 1.0), op.get("alpha", 1.0)),
    "Softsign": lambda op: _f("div", op[0], _f("add", 1.0, _f("abs", op[0]))),
    "HardSigmoid": lambda op: _f("hard_sigmoid", op[0], op.get("alpha", 0.2), op.get("beta", 0.5)),
    "Swish": lambda op: _f("swish", op[0], op.get("alpha", 1.0)),
    "Gelu": lambda op: _f("gelu_tanh" if op.get("approximate") == b"tanh" else "gelu", op[0]),
    "Cast": _cast,
    "CastLike": lambda op: Formula("cast", (op[0],), dtype=op[1].dtype),
    "Dropout": _dropout,
    "DequantizeLinear": _dequantize,
    "ConstantOfShape": _constant_of_shape,
    "Expand": _expand,
    "Reshape": _reshape,
    "Gather": _gather,
    **dict.fromkeys(("Squeeze", "Unsqueeze", "Flatten", "Transpose", "Tile", "Slice"), _rearrange),
}

_CONTRIB: dict[str, _Rule] = {
    "QuickGelu": lambda op: _f(
        "swish", op[0], op.get("alpha", float(np.float32(QUICK_GELU_ALPHA)))
    ),
    "Gelu": lambda op: _f("gelu", op[0]),
    "FastGelu": lambda op: None if op.optional(1) else _f("gelu_tanh", op[0]),
    "DequantizeLinear": _dequantize,
}

_RULES = {"": _STANDARD, "com.microsoft": _CONTRIB}
# A longer Sum would nest deeper than Python's stack allows.
_MOST_INPUTS = 16


def formula_of(node: Node, graph: OnnxGraph) -> Formula | None:
    if not 0 < len(node.inputs) <= _MOST_INPUTS or not node.outputs:
        return None
    # A Dropout may name a mask that nothing reads.
    if len(node.outputs) > 1 and any(v.consumers or v.is_output for v in node.outputs[1:]):
        return None
    if node.callee:
        return _call(node, node.callee)
    if node.op in DIRECT and not node.domain:
        primitive, count = DIRECT[node.op]
        return Formula(primitive, node.inputs) if len(node.inputs) == count else None
    rule = _RULES.get(node.domain, {}).get(node.op)
    try:
        return rule(_Op(node, graph)) if rule else None
    except (_UnknownError, ExplorerError):
        return None
