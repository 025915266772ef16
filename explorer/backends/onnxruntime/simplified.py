"""A patched graph as onnxruntime's fusions meet it, after the passes that run before them.

Those inline functions, drop ops that change nothing, fold constants and merge equal nodes. Every
question is answered from the neighbourhood, so the cost does not grow with the model.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping

from explorer.backends.onnxruntime.folding import Folding, is_static_shape
from explorer.backends.onnxruntime.kernels import is_cast, unwrapped
from explorer.dtypes import FLOATS
from explorer.formats.onnx.view import OnnxGraph
from explorer.graph import Graph, Node, Value
from explorer.patch import Patch

# The operand that leaves the other unchanged, and the places where it may stand.
_NEUTRAL = {"Add": (0, (0, 1)), "Sub": (0, (1,)), "Mul": (1, (0, 1)), "Div": (1, (1,))}
_DEEPEST_COMPARISON = 24
_TWIN_REACH = 2


class Simplified:
    """`calls` says which call of a function is meant, and is its first by default.

    `widened` is the graph of the second round, in which float16 has become float32.
    """

    def __init__(
        self, patch: Patch, calls: Mapping[Graph, Node] | None = None, widened: bool = False
    ) -> None:
        self.patch = patch
        self.calls = calls or {}
        self.widened = widened
        self.constants = Folding(patch, self.source)
        self._forwarded: dict[Node, Value | None] = {}
        self._same: dict[tuple[Value, Value], bool] = {}
        self._equals: dict[Value, list[Value]] = {}
        self._alike: dict[Value, dict[Hashable, list[Node]]] = {}
        self._orders: dict[Graph, dict[Node, int]] = {}

    def call_of(self, graph: Graph) -> Node | None:
        assert isinstance(graph, OnnxGraph)
        return self.calls.get(graph) or next(iter(graph.callers), None)

    def scope(self, node: Node) -> Graph:
        """The graph that it is in once functions are inlined."""
        call = self.call_of(node.graph)
        return self.scope(call) if call else node.graph

    def source(self, value: Value) -> Value:
        """The tensor that its readers are given instead."""
        while True:
            node = self.patch.producer(value)
            given = self.forwarded(node) if node else self.argument(value)
            if given is None:
                return value
            value = given

    def producer(self, value: Value) -> Node | None:
        return self.patch.producer(self.source(value))

    def argument(self, value: Value) -> Value | None:
        """What the call passes for a function's input."""
        call = self.call_of(value.graph)
        if call is None or value not in value.graph.inputs:
            return None
        names = call.native.input[value.graph.inputs.index(value) :]
        return call.graph.lookup(names[0]) if names else None

    def dtype(self, value: Value) -> str | None:
        """Inside a function it may differ from call to call."""
        given: Value | None = value
        while given:
            node = self.patch.producer(given)
            if node and node.op == "Cast" and (target := node.attributes.get("to")) in FLOATS:
                return str(target)
            if given.dtype or given.graph.kind != "function":
                return given.dtype
            given = next(iter(node.inputs), None) if node else self.argument(given)
        return None

    def forwarded(self, node: Node) -> Value | None:
        """The input that takes the place of a node that is dropped."""
        if node not in self._forwarded:
            # Set first: folding an operand may lead back here.
            self._forwarded[node] = None
            if node.inputs and not node.domain and not self.is_exported(node.outputs[0]):
                given = self._unchanged_input(node)
                # Of several inputs, the one that is passed on must come from a node nearby.
                has_others = len(node.inputs) > 1 and node.op != "CastLike"
                if given and (not has_others or self._is_computed_beside(given, node)):
                    self._forwarded[node] = given
        return self._forwarded[node]

    def _is_computed_beside(self, value: Value, reader: Node) -> bool:
        while True:
            node = self.patch.producer(value)
            # A node of several inputs either stays, or gives way to a node beside it.
            copies = node and len(node.inputs) == 1 and self.forwarded(node)
            if not (given := copies if node else self.argument(value)):
                return node is not None and self.scope(node) is self.scope(reader)
            value = given

    def _unchanged_input(self, node: Node) -> Value | None:
        x, result = node.inputs[0], node.outputs[0]
        if node.op == "Identity":
            return x
        if node.op == "Dropout":
            return None if any(v.consumers or v.is_output for v in node.outputs[1:]) else x
        if is_cast(node) or (node.op == "CastLike" and self.widened):
            dtypes = {self.dtype(x), self.dtype(result)}
            idle = len(dtypes) == 1 or (self.widened and dtypes == {"float16", "float32"})
            return x if idle or (self.widened and self._is_round_trip(node)) else None
        if node.op == "Expand":
            return x if is_static_shape(x) and x.type.shape == result.type.shape else None
        neutral, places = _NEUTRAL.get(node.op, (0, ()))
        for place in places if len(node.inputs) == 2 else ():
            number = self.constants.scalar(node.inputs[place])
            if number and number.value == neutral:
                other = node.inputs[1 - place]
                shape = other.type.shape
                return other if shape is not None and len(shape) >= len(number.shape) else None
        return None

    def _is_round_trip(self, cast: Node) -> bool:
        """Whether it is either half of a cast to float64 and straight back."""
        wide = next((v for v in (*cast.outputs, *cast.inputs) if self.dtype(v) == "float64"), None)
        both = [self.patch.producer(wide), *self.patch.consumers(wide)] if wide else [None]
        return all(node and node.op == "Cast" for node in both)

    def is_exported(self, value: Value) -> bool:
        """Whether it is an output of the main graph or of a body; a function's does not count."""
        if not value.is_output or value.graph.kind != "function":
            return value.is_output
        return any(map(self.is_exported, self._returned_as(value)))

    def exported_as(self, value: Value) -> Value | None:
        """The output that it is, or becomes when a lone Identity in front of that is dropped."""
        readers = list(self.readers([value]))
        results = [readers[0].outputs[0]] if [n.op for n in readers] == ["Identity"] else []
        return next(filter(self.is_exported, [value, *results]), None)

    def _returned_as(self, value: Value) -> Iterator[Value]:
        if value.is_output and (call := self.call_of(value.graph)):
            for result, name in zip(value.graph.outputs, call.native.output, strict=False):
                if result is value and name:
                    yield call.graph.values[name]

    def copies(self, value: Value) -> Iterator[Value]:
        """It and the tensors that become it."""
        pending = [value]
        while pending:
            yield (value := pending.pop())
            pending += self._returned_as(value)
            readers = dict.fromkeys(self.patch.consumers(value))
            pending += (node.outputs[0] for node in readers if self.forwarded(node) is value)
            callees = filter(None, map(self._entered, readers))
            pending += (v for callee in callees for v in callee.inputs if self.argument(v) is value)

    def _entered(self, node: Node) -> Graph | None:
        """The function whose nodes stand for this call. A wrapper is taken for its op instead."""
        is_meant = node.callee and self.call_of(node.callee) is node
        return node.callee if is_meant and unwrapped(node) is node else None

    def readers(self, values: Iterable[Value]) -> Iterator[Node]:
        """The nodes that are left to read them."""
        for copy in (copy for value in values for copy in self.copies(value)):
            for node in self.patch.consumers(copy):
                folded = node.op == "Shape" and is_static_shape(copy)
                folded |= node.op == "CastLike" and node.inputs[0] is not copy and is_cast(node)
                if not folded and not self._entered(node) and self.forwarded(node) is not copy:
                    yield node

    def same(self, a: Value, b: Value, depth: int = 0) -> bool:
        """Whether it sees that they are equal. It does not know that Add and Mul commute."""
        a, b = self.source(a), self.source(b)
        if a is b:
            return True
        if (a, b) not in self._same:
            self._same[a, b] = depth < _DEEPEST_COMPARISON and self._same_work(a, b, depth + 1)
        return self._same[a, b]

    def _same_work(self, a: Value, b: Value, depth: int) -> bool:
        if (key := self.constants.sharing_key(a)) is not None:
            return key == self.constants.sharing_key(b)
        p, q = self.patch.producer(a), self.patch.producer(b)
        if not p or not q or not p.inputs or p.graph is not q.graph:
            return False
        one, other = unwrapped(p), unwrapped(q)
        fingerprint = one.graph.fingerprint_of(one) if one.op == other.op else None
        return (
            fingerprint is not None
            and fingerprint == other.graph.fingerprint_of(other)
            and p.outputs.index(a) == q.outputs.index(b)
            and all(self.same(u, v, depth) for u, v in zip(p.inputs, q.inputs, strict=True))
        )

    def twins(self, nodes: Iterable[Node]) -> dict[Node, list[Node]]:
        """For each of a site's nodes, given in model order, the others that compute the same."""
        return {
            node: [
                twin
                for value in self._equal_to(node.outputs[0], _TWIN_REACH)
                if (twin := self.patch.producer(value)) and twin is not node
            ]
            for node in nodes
            if node.inputs and not self.forwarded(node)
        }

    def _equal_to(self, value: Value, reach: int) -> list[Value]:
        """Twins read the same tensor or twins of it, so they are found among its readers."""
        if value in self._equals:
            return self._equals[value]
        node = self.patch.producer(value)
        variables = [v for v in node.inputs if not self.constants.is_static(v)] if node else []
        if not node or not variables or reach < 0:
            return [value]
        least_read = min(map(self.source, variables), key=lambda each: len(each.consumers))
        anchors = self._equal_to(least_read, reach - 1)
        if anchors[0] not in self._alike:
            groups = self._alike[anchors[0]] = {}
            for reader in dict.fromkeys(self.readers(anchors)):
                groups.setdefault(self._likeness(reader), []).append(reader)
        place = node.outputs.index(value)
        alike = self._alike[anchors[0]].get(self._likeness(node), ())
        results = (each.outputs[place] for each in alike if place < len(each.outputs))
        equal = [each for each in results if self.same(each, value)] or [value]
        self._equals.update(dict.fromkeys(equal, equal))
        return equal

    def _likeness(self, node: Node) -> Hashable:
        return unwrapped(node).op, *(
            self.constants.sharing_key(self.source(v)) for v in node.inputs
        )

    def survivors(self, group: list[Node]) -> list[Node]:
        """Of equal nodes, the one that the others are merged into, then those that are outputs."""
        exported = [node for node in group if self.is_exported(node.outputs[0])]
        if not exported or len(group) == 1:
            return group[:1]
        first = min(group, key=self._order(group[0].graph).__getitem__)
        return list(dict.fromkeys([first, *exported]))

    def _order(self, graph: Graph) -> dict[Node, int]:
        """onnxruntime's own: depth first from the last result, the latest input first."""
        if graph not in self._orders:
            places = {node: place for place, node in enumerate(self.patch.nodes(graph))}
            inputs = {
                node: sorted(
                    (p for p in set(map(self.patch.producer, node.reads())) if p and p in places),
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
