"""Links a ModelProto's nodes and values into graphs, and refuses what is not a graph."""

from __future__ import annotations

from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from itertools import chain
from typing import TYPE_CHECKING

from onnx import GraphProto, NodeProto

from explorer.errors import ExplorerError
from explorer.formats.onnx.tensors import CONTROL_FLOW, bodies_of
from explorer.formats.onnx.view import OnnxGraph
from explorer.graph import Graph, Node, Value
from explorer.progress import tracked

if TYPE_CHECKING:
    from explorer.formats.onnx.model import OnnxModel

DEEPEST_CALLS = 64
# Shape inference and onnxruntime expand every call, which can double the work at each level.
MOST_EXPANDED_NODES = 5_000_000


def build_graphs(model: OnnxModel) -> list[OnnxGraph]:
    """The main graph, then the functions."""
    return _Builder(model).build()


def require_linkable(model: OnnxModel) -> None:
    """Raises what building would. One flat graph in order passes on its names, in little memory."""
    graph = model.native.graph
    known = {"", *(each.name for each in chain(graph.input, graph.initializer))}
    for node in tracked(graph.node, "Verifying"):
        if not known.issuperset(node.input[:]) or _nests(node):
            break
        results = node.output[:]
        size_if_new = len(known) + len(results) - results.count("")
        known.update(results)
        if len(known) < size_if_new:
            break
    else:
        known.remove("")
        if not model.native.functions and known.issuperset(each.name for each in graph.output):
            return
    build_graphs(model)


def _nests(node: NodeProto) -> bool:
    return bool(node.domain or node.op_type in CONTROL_FLOW) and any(bodies_of(node))


