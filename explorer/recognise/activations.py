"""The table of activations. The recogniser compares functions, so a new one is a new row."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from explorer.dtypes import Array
from explorer.graph import Formula, Operand
from explorer.recognise.primitives import erfc, sigmoid, softplus

QUICK_GELU_ALPHA = 1.702
# onnxruntime's CoreML provider leaves out the first Mul within this distance of 1.
UNIT_ALPHA_TOLERANCE = 1e-6


@dataclass(frozen=True)
class CustomOp:
    """The op that a user's activation fuses to."""

    name: str
    domain: str = ""
    attributes: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Activation:
    """`function` and `spelling` take x, then alpha if the family has one.

    `solve_alpha` recovers alpha from one point (x, f(x)) of the curve.
    """

    name: str
    title: str
    function: Callable[..., Array]
    spelling: Callable[..., Formula] | None = None
    solve_alpha: Callable[[Array, Array], Array] | None = None
    titles_by_alpha: tuple[tuple[float, str], ...] = ()
    op: CustomOp | None = None

    def __call__(self, x: Array, alpha: float | None = None) -> Array:
        with np.errstate(all="ignore"):
            return self.function(x) if alpha is None else self.function(x, alpha)

    def fused(self, x: Operand, alpha: float | None = None) -> Formula:
        return Formula(self.name, (x,) if alpha is None else (x, alpha))

    def textbook(self, x: Operand, alpha: float | None = None) -> Formula | None:
        """The spelling that backends look for. A user's activation has none."""
        if self.spelling is None:
            return None
        return self.spelling(x) if alpha is None else self.spelling(x, alpha)

    def label(self, alpha: float | None) -> str:
        for known, title in self.titles_by_alpha:
            # Wide enough for 1.702 in bfloat16.
            if alpha is not None and math.isclose(alpha, known, rel_tol=7e-4):
                return title
        return self.title


def _op(name: str, *args: Operand) -> Formula:
    return Formula(name, args)


def _spell_swish(x: Operand, alpha: float) -> Formula:
    gated = x if abs(alpha - 1) <= UNIT_ALPHA_TOLERANCE else _op("mul", x, alpha)
    return _op("mul", x, _op("sigmoid", gated))


def _spell_gelu(x: Operand) -> Formula:
    gate = _op("add", _op("erf", _op("div", x, math.sqrt(2))), 1.0)
    # With the half last, onnxruntime mistakes a Mul that produces x for the halving.
    return _op("mul", _op("mul", x, 0.5), gate)


_TANH_SLOPE = math.sqrt(2 / math.pi)
_TANH_CUBIC = 0.044715


def _spell_gelu_tanh(x: Operand) -> Formula:
    cubic = _op("add", x, _op("mul", _op("pow", x, 3.0), _TANH_CUBIC))
    gate = _op("add", _op("tanh", _op("mul", cubic, _TANH_SLOPE)), 1.0)
    return _op("mul", _op("mul", x, 0.5), gate)


SWISH = Activation(
    "swish",
    "Swish",
    lambda x, alpha: x * sigmoid(alpha * x),
    _spell_swish,
    solve_alpha=lambda x, y: np.log(y / (x - y)) / x,
    titles_by_alpha=((1.0, "SiLU"), (QUICK_GELU_ALPHA, "QuickGELU")),
)

_ROWS = (
    SWISH,
    Activation("gelu", "GELU", lambda x: 0.5 * x * erfc(-x / math.sqrt(2)), _spell_gelu),
    Activation(
        "gelu_tanh",
        "tanh GELU",
        lambda x: x * sigmoid(2 * _TANH_SLOPE * (x + _TANH_CUBIC * x**3)),
        _spell_gelu_tanh,
    ),
    Activation(
        "hardswish",
        "HardSwish",
        lambda x: x * (np.clip(x + 3, 0, 6) / 6),
        lambda x: _op("mul", x, _op("hard_sigmoid", x, 1 / 6, 0.5)),
    ),
    Activation(
        "mish",
        "Mish",
        lambda x: x * np.tanh(softplus(x)),
        lambda x: _op("mul", x, _op("tanh", _op("softplus", x))),
    ),
)

BUILT_IN: Mapping[str, Activation] = {row.name: row for row in _ROWS}

# The built-in rows, then those that the user has defined.
ACTIVATIONS: dict[str, Activation] = dict(BUILT_IN)
