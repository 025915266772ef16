"""Look-ups in a patched graph that would each take a search, and are the same in every call."""

from __future__ import annotations

from collections.abc import Sequence

from explorer.formats.onnx.view import OnnxGraph
from explorer.graph import Graph, Node, Value
from explorer.grouping import grouped
from explorer.patch import Patch

_Places = dict[Value, list[int]]


class Wiring:
    def __init__(self, patch: Patch) -> None:
        self._patch = patch
        self._consumers: dict[Value, list[Node]] = {}
        self._inputs: dict[Graph, _Places] = {}
        self._outputs: dict[Graph | Node, _Places] = {}

    def consumers(self, value: Value) -> list[Node]:
        if value not in self._consumers:
            self._consumers[value] = self._patch.consumers(value)
        return self._consumers[value]

    def input_places(self, graph: Graph, value: Value) -> Sequence[int]:
        if graph not in self._inputs:
            self._inputs[graph] = _places(graph.inputs)
        return self._inputs[graph].get(value, ())

    def output_places(self, holder: Graph | Node, value: Value) -> Sequence[int]:
        if len(holder.outputs) == 1:
            return (0,) if holder.outputs[0] is value else ()
        if holder not in self._outputs:
            self._outputs[holder] = _places(holder.outputs)
        return self._outputs[holder].get(value, ())


def top_of(graph: Graph) -> OnnxGraph:
    """The main graph or function that it is part of."""
    assert isinstance(graph, OnnxGraph)
    return graph.top


def _places(values: Sequence[Value]) -> _Places:
    return grouped(range(len(values)), values.__getitem__)
