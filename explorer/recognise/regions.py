"""Cuts out the elementwise parts of a graph that depend on one tensor and on constants.

A value's `parent` is the nearest tensor that it depends on alone. Its parent's parent is another,
and so on: each of these is a possible x.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from explorer.dtypes import FLOATS
from explorer.graph import Formula, Node, Operand, Value
from explorer.recognise.constants import Number, Numbers
from explorer.recognise.curve import INPUT, NUMBER, Curve, Step
from explorer.recognise.primitives import REARRANGE
from explorer.recognise.twins import Twins

MOST_NODES = 64
POSSIBLE_XS = 8
_LONGEST_ANCESTRY = 24


@dataclass(slots=True)
class Region:
    """`inputs` are x and its twins, as the nodes read them. `nodes` leaves out the root."""

    inputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    constants: list[Value] = field(default_factory=list)
    ops: set[str] = field(default_factory=set)


class Regions:
    def __init__(self) -> None:
        self.formulas: dict[Value, Formula] = {}
        self.rearranged: dict[Value, Value] = {}
        self._computed_constants: dict[Value, Formula] = {}
        self.numbers = Numbers(self._computed_constants)
        self.twins = Twins()
        self._parents: dict[Value, Value] = {}
        self._curves: dict[tuple[Step, ...], Curve] = {}

    def add(self, node: Node) -> list[Value]:
        """Take in the next node. Returns the tensors that it combines, if it is elementwise."""
        formula = node.graph.formula_of(node)
        if formula is None:
            return []
        result = node.outputs[0]
        variables = [value for value in values_in(formula) if not self.is_constant(value)]
        if not variables:
            self._computed_constants[result] = formula
        elif formula.op == REARRANGE:
            self.rearranged[result] = variables[0]
        elif formula.op != "cast" or formula.dtype in FLOATS:
            self.formulas[result] = formula
            parent: Value | None = variables[0]
            for other in variables[1:]:
                parent = parent and self.common_ancestor(parent, other)
            if parent:
                self._parents[result] = parent
            return variables
        return []

    def is_constant(self, value: Value) -> bool:
        return value in self._computed_constants or value.constant is not None

    def ancestry(self, value: Value) -> list[Value]:
        """The value, then each tensor that it depends on alone, nearest first."""
        leader, parents = self.twins.leader, self._parents
        line = [leader(value)]
        while line[-1] in parents and len(line) < _LONGEST_ANCESTRY:
            line.append(leader(parents[line[-1]]))
        return line

    def common_ancestor(self, a: Value, b: Value) -> Value | None:
        if self._parents.get(b) is a:
            return a
        left, right = self.ancestry(a), self.ancestry(b)
        shared = next((value for value in right if value in left), None)
        if shared:
            left, right = left[: left.index(shared)], right[: right.index(shared)]
        # Twins lie equally far below what the two sides share.
        for u, v in zip(reversed(left), reversed(right), strict=False):
            if not self.twins.unite(u, v):
                break
            shared = u
        return shared

    def region(self, formula: Formula, x: Value) -> Region | None:
        """What lies between x and the formula's result, without reading any constant."""
        region, x = Region(), self.twins.leader(x)
        seen: set[Value] = set()
        pending = [formula]
        while pending:
            current = pending.pop()
            region.ops.add(current.op)
            for arg in current.args:
                if isinstance(arg, Formula):
                    pending.append(arg)
                elif not isinstance(arg, Value):
                    continue
                elif self.twins.leader(arg) is x:
                    region.inputs.append(arg)
                elif self.is_constant(arg):
                    region.constants.append(arg)
                elif arg not in seen:
                    if arg not in self.formulas or not arg.producer or len(seen) >= MOST_NODES:
                        return None
                    seen.add(arg)
                    region.nodes.append(arg.producer)
                    pending.append(self.formulas[arg])
        return region

    def folded(self, region: Region) -> list[Number] | None:
        """The region's constants, if each is one number."""
        numbers = []
        for value in region.constants:
            number = self.numbers.of(value)
            if number is None:
                return None
            numbers.append(number)
        return numbers

    def curve(self, formula: Formula, region: Region) -> Curve:
        """For a region whose constants are `folded`."""
        steps = {Step(INPUT): 0}
        self._place(formula, dict.fromkeys(region.inputs, 0), steps)
        key = tuple(steps)
        # One object for all sites of a structure: it is less to keep, and compares at once.
        return self._curves.get(key) or self._curves.setdefault(key, Curve(key))

    def _place(self, operand: Operand, places: dict[Value, int], steps: dict[Step, int]) -> int:
        if isinstance(operand, Formula):
            args = tuple([self._place(arg, places, steps) for arg in operand.args])
            step = Step(operand.op, args, 0.0, operand.dtype)
        elif not isinstance(operand, Value):
            step = Step(NUMBER, (), operand)
        else:
            if operand not in places:
                number = None if operand in self.formulas else self.numbers.of(operand)
                inner = number.value if number else self.formulas[operand]
                places[operand] = self._place(inner, places, steps)
            return places[operand]
        return steps.setdefault(step, len(steps))


def values_in(formula: Formula) -> Iterator[Value]:
    for arg in formula.args:
        if isinstance(arg, Value):
            yield arg
        elif isinstance(arg, Formula):
            yield from values_in(arg)


def ops_in(formula: Formula) -> Iterator[str]:
    yield formula.op
    for arg in formula.args:
        if isinstance(arg, Formula):
            yield from ops_in(arg)
