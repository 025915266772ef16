"""A patched graph as onnxruntime's fusions meet it, after the passes that run before them.

Those inline functions, drop ops that change nothing, fold constants and merge equal nodes. Every
question is answered from the neighbourhood, so the cost does not grow with the model.
A view serves one diagnosis, and is dropped with it if that is stopped.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice

from explorer.backends.onnxruntime.equality import Equality
from explorer.backends.onnxruntime.folding import Folding, is_static_shape
from explorer.backends.onnxruntime.kernels import has_kernel, is_cast, unwrapped
from explorer.backends.onnxruntime.lazy import lazy
from explorer.backends.onnxruntime.merging import Merging
from explorer.backends.onnxruntime.wiring import Wiring
from explorer.dtypes import FLOATS
from explorer.formats.onnx.tensors import bodies_of
from explorer.formats.onnx.view import OnnxGraph
from explorer.graph import Graph, Node, Value
from explorer.grouping import grouped
from explorer.patch import Patch
from explorer.progress import tracked

# The operand that leaves the other unchanged, and the places where it may stand.
_NEUTRAL = {"Add": (0, (0, 1)), "Sub": (0, (1,)), "Mul": (1, (0, 1)), "Div": (1, (1,))}
_STAGE = "Following the readers"


class Simplified:
    """`calls` says which call of a function is meant, and is its first by default.

    `widened` is the graph of the second round, in which float16 has become float32. `usual` is the
    view of the first calls, if this is of another.
    """

    def __init__(
        self,
        patch: Patch,
        calls: Mapping[Graph, Node] | None = None,
        widened: bool = False,
        usual: Simplified | None = None,
    ) -> None:
        self.patch = patch
        self.calls = calls or {}
        self.widened = widened
        self.usual = usual
        self.wiring: Wiring = usual.wiring if usual else Wiring(patch)
        self.constants = Folding(patch, self.source)
        self.equality = Equality(self)
        self.merging = Merging(self)
        self._forwarded: dict[Node, Value | None] = {}
        self._sources: dict[Value, Value] = {}
        self._dtypes: dict[Value, str | None] = {}
        self._parameters: dict[Graph, dict[Value | None, list[Value]]] = {}
        self._round_trips: dict[Value, bool] = {}
        self._same: dict[tuple[Value, Value], bool] = {}
        self._readers: dict[Value, Iterable[Node]] = {}

    def in_call(self, call: Node) -> Simplified:
        assert call.callee
        if self.call_of(call.callee) is call:
            return self
        return Simplified(self.patch, {call.callee: call}, self.widened, self)

    @cached_property
    def second_round(self) -> Simplified:
        return Simplified(self.patch, self.calls, True, self.usual and self.usual.second_round)

    def release(self) -> None:
        """Frees it now. Its parts point back at it, and the cycle collector may be paused."""
        if later := vars(self).get("second_round"):
            later.release()
        vars(self).clear()

    def call_of(self, graph: Graph) -> Node | None:
        assert isinstance(graph, OnnxGraph)
        return self.calls.get(graph) or next(iter(graph.callers), None)

    def scope(self, node: Node) -> Graph:
        """The graph that it is in once functions, and branches that always run, are inlined."""
        outer = self._inlined_at(node.graph)
        return self.scope(outer) if outer else node.graph

    def _inlined_at(self, graph: Graph) -> Node | None:
        return self.call_of(graph) or (graph.owner if self._always_runs(graph) else None)

    def _always_runs(self, graph: Graph) -> bool | None:
        """For a branch of an If whose condition is a constant; None for every other graph."""
        owner = graph.owner
        if owner is None or owner.op != "If" or not owner.inputs:
            return None
        condition = self.constants.scalar(owner.inputs[0])
        if condition is None:
            return None
        name, _ = list(bodies_of(owner.native))[owner.bodies.index(graph)]
        return bool(condition.value) == (name == "then_branch")

    def dropped_by(self, node: Node) -> Node | None:
        """The If that never runs it."""
        graph = node.graph
        if self._always_runs(graph) is False:
            return graph.owner
        outer = graph.owner or self.call_of(graph)
        return self.dropped_by(outer) if outer else None

    def source(self, value: Value) -> Value:
        """The tensor that its readers are given instead."""
        path = []
        while value not in self._sources:
            node = self.patch.producer(value)
            given = self.forwarded(node) if node else self.argument(value)
            if given is None:
                break
            path.append(value)
            value = given
        source = self._sources.get(value, value)
        for each in path:
            self._sources[each] = source
        return source

    def producer(self, value: Value) -> Node | None:
        return self.patch.producer(self.source(value))

    def argument(self, value: Value) -> Value | None:
        """What the call passes for a function's input."""
        call = self.call_of(value.graph)
        if call is None or not (places := self.wiring.input_places(value.graph, value)):
            return None
        names = call.native.input
        return call.graph.lookup(names[places[0]]) if places[0] < len(names) else None

    def _parameters_given(self, function: Graph, value: Value) -> list[Value]:
        if function not in self._parameters:
            self._parameters[function] = grouped(tracked(function.inputs, _STAGE), self.argument)
        return self._parameters[function].get(value, [])

    def dtype(self, value: Value) -> str | None:
        """Inside a function it may differ from call to call."""
        given: Value | None = value
        path, found = [], None
        while given:
            node = self.patch.producer(given)
            cast = node and unwrapped(node)
            if cast and cast.op == "Cast" and (target := cast.attributes.get("to")) in FLOATS:
                found = str(target)
                break
            if given.dtype or given.graph.kind != "function" or given in self._dtypes:
                found = given.dtype or self._dtypes.get(given)
                break
            path.append(given)
            given = next(iter(node.inputs), None) if node else self.argument(given)
        for each in path:
            self._dtypes[each] = found
        return found

    def forwarded(self, node: Node) -> Value | None:
        """The input that takes the place of a node that is dropped."""
        if node not in self._forwarded:
            # Set first: folding an operand may lead back here.
            self._forwarded[node] = None
            inner = unwrapped(node)
            if node.inputs and not inner.domain and not self.is_exported(node.outputs[0]):
                given = self._unchanged_input(node)
                # Of several inputs, the one that is passed on must come from a node nearby.
                has_others = len(node.inputs) > 1 and inner.op != "CastLike"
                if given and (not has_others or self._is_computed_beside(given, node)):
                    self._forwarded[node] = given
        return self._forwarded[node]

    def is_kept(self, node: Node) -> bool:
        """False if it is dropped, also where it is an Identity that gives its input its name."""
        if unwrapped(node).op == "Identity" and node.inputs and self.producer(node.inputs[0]):
            x = self.source(node.inputs[0])
            return not self.forwarded(node) and self.exported_as(x) is not node.outputs[0]
        return not self.forwarded(node)

    def _is_computed_beside(self, value: Value, reader: Node) -> bool:
        while True:
            node = self.patch.producer(value)
            # A node of several inputs either stays, or gives way to a node beside it.
            copies = node and len(node.inputs) == 1 and self.forwarded(node)
            if not (given := copies if node else self.argument(value)):
                return node is not None and self.scope(node) is self.scope(reader)
            value = given

    def _unchanged_input(self, node: Node) -> Value | None:
        op, x, result = unwrapped(node).op, node.inputs[0], node.outputs[0]
        if op == "Identity":
            return x
        if op == "Dropout":
            return None if any(v.consumers or v.is_output for v in node.outputs[1:]) else x
        if is_cast(node) or (op == "CastLike" and self.widened):
            idle = self.dtype(x) == self.dtype(result)
            return x if idle or (self.widened and self._is_idle_once_widened(node)) else None
        if op == "Expand":
            return x if is_static_shape(x) and x.type.shape == result.type.shape else None
        neutral, places = _NEUTRAL.get(op, (0, ()))
        for place in places if len(node.inputs) == 2 else ():
            number = self.constants.scalar(node.inputs[place])
            if number and number.value == neutral:
                other = node.inputs[1 - place]
                shape = other.type.shape
                return other if shape is not None and len(shape) >= len(number.shape) else None
        return None

    def _is_idle_once_widened(self, cast: Node) -> bool:
        dtypes = self.dtype(cast.inputs[0]), self.dtype(cast.outputs[0])
        if dtypes != ("float16", "float32"):
            return dtypes == ("float32", "float16") or self._is_round_trip(cast)
        # A tensor that stays float16 gets a second Cast for its other readers.
        x = self.source(cast.inputs[0])
        node = self.patch.producer(x)
        stays_half = node is None or has_kernel(unwrapped(node), "float16")
        return self.dtype(x) != "float16" or self.constants.is_static(x) or not stays_half

    def _is_round_trip(self, cast: Node) -> bool:
        """Whether it is either half of a cast to float64 and straight back."""
        wide = next((v for v in (*cast.outputs, *cast.inputs) if self.dtype(v) == "float64"), None)
        if wide and wide not in self._round_trips:
            both = [self.patch.producer(wide), *self.wiring.consumers(wide)]
            self._round_trips[wide] = all(node and node.op == "Cast" for node in both)
        return wide is not None and self._round_trips[wide]

    def is_exported(self, value: Value) -> bool:
        """Whether it is an output of the main graph or of a body that is not inlined."""
        if not value.is_output or not (
            value.graph.kind == "function" or self._always_runs(value.graph)
        ):
            return value.is_output
        return any(map(self.is_exported, self._returned_as(value)))

    def exported_as(self, value: Value) -> Value | None:
        """The output that it is, or becomes when a lone Identity in front of that is dropped."""
        reader = self.lone_reader(value)
        results = [reader.outputs[0]] if reader and unwrapped(reader).op == "Identity" else []
        return next(filter(self.is_exported, [value, *results]), None)

    def _returned_as(self, value: Value) -> Iterator[Value]:
        if value.is_output and (call := self._inlined_at(value.graph)):
            names = call.native.output
            for place in self.wiring.output_places(value.graph, value):
                if place < len(names) and names[place]:
                    yield call.graph.values[names[place]]

    def copies(self, value: Value) -> Iterator[Value]:
        """It and the tensors that become it."""
        pending = [value]
        while pending:
            yield (value := pending.pop())
            pending += self._returned_as(value)
            readers = dict.fromkeys(self.wiring.consumers(value))
            entered = []
            for node in tracked(readers, _STAGE):
                if self.forwarded(node) is value:
                    pending.append(node.outputs[0])
                if callee := self._entered(node):
                    entered += self._parameters_given(callee, value)
            pending += entered

    def _entered(self, node: Node) -> Graph | None:
        """The function whose nodes stand for this call. A wrapper is taken for its op instead."""
        is_meant = node.callee and self.call_of(node.callee) is node
        return node.callee if is_meant and unwrapped(node) is node else None

    def readers(self, values: Iterable[Value]) -> Iterator[Node]:
        """The nodes that are left to read them."""
        return (node for value in values for node in self._readers_of(value))

    def lone_reader(self, value: Value) -> Node | None:
        """The node that is left to read it, if it has one use."""
        readers = list(islice(self._readers_of(value), 2))
        return readers[0] if len(readers) == 1 else None

    def _readers_of(self, value: Value) -> Iterable[Node]:
        """Most questions need only the first few, and the view of each call asks them again."""
        if value not in self._readers:
            self._readers[value] = lazy(
                node
                for copy in self.copies(value)
                for node in tracked(self.wiring.consumers(copy), _STAGE)
                if self._still_reads(node, copy)
            )
        return self._readers[value]

    def _still_reads(self, node: Node, value: Value) -> bool:
        if node.op == "Shape" and is_static_shape(value):
            return False
        if node.op == "CastLike" and node.inputs[0] is not value and is_cast(node):
            return False
        return not (self._entered(node) or self.forwarded(node) is value or self.dropped_by(node))

    def same(self, a: Value, b: Value) -> bool:
        """Whether it sees that they are equal. To compare many, ask `equality` for classes."""
        a, b = self.source(a), self.source(b)
        if a is b:
            return True
        if (a, b) not in self._same:
            self._same[a, b] = len(self.equality.classes((a, b))) == 1
        return self._same[a, b]
