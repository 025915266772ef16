"""The ops that a `Formula` may use, and what each computes in float64.

Besides these, an activation's name is an op: ("swish", x, alpha), ("gelu", x) and so on.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from explorer.dtypes import Array

_erf = np.vectorize(math.erf, otypes=[np.float64])
erfc = np.vectorize(math.erfc, otypes=[np.float64])


def sigmoid(x: Array) -> Array:
    # exp(-|x|) cannot overflow, and keeps the far negative tail accurate.
    small = np.exp(-np.abs(x))
    return np.asarray(np.where(x >= 0, 1.0, small) / (1 + small))


def softplus(x: Array) -> Array:
    return np.asarray(np.logaddexp(0.0, x))


def _flag(test: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: test(*args) * 1.0


PRIMITIVES: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "reciprocal": lambda x: np.divide(1.0, x),
    "pow": np.power,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "sigmoid": sigmoid,
    "softplus": softplus,
    "tanh": np.tanh,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "sin": np.sin,
    "cos": np.cos,
    "erf": _erf,
    "abs": np.abs,
    "sign": np.sign,
    "min": np.minimum,
    "max": np.maximum,
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "hard_sigmoid": lambda x, slope, offset: np.clip(slope * x + offset, 0.0, 1.0),
    "greater": _flag(np.greater),
    "greater_equal": _flag(np.greater_equal),
    "equal": _flag(np.equal),
    "where": lambda condition, yes, no: np.where(condition != 0, yes, no),
    "identity": lambda x: x,
    # To `Formula.dtype`. What it loses is judged apart from the values.
    "cast": lambda x: x,
    # Quantize, then dequantize: x rounded to a multiple of `step` and clipped to [low, high].
    "quantized": lambda x, step, low, high: x,
    # x plus the small `epsilon` that an op adds so as never to divide by zero.
    "guarded": lambda x, epsilon: x,
    # x combined with `Formula.shape`. Only replacements use it.
    "broadcast": lambda x: x,
    # A constant spread over the shape of `like`.
    "fill": lambda constant, like: constant + np.zeros_like(like),
}

# Reshape, transpose, expand and the like: the elements stay and their places change.
# A constant survives it, and a region does not.
REARRANGE = "rearrange"

PASS_THROUGH = frozenset({"identity", "cast", "quantized", "guarded"})

# A piecewise op changes piece where one of these is zero.
SWITCHES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "abs": lambda x: (x,),
    "sign": lambda x: (x,),
    "min": lambda a, b: (a - b,),
    "max": lambda a, b: (a - b,),
    "greater": lambda a, b: (a - b,),
    "greater_equal": lambda a, b: (a - b,),
    "equal": lambda a, b: (a - b,),
    "clip": lambda x, low, high: (x - low, x - high),
    "hard_sigmoid": lambda x, slope, offset: (slope * x + offset, slope * x + offset - 1),
    "hardswish": lambda x: (x + 3, x - 3),
}
