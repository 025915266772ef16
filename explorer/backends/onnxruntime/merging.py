"""Nodes that compute the same, and what is left of them once onnxruntime has merged them.

Many sites may meet in one group, so each answer is worked out once for the group.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from explorer.backends.onnxruntime.kernels import unwrapped
from explorer.graph import Graph, Node, Value

if TYPE_CHECKING:
    from explorer.backends.onnxruntime.simplified import Simplified

MOST_BLAMED = 16
_REACH = 2


class Twins:
    """One node, and the others that compute the same."""

    def __init__(self, merging: Merging, nodes: Iterable[Node]) -> None:
        self.nodes = dict.fromkeys(nodes)
        self._merging = merging

    def besides(self, node: Node, among: Iterable[Node] | None = None) -> list[Node]:
        """Enough of the others to name."""
        others = (each for each in (self.nodes if among is None else among) if each is not node)
        return list(islice(others, MOST_BLAMED))

    @cached_property
    def exported(self) -> dict[Node, None]:
        return {
            node: None for node in self.nodes if self._merging.view.exported_as(node.outputs[0])
        }

    @cached_property
    def first(self) -> Node:
        """The one that the others are merged into. Which it is matters only beside an output."""
        any_one = next(iter(self.nodes))
        if not self.exported or len(self.nodes) == 1:
            return any_one
        order = self._merging.order(any_one.graph)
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
        self._alike: dict[tuple[Value, str], dict[Hashable, list[Node]]] = {}
        self._strangers: dict[Hashable, list[Node]] = {}
        self._orders: dict[Graph, dict[Node, int]] = {}

    def twins(self, nodes: Iterable[Node]) -> dict[Node, Twins]:
        """For each of a site's nodes that is not dropped. Give them in model order."""
        kept = (node for node in nodes if node.inputs and not self.view.forwarded(node))
        return {node: self.twins_of(node) for node in kept}

    def twins_of(self, node: Node) -> Twins:
        if node not in self._twins:
            equal = map(self.view.patch.producer, self._equal_to(node.outputs[0], _REACH))
            twins = Twins(self, filter(None, equal))
            self._twins.update(dict.fromkeys(twins.nodes, twins))
        return self._twins[node]

    def strangers(self, read: Node | Twins, own: frozenset[Twins]) -> list[Node]:
        """Enough readers to name, outside `own`, of one node or of what a group is merged into."""
        if (read, own) not in self._strangers:
            nodes = read.merged if isinstance(read, Twins) else [read]
            readers = self.view.readers(node.outputs[0] for node in nodes)
            others = (each for each in readers if all(each not in group.nodes for group in own))
            self._strangers[read, own] = list(islice(others, MOST_BLAMED))
        return self._strangers[read, own]

    def _equal_to(self, value: Value, reach: int) -> list[Value]:
        """Twins read the same tensor or twins of it, so they are found among its readers."""
        if value in self._equals:
            return self._equals[value]
        view = self.view
        node = view.patch.producer(value)
        variables = [v for v in node.inputs if not view.constants.is_static(v)] if node else []
        if not node or not variables or reach < 0:
            return [value]
        least_read = min(map(view.source, variables), key=lambda each: len(each.consumers))
        anchors = self._equal_to(least_read, reach - 1)
        place = node.outputs.index(value)
        alike = self._alike_readers(anchors, node)
        results = (each.outputs[place] for each in alike if place < len(each.outputs))
        equal = [each for each in results if each is value or view.same(each, value)]
        equal = equal if value in equal else [value]
        self._equals.update(dict.fromkeys(equal, equal))
        return equal

    def _alike_readers(self, anchors: list[Value], node: Node) -> list[Node]:
        op = unwrapped(node).op
        if (anchors[0], op) not in self._alike:
            readers = [each for each in self.view.readers(anchors) if unwrapped(each).op == op]
            # The usual case, in which no constant needs reading.
            if len(readers) == 1:
                return readers
            groups = self._alike[anchors[0], op] = {}
            for reader in dict.fromkeys(readers):
                groups.setdefault(self._likeness(reader), []).append(reader)
        return self._alike[anchors[0], op].get(self._likeness(node), [])

    def _likeness(self, node: Node) -> Hashable:
        """Its constants. A weight is too large to be shared, so it stands for itself."""
        sources = map(self.view.source, node.inputs)
        return tuple(self.view.constants.sharing_key(v) or (v.constant and v) for v in sources)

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
                for node in places
            }
            inner = set().union(*inputs.values())
            order = self._orders[graph] = {}
            pending = [(node, False) for node in places if node not in inner]
            while pending:
                node, is_finished = pending.pop()
                if is_finished:
                    order[node] = len(order)
                elif node in inputs:
                    pending += [(node, True), *((each, False) for each in inputs.pop(node))]
        return self._orders[graph]
