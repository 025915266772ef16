"""MIL's elementwise ops in ONNX. Composite ones go through their formula."""

from __future__ import annotations

from collections.abc import Callable

from explorer.formats.coreml.calls import Call
from explorer.formats.coreml.reference.building import Builder, NotCoveredError, computed_as
from explorer.graph import Formula, Operand

Rule = Callable[[Builder, Call], str | list[str]]

_SAME_NAME = (
    "add sub mul div neg reciprocal pow sqrt exp log sigmoid softplus tanh sinh cosh sin cos erf "
    "abs sign min max greater equal identity"
)
_PRIMITIVES = {name: name.capitalize() for name in _SAME_NAME.split()} | {
    "greater_equal": "GreaterOrEqual",
    "guarded": "Add",
}
# These also work on integers and booleans, which have no formula.
_DIRECT_SAME_NAME = (
    "add sub mul pow abs sign identity floor ceil round tan asin acos atan atanh equal greater less"
)
_DIRECT = {
    **{op: op.capitalize() for op in _DIRECT_SAME_NAME.split()},
    "real_div": "Div", "minimum": "Min", "maximum": "Max",
    "greater_equal": "GreaterOrEqual", "less_equal": "LessOrEqual",
    "logical_and": "And", "logical_or": "Or", "logical_xor": "Xor", "logical_not": "Not",
}  # fmt: skip


def evaluate(b: Builder, operand: Operand) -> str:
    if not isinstance(operand, Formula):
        return b.tensor(operand)
    op, args = operand.op, [evaluate(b, each) for each in operand.args]
    if op in _PRIMITIVES:
        return b.op(_PRIMITIVES[op], *args)
    if op == "where":
        return b.op("Where", *args)
    if op == "clip":
        return b.op("Min", b.op("Max", args[0], args[1]), args[2])
    if op == "hard_sigmoid":
        line = b.op("Add", b.op("Mul", args[0], args[1]), args[2])
        return b.op("Clip", line, b.data(0.0), b.data(1.0))
    if op == "swish":
        return b.op("Mul", args[0], b.op("Sigmoid", b.op("Mul", *args)))
    if op in ("gelu", "gelu_tanh"):
        return b.op("Gelu", args[0], approximate="none" if op == "gelu" else "tanh")
    raise NotCoveredError(f"as {op}")


def _direct(b: Builder, c: Call) -> str:
    return b.op(_DIRECT[c.op], *filter(None, (b.arg(c, "x"), b.arg(c, "y"))))


def _cast(b: Builder, c: Call) -> str:
    dtype = c.data("dtype").replace("fp", "float")
    x = b.cast(b.arg(c, "x"), dtype) if dtype == "float16" else b.arg(c, "x")
    return b.cast(x, computed_as(dtype))


def _floor_div(b: Builder, c: Call) -> str:
    x, y = (b.cast(b.arg(c, name), "float64") for name in "xy")
    return b.op("CastLike", b.op("Floor", b.op("Div", x, y)), b.arg(c, "x"))


def _per_axis(b: Builder, c: Call, name: str) -> str:
    """A scale or zero point, shaped to broadcast along the call's axis."""
    given = b.cast(b.arg(c, name, 0.0), "float32")
    axis = c.data("axis")
    if axis is None:
        return given
    rank = len(c.args["input"].type.shape)
    return b.op("Reshape", given, b.ints([-1] + [1] * (rank - 1 - axis % rank)))


def _quantize(b: Builder, c: Call) -> str:
    steps = b.op("Round", b.op("Div", b.arg(c, "input"), _per_axis(b, c, "scale")))
    least = -128.0 if c.data("output_dtype") == "int8" else 0.0
    shifted = b.op("Add", steps, _per_axis(b, c, "zero_point"))
    return b.cast(b.op("Clip", shifted, b.data(least), b.data(least + 255)), "int64")


def _dequantize(b: Builder, c: Call) -> str:
    centred = b.op("Sub", b.cast(b.arg(c, "input"), "float32"), _per_axis(b, c, "zero_point"))
    return b.op("Mul", centred, _per_axis(b, c, "scale"))


def _select(b: Builder, c: Call) -> str:
    # onnxruntime has no Where for booleans, and float64 holds every other type here.
    yes, no = (b.cast(b.arg(c, name), "float64") for name in "ab")
    chosen = b.op("Where", b.cast(b.arg(c, "cond"), "bool"), yes, no)
    return b.op("CastLike", chosen, b.arg(c, "a"))


RULES: dict[str, Rule] = {
    **dict.fromkeys(_DIRECT, _direct),
    "cast": _cast,
    "select": _select,
    "not_equal": lambda b, c: b.op("Not", b.op("Equal", b.arg(c, "x"), b.arg(c, "y"))),
    "floor_div": _floor_div,
    "mod": lambda b, c: b.op("Sub", b.arg(c, "x"), b.op("Mul", _floor_div(b, c), b.arg(c, "y"))),
    "quantize": _quantize,
    "dequantize": _dequantize,
}
