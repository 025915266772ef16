"""Folds a constant expression to one number, reading only what a candidate needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from explorer.dtypes import FLOATS, round_to
from explorer.errors import ExplorerError
from explorer.graph import Formula, Node, Operand, Value
from explorer.recognise.curve import function_as_run
from explorer.recognise.primitives import REARRANGE

_DEEPEST = 32


@dataclass(frozen=True, slots=True)
class Number:
    """A tensor whose elements are all `value`. `nodes` compute it from stored constants."""

    value: float
    shape: tuple[int, ...] = ()
    overridable: frozenset[Value] = frozenset()
    nodes: frozenset[Node] = frozenset()


class Numbers:
    """`unreadable` holds, for each constant whose data could not be had, the cause."""

    def __init__(self, formulas: Mapping[Value, Formula]) -> None:
        self._formulas = formulas
        self._folded: dict[Value, Number | None] = {}
        self.unreadable: dict[Value, str] = {}

    def of(self, value: Value, depth: int = 0) -> Number | None:
        """None if its elements differ, or its shape or data is unknown."""
        if value not in self._folded:
            self._folded[value] = None if depth > _DEEPEST else self._fold(value, depth)
        return self._folded[value]

    def _fold(self, value: Value, depth: int) -> Number | None:
        if constant := value.constant:
            try:
                uniform = constant.uniform
            except ExplorerError as error:
                self.unreadable[value] = str(error)
                return None
            overridable = frozenset([value] if constant.overridable else [])
            return None if uniform is None else Number(uniform, constant.shape, overridable)
        formula = self._formulas[value]
        number = self._evaluate(formula, depth + 1)
        if number is None or value.producer is None:
            return None
        shape = value.type.shape if formula.op == REARRANGE else number.shape
        if shape is None or not all(isinstance(dim, int) for dim in shape):
            return None
        stored = _as_stored(number.value, formula.dtype or value.dtype)
        dims = tuple(dim for dim in shape if isinstance(dim, int))
        return Number(stored, dims, number.overridable, number.nodes | {value.producer})

    def _evaluate(self, operand: Operand, depth: int) -> Number | None:
        if isinstance(operand, Value):
            return self.of(operand, depth)
        if not isinstance(operand, Formula):
            return Number(operand)
        folded = [self._evaluate(arg, depth) for arg in operand.args]
        args = [each for each in folded if each]
        shape = combined_shape([each.shape for each in args])
        if len(args) < len(folded) or shape is None:
            return None
        function = function_as_run("identity" if operand.op == REARRANGE else operand.op)
        with np.errstate(all="ignore"):
            result = float(function(*(np.float64(each.value) for each in args)))
        overridable = frozenset().union(*(each.overridable for each in args))
        return Number(result, shape, overridable, frozenset().union(*(a.nodes for a in args)))


def combined_shape(shapes: list[tuple[int, ...]]) -> tuple[int, ...] | None:
    """What the shapes broadcast to, or None if they do not."""
    try:
        return np.broadcast_shapes(*shapes) if any(shapes) else ()
    except ValueError:
        return None


def _as_stored(number: float, dtype: str | None) -> float:
    if dtype in FLOATS:
        return float(round_to(number, dtype))
    if dtype is None:
        return number
    with np.errstate(all="ignore"):
        return float(np.float64(number).astype(dtype)) if dtype != "string" else np.nan
