"""The spellings that onnxruntime's fusions look for, and a lenient way to find them.

A match is of the arithmetic alone. What else a fusion demands is left to `obstacles`, so that a
near miss can be explained.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from explorer.backends.onnxruntime.kernels import COMMUTING, unwrapped
from explorer.backends.onnxruntime.simplified import Simplified
from explorer.graph import Node, Value

X = "x"
ANY_NUMBER = math.nan
# From this opset on Gelu is a standard op, so its fusion belongs to the basic level.
GELU_OPSET = 20
Pattern = str | float | tuple["Pattern", ...]

_PASSAGES = (
    "Identity",
    "Dropout",
    "Cast",
    "CastLike",
    "Reshape",
    "QuantizeLinear",
    "DequantizeLinear",
)
_VARIADIC = ("Sum", "Mean", "Min", "Max")
# Further from its place in a pattern than this, a constant is another constant.
_NEAR = 0.02


@dataclass(frozen=True)
class Fusion:
    """One pass. `wanted` is its spellings in words, and `level` the lowest at which it runs."""

    op: str
    level: str
    wanted: str
    patterns: tuple[Pattern, ...]


_ERF_GATE = ("Add", ("Erf", ("Div", X, math.sqrt(2))), 1.0)
_SLOPE, _CUBIC = math.sqrt(2 / math.pi), 0.044715
_CUBICS = (
    ("Mul", ("Add", X, ("Mul", ("Pow", X, 3.0), _CUBIC)), _SLOPE),
    ("Mul", ("Mul", X, _SLOPE), ("Add", ("Mul", ("Mul", X, _CUBIC), X), 1.0)),
)

FUSIONS = {
    "swish": Fusion(
        "QuickGelu",
        "extended",
        "x * Sigmoid(x) or x * Sigmoid(x * alpha)",
        (("Mul", X, ("Sigmoid", X)), ("Mul", X, ("Sigmoid", ("Mul", X, ANY_NUMBER)))),
    ),
    "gelu": Fusion(
        "Gelu",
        "extended",
        "(x * 0.5) * g or (x * g) * 0.5, where g is Erf(x / 1.4142135) + 1",
        (("Mul", ("Mul", X, 0.5), _ERF_GATE), ("Mul", ("Mul", X, _ERF_GATE), 0.5)),
    ),
    "gelu_tanh": Fusion(
        "FastGelu",
        "extended",
        "(x * 0.5) * (Tanh(u) + 1), where u is (x + Pow(x, 3) * 0.044715) * 0.79788456 or "
        "(x * 0.79788456) * ((x * 0.044715) * x + 1)",
        tuple(("Mul", ("Mul", X, 0.5), ("Add", ("Tanh", cubic), 1.0)) for cubic in _CUBICS),
    ),
    "hardswish": Fusion("Conv", "layout", "x * HardSigmoid(x)", (("Mul", X, ("HardSigmoid", X)),)),
}


@dataclass(frozen=True)
class Found:
    """`nodes` starts with the last. `passages` lie between them and do no arithmetic.

    `xs` holds each use of x, and `constants` each with its reader and the number expected.
    """

    nodes: tuple[Node, ...] = ()
    passages: tuple[Node, ...] = ()
    xs: tuple[Value, ...] = ()
    constants: tuple[tuple[Node, Value, float], ...] = ()

    def __add__(self, other: Found) -> Found:
        return Found(
            self.nodes + other.nodes,
            self.passages + other.passages,
            self.xs + other.xs,
            self.constants + other.constants,
        )


def ops_in(pattern: Pattern) -> list[str]:
    if not isinstance(pattern, tuple):
        return []
    return [str(pattern[0]), *(op for part in pattern[1:] for op in ops_in(part))]


def is_passage(node: Node) -> bool:
    op = unwrapped(node).op
    return op in _PASSAGES or (op in _VARIADIC and len(node.inputs) == 1)


def behind_passages(view: Simplified, value: Value) -> tuple[Value, tuple[Node, ...]]:
    passages = []
    while (node := view.producer(value)) and is_passage(node):
        passages.append(node)
        value = node.inputs[0]
    return view.source(value), tuple(passages)


def matches(view: Simplified, pattern: Pattern, node: Node) -> Iterator[Found]:
    """Each way in which the pattern ends at `node`. The uses of x are not yet compared."""
    assert isinstance(pattern, tuple)
    op, *parts = pattern
    inner = unwrapped(node)
    if inner.op != op or inner.domain or len(node.inputs) != len(parts) or view.forwarded(node):
        return
    for inputs in (node.inputs, node.inputs[::-1]) if op in COMMUTING else (node.inputs,):
        ways = [Found((node,))]
        for part, value in zip(parts, inputs, strict=True):
            ways = [way + more for way in ways for more in _operand(view, part, value, node)]
        yield from ways


def _operand(view: Simplified, pattern: Pattern, value: Value, reader: Node) -> Iterator[Found]:
    if isinstance(pattern, str):
        yield Found(xs=(view.source(value),))
    elif isinstance(pattern, tuple):
        inner, passages = behind_passages(view, value)
        if node := view.producer(inner):
            yield from (way + Found(passages=passages) for way in matches(view, pattern, node))
    elif view.constants.is_static(value):
        number = None if math.isnan(pattern) else view.constants.number(value)
        if number is None or math.isclose(number.value, pattern, rel_tol=_NEAR):
            yield Found(constants=((reader, view.source(value), pattern),))
