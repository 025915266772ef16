"""Facts about a model that every view of it needs, each worked out when first asked for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate

from explorer.graph import Graph, Node, Value
from explorer.recognise.sites import Site

_SHAPE_SOURCES = {"shape", "size", "dim"}
# Real shape arithmetic is a few ops deep; past this a chain is drawn.
_DEEPEST_SHAPE_CHAIN = 40


def inner_graphs(node: Node) -> tuple[Graph, ...]:
    return (*node.bodies, node.callee) if node.callee else node.bodies


def stored(value: Value) -> Value:
    """The constant that a value merely renames, as exporters do with equal weights; or itself."""
    node = value.producer
    if node and node.op.lower() == "identity" and node.inputs and node.inputs[0].constant:
        return node.inputs[0]
    return value


def lift(node: Node, graph: Graph) -> Node | None:
    """The node of `graph` that is this node or holds it in a body."""
    holder: Node | None = node
    while holder and holder.graph is not graph:
        holder = holder.graph.owner
    return holder


class Atlas:
    def __init__(self, graphs: Sequence[Graph], sites: Sequence[Site]) -> None:
        self.graphs = graphs
        # Overlapping sites share nodes, but each keeps its root.
        self.site_of = {node: site for site in reversed(sites) for node in site.members}
        self.site_of.update((site.root, site) for site in sites)
        starts = list(accumulate((len(graph.nodes) for graph in graphs), initial=0))
        self._starts = dict(zip(graphs, starts, strict=False))
        self._length = starts[-1]
        self._shape_nodes: dict[Node, bool] = {}
        self._sites_in: dict[Graph, list[Site]] = {}

    def position(self, node: Node, within: float = 0.5) -> float:
        """How far through the model the node is, from 0 to 1; `within` is how far through it."""
        while node.graph.owner:
            node = node.graph.owner
        return (self._starts.get(node.graph, 0) + node.index + within) / self._length

    def node_at(self, position: float) -> Node | None:
        place = max(0, min(int(position * self._length), self._length - 1))
        for graph, start in self._starts.items():
            if place < start + len(graph.nodes):
                return graph.nodes[place - start]
        return None

    def sites_at(self, node: Node, within: tuple[Graph, ...] = ()) -> Iterator[Site]:
        """The site that the node ends, and those in its bodies or the function it calls."""
        site = self.site_of.get(node)
        if site and site.root is node:
            yield site
        for graph in inner_graphs(node):
            # A function may call itself.
            if graph not in within:
                yield from self.sites_in(graph, within)

    def sites_in(self, graph: Graph, within: tuple[Graph, ...] = ()) -> list[Site]:
        if graph not in self._sites_in:
            inside = (*within, graph)
            found = (site for node in graph.nodes for site in self.sites_at(node, inside))
            self._sites_in[graph] = list(dict.fromkeys(found))
        return self._sites_in[graph]

    def is_folded(self, node: Node, fold_shapes: bool) -> bool:
        """Whether the node is shown as a line in its readers, with no box of its own."""
        if not node.outputs or node.bodies or any(value.is_output for value in node.outputs):
            return False
        if stored(node.outputs[0]).constant is not None:
            return bool(node.outputs[0].consumers)
        return fold_shapes and self._computes_shape(node, _DEEPEST_SHAPE_CHAIN)

    def _computes_shape(self, node: Node, depth: int) -> bool:
        if node not in self._shape_nodes:
            self._shape_nodes[node] = node.op.rpartition(".")[2].lower() in _SHAPE_SOURCES or (
                depth > 0
                and bool(node.inputs)
                and node not in self.site_of
                and not inner_graphs(node)
                and all(map(_could_be_shape, node.outputs))
                and all(self._is_shape(value, depth - 1) for value in node.inputs)
            )
        return self._shape_nodes[node]

    def _is_shape(self, value: Value, depth: int) -> bool:
        if value.constant is not None:
            return _could_be_shape(value)
        return value.producer is not None and self._computes_shape(value.producer, depth)


def _could_be_shape(value: Value) -> bool:
    known = value.type
    return "float" not in (known.dtype or "") and len(known.shape or ()) <= 1
