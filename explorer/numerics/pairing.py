"""Which site of a second model stands for which of the first, even if tensors were renamed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from explorer.formats.base import Model
from explorer.graph import Graph, Node, Value
from explorer.grouping import grouped
from explorer.recognise.sites import Site

_Key = Callable[[Site], Hashable]


def pair_sites(
    before: Model, old_sites: Iterable[Site], after: Model, new_sites: Iterable[Site]
) -> dict[Site, Site]:
    """Activations only, in the first model's order. One with no counterpart is left out.

    Ids alone can mislead, since exporters number their tensors, so they need a second witness.
    """
    old, new = ([site for site in sites if site.match] for sites in (old_sites, new_sites))
    pairs: dict[Site, Site] = {}

    def pair_by(key: _Key, only_if_as_many: bool = False) -> None:
        taken = set(pairs.values())
        lefts = grouped((site for site in old if site not in pairs), key)
        rights = grouped((site for site in new if site not in taken), key)
        for shared in lefts.keys() & rights.keys():
            if not only_if_as_many or len(lefts[shared]) == len(rights[shared]):
                pairs.update(zip(lefts[shared], rights[shared], strict=False))

    pair_by(lambda site: (site.id, _input_id(site), function_of(site)))
    pair_by(lambda site: (site.id, _input_id(site), _source(site)))
    if len(pairs) < min(len(old), len(new)):
        place = _places(before, old, after, new)
        # Parallel branches come in any order, so like goes with like first.
        pair_by(lambda site: (place[site], function_of(site), _source(site)))
        pair_by(lambda site: (place[site], _source(site)))
        pair_by(lambda site: (place[site], function_of(site)))
        pair_by(lambda site: (place[site], site.id))
        pair_by(lambda site: place[site], only_if_as_many=True)
        pair_by(lambda site: site.id)
        pair_by(function_of)
        pair_by(lambda site: None, only_if_as_many=True)
    return {site: pairs[site] for site in old if site in pairs}


def _input_id(site: Site) -> str | None:
    return site.match.input.id if site.match else None


def _source(site: Site) -> Hashable:
    """The op that feeds the site, and the names of its weights, which outlive most renaming."""
    node = site.match.input.producer if site.match else None
    return node and (node.op, tuple(value.name for value in node.inputs if not value.producer))


def function_of(site: Site) -> Hashable:
    return site.activation, f"{site.alpha or 0:.3g}"


def _places(
    before: Model, old: Sequence[Site], after: Model, new: Sequence[Site]
) -> Mapping[Site, int]:
    """How deep each site lies: in sites if both models have all of them, or else in layers."""
    roots = {site.root for site in (*old, *new)}
    one, other = _depths(before, old, roots.__contains__), _depths(after, new, roots.__contains__)
    if Counter(one.values()) != Counter(other.values()):
        one, other = _depths(before, old, _is_layer), _depths(after, new, _is_layer)
    return one | other


def _is_layer(node: Node) -> bool:
    """Whether it applies a matrix or a filter, which optimizers fuse but seldom remove."""
    weights = (value.constant for value in node.inputs)
    has_matrix = any(each and sum(dim > 1 for dim in each.shape) >= 2 for each in weights)
    return has_matrix and node.graph.formula_of(node) is None


def _depths(model: Model, sites: Sequence[Site], counts: Callable[[Node], bool]) -> dict[Site, int]:
    """The most counted nodes on any path to each site."""
    depths: dict[Value, int] = {}

    def visit(graph: Graph) -> None:
        for node in graph.nodes:
            depth = max((depths.get(value, 0) for value in node.reads()), default=0)
            for body in node.bodies:
                depths.update(dict.fromkeys(body.inputs, depth))
                visit(body)
            depths.update(dict.fromkeys(node.outputs, depth + counts(node)))

    for graph in model.graphs:
        visit(graph)
    return {site: depths[site.output] for site in sites}
