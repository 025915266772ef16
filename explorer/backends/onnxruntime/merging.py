"""Nodes that compute the same, and what is left of them once onnxruntime has merged them.

Many sites may meet in one group, so each answer is worked out once for the group.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import cached_property
from itertools import filterfalse, islice
from typing import TYPE_CHECKING

from explorer.backends.onnxruntime.kernels import unwrapped
from explorer.backends.onnxruntime.lazy import lazy
from explorer.backends.onnxruntime.wiring import top_of
from explorer.graph import Graph, Node, Value
from explorer.progress import tracked

if TYPE_CHECKING:
    from explorer.backends.onnxruntime.simplified import Simplified

MOST_BLAMED = 16
_REACH = 2
_STAGE = "Merging equal nodes"


class Twins:
    """One node, and the others that compute the same."""

    def __init__(self, view: Simplified, nodes: Iterable[Node]) -> None:
        self.nodes = dict.fromkeys(nodes)
        self._view = view

    def besides(self, node: Node, among: Iterable[Node] | None = None) -> list[Node]:
        """Enough of the others to name."""
        others = (each for each in (self.nodes if among is None else among) if each is not node)
        return list(islice(others, MOST_BLAMED))

    @cached_property
    def exported(self) -> dict[Node, None]:
        nodes = tracked(self.nodes, _STAGE)
        return {node: None for node in nodes if self._view.exported_as(node.outputs[0])}

    @cached_property
    def first(self) -> Node:
        """The one that the others are merged into. Which it is matters only beside an output."""
        any_one = next(iter(self.nodes))
        if not self.exported or len(self.nodes) == 1:
            return any_one
        order = self._view.merging.order(any_one.graph)
        return min(self.nodes, key=lambda node: order.get(node, len(order)))

    @cached_property
    def merged(self) -> dict[Node, None]:
        """Those that become one. An output stays apart, unless it is the first."""
        return {
            node: None for node in self.nodes if node is self.first or node not in self.exported
        }


class Merging:
    def __init__(self, view: Simplified) -> None:
        self.view = view
        self._twins: dict[Node, Twins] = {}
        self._equals: dict[Value, list[Value]] = {}
        self._anchors: dict[Node, Value | None] = {}
        self._alike: dict[tuple[Value, str], dict[Value, list[Value]]] = {}
        self._parameters: dict[Graph, dict[Value, list[Value]]] = {}
        self._outsiders: dict[Hashable, Iterable[Node]] = {}
        self._strangers: dict[Hashable, list[Node]] = {}
        self._orders: dict[Graph, dict[Node, int]] = {}

    def twins(self, nodes: Iterable[Node]) -> dict[Node, Twins]:
        """For each of a site's nodes that is not dropped. Give them in model order."""
        kept = (node for node in nodes if node.inputs and not self.view.forwarded(node))
        return {node: self.twins_of(node) for node in kept}

    def twins_of(self, node: Node) -> Twins:
        if self.view.usual and top_of(node.graph) not in self.view.calls:
            return self.view.usual.merging.twins_of(node)
        if node not in self._twins:
            equal = map(self.view.patch.producer, self._equal_to(node.outputs[0], _REACH))
            twins = Twins(self.view, filter(None, equal))
            self._twins.update(dict.fromkeys(twins.nodes, twins))
        return self._twins[node]

    def strangers(self, read: Node | Twins, own: frozenset[Twins]) -> list[Node]:
        """Enough readers to name, outside `own`, of one node or of what a group is merged into."""
        if (read, own) not in self._strangers:
            large = [group for group in own if len(group.nodes) > MOST_BLAMED]
            large.sort(key=lambda group: (-len(group.nodes), id(group)))
            readers = self._outside(read, tuple(large))
            others = (each for each in readers if all(each not in group.nodes for group in own))
            self._strangers[read, own] = list(islice(others, MOST_BLAMED))
        return self._strangers[read, own]

    def _outside(self, read: Node | Twins, groups: tuple[Twins, ...]) -> Iterable[Node]:
        """Sites that share only their largest groups still pass over those just once."""
        if not groups and isinstance(read, Node):
            return self.view.readers(read.outputs[:1])
        if (read, groups) not in self._outsiders:
            readers: Iterable[Node]
            if groups:
                wider = self._outside(read, groups[:-1])
                readers = filterfalse(groups[-1].nodes.__contains__, wider)
            else:
                assert isinstance(read, Twins)
                readers = self.view.readers(n.outputs[0] for n in tracked(read.merged, _STAGE))
            self._outsiders[read, groups] = lazy(readers)
        return self._outsiders[read, groups]

    def _equal_to(self, value: Value, reach: int) -> list[Value]:
        """Twins read the same tensor or twins of it, so they are found among its readers."""
        if value in self._equals:
            return self._equals[value]
        node = self.view.patch.producer(value)
        if not node or reach < 0 or not (anchor := self._anchor(node)):
            return [value]
        # Twins are in one graph, so a function's are found without the readers around its call.
        if top_of(anchor.graph) is top_of(node.graph):
            anchors = self._equal_to(anchor, reach - 1)
        else:
            anchors = self._equal_parameters(top_of(node.graph))[anchor]
        equal = self._equal_results(anchors, unwrapped(node).op).get(value, [value])
        self._equals.update(dict.fromkeys(equal, equal))
        return equal

    def _anchor(self, node: Node) -> Value | None:
        """Of its inputs that vary, the one with the fewest readers."""
        if node not in self._anchors:
            view = self.view
            inputs = tracked(node.inputs, _STAGE)
            variables = (view.source(v) for v in inputs if not view.constants.is_static(v))
            self._anchors[node] = min(variables, key=lambda v: len(v.consumers), default=None)
        return self._anchors[node]

    def _equal_parameters(self, function: Graph) -> dict[Value, list[Value]]:
        """By the tensor that the call gives."""
        if function not in self._parameters:
            classes = self.view.equality.classes(function.inputs)
            self._parameters[function] = {
                self.view.source(value): equal for equal in classes for value in equal
            }
        return self._parameters[function]

    def _equal_results(self, anchors: list[Value], op: str) -> dict[Value, list[Value]]:
        """For each result of an `op` that reads one of them, its class."""
        if (anchors[0], op) not in self._alike:
            readers = self.view.readers(tracked(anchors, _STAGE))
            alike = dict.fromkeys(each for each in readers if unwrapped(each).op == op)
            # The usual case is one reader, for which no constant needs reading.
            results = [v for each in alike for v in each.outputs] if len(alike) > 1 else []
            classes = self.view.equality.classes(results) if results else []
            self._alike[anchors[0], op] = {value: equal for equal in classes for value in equal}
        return self._alike[anchors[0], op]

    def order(self, graph: Graph) -> dict[Node, int]:
        """onnxruntime's own: depth first from the last result, the latest input first."""
        if graph not in self._orders:
            view = self.view
            # Inlined nodes are added at the end.
            nodes = sorted(
                filter(view.is_kept, view.patch.nodes(graph)), key=lambda n: bool(n.callee)
            )
            places = {node: place for place, node in enumerate(nodes)}
            inputs = {
                node: sorted(
                    (p for p in set(map(view.producer, node.reads())) if p and p in places),
                    key=places.__getitem__,
                )
                for node in tracked(places, _STAGE)
            }
            inner = set().union(*inputs.values())
            order: dict[Node, int] = {}
            pending = [(node, False) for node in places if node not in inner]
            while pending:
                node, is_finished = pending.pop()
                if is_finished:
                    order[node] = len(order)
                elif node in inputs:
                    pending += [(node, True), *((each, False) for each in inputs.pop(node))]
            self._orders[graph] = order
        return self._orders[graph]
