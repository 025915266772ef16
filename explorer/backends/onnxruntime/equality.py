"""Which tensors onnxruntime sees to be equal. It does not know that Add and Mul commute.

Tensors are sorted into classes all at once, never in pairs, and upstream only for as long as two
of them look alike.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable
from typing import TYPE_CHECKING

from explorer.backends.onnxruntime.kernels import unwrapped
from explorer.graph import Node, Value
from explorer.grouping import grouped
from explorer.progress import tracked

if TYPE_CHECKING:
    from explorer.backends.onnxruntime.simplified import Simplified

_DEEPEST = 24
_STAGE = "Finding equal nodes"


class Equality:
    def __init__(self, view: Simplified) -> None:
        self._view = view
        self._leaders: dict[Value, Value] = {}
        self._numbers: dict[Hashable, int] = {}
        self._work: dict[Node, int | None] = {}

    def classes(self, values: Collection[Value]) -> list[list[Value]]:
        """Each in the order given."""
        self._unite(values, 0)
        return list(grouped(tracked(values, _STAGE), self._leader).values())

    def _leader(self, value: Value) -> Value:
        """The tensor that stands for all those found equal to it so far."""
        value, path = self._view.source(value), []
        while value in self._leaders:
            path.append(value)
            value = self._leaders[value]
        for each in path:
            self._leaders[each] = value
        return value

    def _unite(self, values: Collection[Value], depth: int) -> None:
        distinct = dict.fromkeys(map(self._leader, tracked(values, _STAGE)))
        if len(distinct) < 2 or depth >= _DEEPEST:
            return
        for alike in tracked(grouped(tracked(distinct, _STAGE), self._look).values(), _STAGE):
            if len(alike) > 1:
                for first, *others in self._with_equal_inputs(alike, depth):
                    for other in others:
                        if (follower := self._leader(other)) is not (leader := self._leader(first)):
                            self._leaders[follower] = leader

    def _look(self, value: Value) -> Hashable:
        """All that equal tensors share besides their inputs. One that has no equal is itself."""
        if (key := self._view.constants.sharing_key(value)) is not None:
            return key
        node = self._view.patch.producer(value)
        if not node or not node.inputs or (work := self._work_of(node)) is None:
            return value
        return node.graph, work, self._view.wiring.output_places(node, value)[0]

    def _work_of(self, node: Node) -> int | None:
        """A number for its fingerprint, which is as long as the node is wide."""
        if node not in self._work:
            inner, numbers = unwrapped(node), self._numbers
            mark = inner.graph.fingerprint_of(inner)
            self._work[node] = None if mark is None else numbers.setdefault(mark, len(numbers))
        return self._work[node]

    def _with_equal_inputs(self, alike: list[Value], depth: int) -> list[list[Value]]:
        """The groups of several that are left once each input in turn has split them."""
        groups = [alike]
        if self._view.constants.sharing_key(alike[0]) is not None:
            return groups
        inputs = {each: node.inputs for each in alike if (node := self._view.patch.producer(each))}
        for place in range(len(inputs[alike[0]])):
            groups = [
                part
                for group in tracked(groups, _STAGE)
                for part in self._split({each: inputs[each][place] for each in group}, depth)
            ]
            if not groups:
                break
        return groups

    def _split(self, operands: dict[Value, Value], depth: int) -> list[list[Value]]:
        self._unite(operands.values(), depth + 1)
        parts = grouped(tracked(operands, _STAGE), lambda each: self._leader(operands[each]))
        return [part for part in parts.values() if len(part) > 1]