class _Builder:
    def __init__(self, model: OnnxModel) -> None:
        self.model = model
        self.node_ids: set[str] = set()
        self.functions = {
            (each.domain, each.name, each.overload): OnnxGraph(
                model, each, ".".join(filter(None, (each.domain, each.name, each.overload)))
            )
            for each in model.native.functions
        }

    def build(self) -> list[OnnxGraph]:
        main = OnnxGraph(self.model, self.model.native.graph, "")
        graphs = [main, *self.functions.values()]
        for graph in tracked(graphs, "Reading the functions"):
            self._fill(graph)
        self._limit_calls(graphs)
        for info in self.model.native.training_info:
            # The training step may read any tensor of the main graph.
            for name in {name for node in info.algorithm.node for name in node.input}:
                if name in main.values:
                    main.values[name].is_output = True
        return graphs

    def _fault(self, problem: str) -> ExplorerError:
        return ExplorerError(f"{self.model.path or self.model.name}: {problem}")

    def _fill(self, graph: OnnxGraph) -> None:
        proto = graph.native
        if isinstance(proto, GraphProto):
            inputs, outputs = ([each.name for each in part] for part in (proto.input, proto.output))
        else:
            inputs, outputs = list(proto.input), list(proto.output)
        for name in (*inputs, *graph.initializers):
            graph.values[name] = Value(name, graph)
        graph.inputs = [graph.values[name] for name in inputs]
        self._define(graph)
        in_order = self._link(graph)
        graph.outputs = [self._resolve(graph, name, "an output of the graph") for name in outputs]
        for value in graph.outputs:
            value.is_output = True
        if not in_order:
            self._sort(graph)

    def _define(self, graph: OnnxGraph) -> None:
        values, taken, nodes = graph.values, self.node_ids, graph.nodes
        for index, native in enumerate(tracked(graph.native.node, "Reading the nodes")):
            name, op, results = native.name, native.op_type, native.output[:]
            if not name or name in taken:
                name = graph.qualify(f"{op}:{next(filter(None, results), index)}")
                while name in taken:
                    name += "'"
            taken.add(name)
            domain = native.domain
            node = Node(name, op, graph, index, native, "" if domain == "ai.onnx" else domain)
            node.outputs = tuple([Value(result, graph, node) for result in results if result])
            for value in node.outputs:
                if values.setdefault(value.name, value) is not value:
                    raise self._fault(f"the tensor `{value.name}` is defined twice.")
            nodes.append(node)
        # Protobuf hands over a string that is not UTF-8 as bytes.
        names = (*values, *(name for node in nodes for name in (node.id, node.op, node.domain)))
        if bytes in map(type, names):
            raise self._fault("a node, op or tensor has a name that is not UTF-8.")

    def _link(self, graph: OnnxGraph) -> bool:
        """Returns whether the nodes are in topological order."""
        values, in_order = graph.values, True
        for node in tracked(graph.nodes, "Linking the nodes"):
            native = node.native
            node.inputs = reads = tuple(
                [
                    values.get(name) or self._resolve(graph, name, f"an input of `{node.id}`")
                    for name in native.input[:]
                    if name
                ]
            )
            for value in reads:
                value.consumers.append(node)
            if self.functions:
                self._link_call(node)
            if node.domain or node.op in CONTROL_FLOW:
                node.bodies = tuple(self._body(node, *body) for body in bodies_of(native))
                reads = tuple(node.reads())
            for value in reads:
                producer = value.producer
                if producer and producer.index >= node.index and value.graph is graph:
                    in_order = False
        return in_order

    def _link_call(self, node: Node) -> None:
        callee = self.functions.get((node.native.domain, node.op, node.native.overload))
        if callee:
            node.callee = callee
            callee.callers.append(node)

    def _body(self, owner: Node, name: str, proto: GraphProto) -> OnnxGraph:
        stem = owner.outputs[0].id if owner.outputs else owner.id
        body = OnnxGraph(self.model, proto, f"{stem}.{name}", owner)
        self._fill(body)
        return body

    def _resolve(self, graph: OnnxGraph, name: str, role: str) -> Value:
        value = graph.lookup(name)
        if value is None:
            raise self._fault(f"`{name}` is {role}, but nothing produces it.")
        return value

    def _sort(self, graph: OnnxGraph) -> None:
        """Topologically, keeping to the file's order where that is free."""
        sorter = TopologicalSorter(
            {
                node.index: [
                    value.producer.index
                    for value in node.reads()
                    if value.producer and value.graph is graph
                ]
                for node in graph.nodes
            }
        )
        try:
            sorter.prepare()
        except CycleError as error:
            cycle = " -> ".join(f"`{graph.nodes[index].id}`" for index in error.args[1][:8])
            raise self._fault(f"the graph has a cycle: {cycle}.") from error
        ready: list[int] = []
        ordered = []
        while sorter.is_active():
            for index in sorter.get_ready():
                heappush(ready, index)
            index = heappop(ready)
            sorter.done(index)
            ordered.append(graph.nodes[index])
        graph.nodes = ordered
        for index, node in enumerate(ordered):
            node.index = index

    def _limit_calls(self, graphs: list[OnnxGraph]) -> None:
        if not self.functions:
            return
        callees: dict[Graph, list[Graph]] = {
            graph: [node.callee for node in graph.walk() if node.callee] for graph in graphs
        }
        depths: dict[Graph, int] = {}
        sizes: dict[Graph, int] = {}
        try:
            for graph in TopologicalSorter(callees).static_order():
                depths[graph] = max((1 + depths[each] for each in callees[graph]), default=0)
                sizes[graph] = len(graph.nodes) + sum(sizes[each] for each in callees[graph])
        except CycleError as error:
            cycle = " -> ".join(graph.id for graph in error.args[1])
            raise self._fault(f"its functions call each other in a cycle: {cycle}.") from error
        if max(depths.values()) > DEEPEST_CALLS:
            raise self._fault(f"its functions nest more than {DEEPEST_CALLS} calls deep.")
        if max(sizes.values()) > MOST_EXPANDED_NODES:
            raise self._fault(f"its calls expand to more than {MOST_EXPANDED_NODES:,} nodes.")
