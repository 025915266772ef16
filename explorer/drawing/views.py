"""Which part of a model is on show. Every view is bounded, since layout time is not linear."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from heapq import heappop, heappush
from itertools import chain, count, islice, product

from explorer.drawing.atlas import Atlas, lift
from explorer.graph import Graph, Node

SMALL_MODEL = 40
MOST_NODES = 120
_FIRST_NODES = 14
_FOLLOWED_NODES = 6
_NEIGHBOURS_PER_SIDE = 6
_STEPS_PER_TURN = 3
_LONGEST_EDGE = 30

Side = Callable[[Node], Iterator[Node]]


@dataclass(frozen=True)
class View:
    """Some `nodes` of a graph, the most wanted first, or with None the overview of all of it.

    `expanded` holds the keys of the overview's open groups, the latest last.
    """

    graph: Graph
    nodes: tuple[Node, ...] | None = None
    expanded: tuple[str, ...] = ()
    fold_shapes: bool = True


def drawn_nodes(atlas: Atlas, graph: Graph, fold_shapes: bool) -> Iterator[Node]:
    return (node for node in graph.nodes if not atlas.is_folded(node, fold_shapes))


def around(atlas: Atlas, seeds: Sequence[Node], fold_shapes: bool = True) -> View:
    """The neighbourhood of the seeds, or all of a small graph."""
    graph = seeds[0].graph
    seeds = [node for node in seeds if node.graph is graph][:MOST_NODES]
    everything = list(islice(drawn_nodes(atlas, graph, fold_shapes), SMALL_MODEL + 1))
    if len(everything) <= SMALL_MODEL:
        nodes = tuple(dict.fromkeys([*seeds, *everything]))
    else:
        nodes = nearest(atlas, seeds, len(seeds) + _FIRST_NODES, fold_shapes)
    return View(graph, nodes, fold_shapes=fold_shapes)


def widened(atlas: Atlas, view: View) -> View:
    if view.nodes is None:
        return view
    size = len(view.nodes) + max(_FIRST_NODES, len(view.nodes) // 2)
    return replace(view, nodes=nearest(atlas, view.nodes, size, view.fold_shapes))


def followed(atlas: Atlas, view: View, targets: Sequence[Node]) -> View:
    """With the far end of an edge added. A full view gives up what was wanted longest ago."""
    if view.nodes is None or targets[0].graph is not view.graph:
        return around(atlas, targets, view.fold_shapes)
    size = len(targets) + _FOLLOWED_NODES
    added = nearest(atlas, targets, size, view.fold_shapes, avoiding=view.nodes)
    touched = {other for node in targets for other in chain(_producers(node), _readers(node))}
    near_end = [node for node in view.nodes if node in touched][:_NEIGHBOURS_PER_SIDE]
    return replace(view, nodes=tuple(dict.fromkeys([*added, *near_end, *view.nodes]))[:MOST_NODES])


def refolded(atlas: Atlas, view: View, fold_shapes: bool) -> View:
    if view.nodes is None:
        return View(view.graph, fold_shapes=fold_shapes)
    kept = [node for node in view.nodes if not atlas.is_folded(node, fold_shapes)]
    if not kept:
        return replace(view, fold_shapes=fold_shapes)
    nodes = tuple(kept) if fold_shapes else around(atlas, kept, fold_shapes).nodes
    return View(view.graph, nodes, fold_shapes=fold_shapes)


def nearest(
    atlas: Atlas,
    seeds: Sequence[Node],
    size: int,
    fold_shapes: bool,
    avoiding: Iterable[Node] = (),
) -> tuple[Node, ...]:
    """About `size` nodes, the closest to the seeds first. A site comes whole.

    An edge is as long as the stretch of the model that it skips, and turning round costs extra.
    Otherwise residual connections would bring in far blocks before the rest of the seeds' own.
    """
    found = dict.fromkeys(seeds)
    seen = {*seeds, *avoiding}
    order = count()
    queue: list[tuple[int, int, Side, Node]] = []

    def is_new(node: Node) -> bool:
        return node not in seen and not atlas.is_folded(node, fold_shapes)

    def look_from(nodes: Sequence[Node], distance: int, heading: Side | None) -> None:
        for node, side in product(nodes, (_producers, _readers)):
            start = distance + (0 if heading in (None, side) else _STEPS_PER_TURN)
            for other in islice(filter(is_new, side(node)), _NEIGHBOURS_PER_SIDE):
                length = min(abs(other.index - node.index), _LONGEST_EDGE)
                heappush(queue, (start + length, next(order), side, other))

    look_from(seeds, 0, None)
    while queue and len(found) < size:
        distance, _, heading, node = heappop(queue)
        site = atlas.site_of.get(node)
        added = [each for each in (site.members if site else (node,)) if each not in seen]
        found.update(dict.fromkeys(added))
        seen.update(added)
        look_from(added, distance, heading)
    return tuple(found)[:MOST_NODES]


def _producers(node: Node) -> Iterator[Node]:
    producers = (value.producer for value in node.reads())
    return (other for other in producers if other and other.graph is node.graph)


def _readers(node: Node) -> Iterator[Node]:
    readers = (lift(other, node.graph) for value in node.outputs for other in value.consumers)
    return filter(None, readers)
