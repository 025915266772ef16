"""Regroups a product, so that (x * g) * sigmoid(x) still shows its x * sigmoid(x)."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from explorer.graph import Formula, Node, Operand, Value
from explorer.recognise.regions import POSSIBLE_XS, Regions

_DEEPEST = 5
_MOST_FACTORS = 12
# For each op that is a product, the power of each argument.
_POWERS = {"mul": (1, 1), "div": (1, -1), "reciprocal": (-1,), "identity": (1,), "neg": (1,)}


class _Factor(NamedTuple):
    operand: Operand
    power: int
    side: int


# The factors, and the nodes that were taken apart to get them.
_Flattened = tuple[list[_Factor], list[Node]]


@dataclass(frozen=True, slots=True)
class Grouping:
    """The root's result is `formula`, a function of x, times and over other tensors."""

    x: Value
    formula: Formula
    multipliers: tuple[Value, ...] = ()
    divisors: tuple[Value, ...] = ()
    dissolved: tuple[Node, ...] = ()


class Products:
    def __init__(
        self, regions: Regions, is_gate: Callable[[Value], bool], is_site: Callable[[Value], bool]
    ) -> None:
        self._regions = regions
        self._is_gate = is_gate
        self._is_site = is_site

    def groupings(self, product: Formula) -> Iterator[Grouping]:
        """Each way to bring together factors from both sides that depend on one tensor."""
        factors, _ = self._flatten(product, None)
        values = [each.operand for each in factors if isinstance(each.operand, Value)]
        if not 2 < len(factors) <= _MOST_FACTORS:
            return
        xs = [
            x
            for gate in filter(self._is_gate, values)
            for x in self._regions.ancestry(gate)[1:POSSIBLE_XS]
        ]
        for x in dict.fromkeys(xs):
            yield from self._groupings_around(product, x)

    def _groupings_around(self, product: Formula, x: Value) -> Iterator[Grouping]:
        factors, dissolved = self._flatten(product, x)
        varying = [at for at, each in enumerate(factors) if self._depends_on(each.operand, x)]
        bare = [at for at in varying if self._is_itself(factors[at].operand, x)]
        pairs = [(at, other) for at in bare for other in varying] if len(varying) > 2 else []
        for choice in [tuple(varying), *pairs]:
            if len({factors[at].side for at in choice}) < 2:
                continue
            inside = [at in choice or self._is_number(f.operand) for at, f in enumerate(factors)]
            inner = [each for each, flag in zip(factors, inside, strict=True) if flag]
            outer = [each for each, flag in zip(factors, inside, strict=True) if not flag]
            tensors = [(v, power) for v, power, _ in outer if isinstance(v, Value)]
            if outer and len(tensors) == len(outer):
                multipliers = tuple(value for value, power in tensors if power > 0)
                divisors = tuple(value for value, power in tensors if power < 0)
                yield Grouping(x, _product(inner), multipliers, divisors, tuple(dissolved))

    def _flatten(self, product: Formula, x: Value | None) -> _Flattened:
        """With an x, it stops there, and leaves whole what has nothing to do with it."""
        sides = enumerate(zip(product.args, _POWERS[product.op], strict=True))
        return self._expand_all([_Factor(arg, power, side) for side, (arg, power) in sides], x, 1)

    def _expand_all(self, parts: list[_Factor], x: Value | None, depth: int) -> _Flattened:
        expanded = [self._expand(part, x, depth) for part in parts]
        factors = [factor for some, _ in expanded for factor in some]
        return factors, [node for _, nodes in expanded for node in nodes]

    def _expand(self, factor: _Factor, x: Value | None, depth: int) -> _Flattened:
        value = factor.operand
        if not isinstance(value, Value) or depth > _DEEPEST or self._is_site(value):
            return [factor], []
        formula = self._regions.formulas.get(value)
        if not formula or formula.op not in _POWERS or self._is_itself(value, x):
            return [factor], []
        powers = zip(formula.args, _POWERS[formula.op], strict=True)
        parts = [_Factor(arg, power * factor.power, factor.side) for arg, power in powers]
        parts += [_Factor(-1.0, 1, factor.side)] if formula.op == "neg" else []
        factors, nodes = self._expand_all(parts, x, depth + 1)
        if x and not any(self._depends_on(each.operand, x) for each in factors):
            return [factor], []
        return factors, [*nodes, *filter(None, [value.producer])]

    def _is_itself(self, operand: Operand, x: Value | None) -> bool:
        return isinstance(operand, Value) and self._regions.twins.leader(operand) is x

    def _depends_on(self, operand: Operand, x: Value) -> bool:
        return isinstance(operand, Value) and x in self._regions.ancestry(operand)

    def _is_number(self, operand: Operand) -> bool:
        if not isinstance(operand, Value):
            return not isinstance(operand, Formula)
        number = self._regions.is_constant(operand) and self._regions.numbers.of(operand)
        return bool(number and not number.overridable)


def _product(factors: list[_Factor]) -> Formula:
    first, *rest = sorted(factors, key=lambda each: -each.power)
    result = first.operand if first.power > 0 else Formula("reciprocal", (first.operand,))
    for each in rest:
        result = Formula("mul" if each.power > 0 else "div", (result, each.operand))
    assert isinstance(result, Formula)
    return result
