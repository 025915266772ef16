"""Carries tensors out of functions and If, Loop and Scan bodies, to the model's outputs."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import count
from typing import TYPE_CHECKING, Any

from onnx import FunctionProto, TensorProto, ValueInfoProto, helper

from explorer.formats.onnx.view import OnnxGraph
from explorer.graph import Graph, Node

if TYPE_CHECKING:
    from explorer.formats.onnx.model import OnnxModel


def expose_nested(scratch: OnnxModel, probes: Collection[str]) -> dict[str, list[str]]:
    """Changes `scratch.native`. Returns, for each probe that can be had, its new outputs."""
    bodies = [body for node in scratch.walk() for body in node.bodies]
    wanted, exposer = set(probes), _Exposer(scratch.reserved_names)
    exposed = {
        value.id: exposer.lift(graph, exposer.cast(graph, value.name), varies=False)
        for graph in (*scratch.graphs, *bodies)
        for value in graph.values.values()
        if value.id in wanted
    }
    return {probe: outputs for probe, outputs in exposed.items() if outputs}


class _Exposer:
    """A tensor travels as one row of float64, so that every scope can declare and join it."""

    def __init__(self, taken: Collection[str]) -> None:
        self._names: Iterator[str] = (n for at in count() if (n := f"probe__{at}") not in taken)

    def cast(self, graph: Graph, name: str) -> str:
        wide = self._add(graph, "Cast", name, to=TensorProto.DOUBLE)
        return self._add(graph, "Flatten", wide, axis=0)

    def lift(self, graph: Graph, row: str, varies: bool) -> list[str]:
        """`varies` says that the row's length may differ from one run of `graph` to the next."""
        owner = graph.owner
        if graph.kind == "function":
            return self._out_of_function(graph, row, varies)
        if owner is None:
            _native(graph).output.append(_declared(row))
            return [row]
        if owner.op == "If":
            return self.lift(owner.graph, self._out_of_if(owner, graph, row), varies=True)
        if owner.op == "Loop":
            return self.lift(owner.graph, self._out_of_loop(owner, graph, row), varies=True)
        if owner.op == "Scan" and not varies:
            return self.lift(owner.graph, self._out_of_scan(owner, graph, row), varies=True)
        return []

    def _out_of_function(self, function: Graph, row: str, varies: bool) -> list[str]:
        assert isinstance(function, OnnxGraph)
        place = len(function.native.output)
        _native(function).output.append(row)
        rows = [self._result(call, place) for call in function.callers]
        pairs = zip(function.callers, rows, strict=True)
        return [name for call, row in pairs for name in self.lift(call.graph, row, varies)]

    def _out_of_if(self, owner: Node, taken: Graph, row: str) -> str:
        place = len(_native(taken).output)
        for branch in owner.bodies:
            name = row if branch is taken else self._empty(branch)
            _native(branch).output.append(_declared(name))
        return self._result(owner, place)

    def _out_of_loop(self, owner: Node, body: Graph, row: str) -> str:
        """As one more loop-carried value, since a scan output must keep its shape."""
        native, so_far = _native(body), next(self._names)
        carried = len(native.input) - 2
        owner.native.input.extend([""] * (len(native.input) - len(owner.native.input)))
        owner.native.input.append(self._empty(owner.graph))
        native.input.append(_declared(so_far))
        joined = self._add(body, "Concat", so_far, row, axis=1)
        native.output.insert(1 + carried, _declared(joined))
        return self._result(owner, carried)

    def _out_of_scan(self, owner: Node, body: Graph, row: str) -> str:
        _native(body).output.append(_declared(row))
        for attribute in owner.native.attribute:
            if attribute.name in ("scan_output_axes", "scan_output_directions"):
                attribute.ints.append(0)
        stacked = self._result(owner, len(_native(body).output) - 1)
        return self._add(owner.graph, "Flatten", stacked, axis=0)

    def _result(self, node: Node, place: int) -> str:
        name, outputs = next(self._names), node.native.output
        outputs.extend([""] * (place - len(outputs)))
        outputs.insert(place, name)
        return name

    def _empty(self, graph: Graph) -> str:
        """First in the graph, so that any node may read it."""
        name = next(self._names)
        nothing = helper.make_tensor(name, TensorProto.DOUBLE, (1, 0), [])
        _native(graph).node.insert(0, helper.make_node("Constant", [], [name], value=nothing))
        return name

    def _add(self, graph: Graph, op: str, *inputs: str, **attributes: Any) -> str:
        assert isinstance(graph, OnnxGraph)
        name, top = next(self._names), graph.top.native
        graph.native.node.append(helper.make_node(op, inputs, [name], **attributes))
        functions = [top.opset_import] if isinstance(top, FunctionProto) else []
        for imports in (graph.model.native.opset_import, *functions):
            if all(each.domain not in ("", "ai.onnx") for each in imports):
                imports.append(helper.make_opsetid("", graph.opset))
        return name


def _native(graph: Graph) -> Any:
    assert isinstance(graph, OnnxGraph)
    return graph.native


def _declared(name: str) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.DOUBLE, (1, None))
