"""Which part of a model is on show. Every view is bounded, since layout time is not linear."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

from explorer.drawing.atlas import Atlas, lift
from explorer.graph import Graph, Node

SMALL_MODEL = 40
MOST_NODES = 120
_FIRST_NODES = 14
_FOLLOWED_NODES = 6
_NEIGHBOURS_PER_SIDE = 6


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
    count = len(view.nodes) + max(_FIRST_NODES, len(view.nodes) // 2)
    return replace(view, nodes=nearest(atlas, view.nodes, count, view.fold_shapes))


def followed(atlas: Atlas, view: View, targets: Sequence[Node]) -> View:
    """With the far end of an edge added. A full view gives up what was wanted longest ago."""
    if view.nodes is None or targets[0].graph is not view.graph:
        return around(atlas, targets, view.fold_shapes)
    count = len(targets) + _FOLLOWED_NODES
    added = nearest(atlas, targets, count, view.fold_shapes, avoiding=view.nodes)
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
    count: int,
    fold_shapes: bool,
    avoiding: Iterable[Node] = (),
) -> tuple[Node, ...]:
    """About `count` nodes, breadth first from the seeds. A site comes whole."""
    found = dict.fromkeys(seeds)
    seen = {*seeds, *avoiding}
    queue = deque(seeds)

    def is_new(node: Node) -> bool:
        return node not in seen and not atlas.is_folded(node, fold_shapes)

    while queue and len(found) < count:
        node = queue.popleft()
        sides = (_producers(node), _readers(node))
        for other in chain(*(islice(filter(is_new, side), _NEIGHBOURS_PER_SIDE) for side in sides)):
            site = atlas.site_of.get(other)
            added = [each for each in (site.members if site else (other,)) if each not in seen]
            found.update(dict.fromkeys(added))
            seen.update(added)
            queue.extend(added)
    return tuple(found)[:MOST_NODES]


def _producers(node: Node) -> Iterator[Node]:
    producers = (value.producer for value in node.reads())
    return (other for other in producers if other and other.graph is node.graph)


def _readers(node: Node) -> Iterator[Node]:
    readers = (lift(other, node.graph) for value in node.outputs for other in value.consumers)
    return filter(None, readers)
