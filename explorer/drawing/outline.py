"""A graph as a tree of groups: by module, and by its narrowest points where names say nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from math import ceil

from explorer.drawing.atlas import Atlas
from explorer.drawing.labels import kind_of
from explorer.drawing.views import MOST_NODES, SMALL_MODEL
from explorer.graph import Graph, Node, Value
from explorer.progress import tracked
from explorer.recognise.sites import Site

_MOST_CHILDREN = 40
_MOST_RUNS = 10
_FIRST_ITEMS = 5
_DEEPEST_MODULE = 24
_STAGE = "Grouping the nodes"


class Group:
    def __init__(self, title: str, children: list[Item]) -> None:
        self.title = title
        self.children = children
        self.key = ""
        self.sites: list[Site] = []
        self.nodes: list[Node] = [node for child in children for node in _nodes_of(child)]

    @cached_property
    def reads(self) -> list[Value]:
        """The tensors that enter it."""
        inside = set(self.nodes)
        values = (value for node in self.nodes for value in node.reads())
        return list(dict.fromkeys(value for value in values if value.producer not in inside))

    @cached_property
    def results(self) -> list[Value]:
        """The graph's outputs that it yields."""
        return [value for node in self.nodes for value in node.outputs if value.is_output]

    @cached_property
    def commonest_ops(self) -> list[str]:
        counts = Counter(node.op for node in self.nodes)
        return sorted(counts, key=lambda op: (kind_of(op) != "layer", -counts[op]))[:3]


Item = Group | Node
Entry = tuple[tuple[str, ...], Node]


def _nodes_of(item: Item) -> Sequence[Node]:
    return item.nodes if isinstance(item, Group) else (item,)


class Outline:
    def __init__(self, atlas: Atlas, graph: Graph, fold_shapes: bool) -> None:
        self._atlas = atlas
        nodes = [n for n in tracked(graph.nodes, _STAGE) if not atlas.is_folded(n, fold_shapes)]
        if len(nodes) <= SMALL_MODEL:
            self.root = Group("", list(nodes))
        else:
            entries = [(self._path(node), node) for node in tracked(nodes, "Reading the modules")]
            self.root = Group("", self._by_module(entries, 0))
        self.groups: dict[str, Group] = {}
        self.parent: dict[Item, Group] = {}
        self._register(self.root, "g")

    def ancestors(self, item: Item) -> list[Group]:
        """Outermost first, without the root."""
        groups: list[Group] = []
        while (item := self.parent.get(item, self.root)) is not self.root:
            assert isinstance(item, Group)
            groups.insert(0, item)
        return groups

    def visible(self, expanded: Sequence[str]) -> list[Item]:
        opened = set(expanded)

        def contents(group: Group) -> Iterator[Item]:
            for child in group.children:
                if isinstance(child, Group) and child.key in opened:
                    yield from contents(child)
                else:
                    yield child

        return list(contents(self.root))

    def first_expanded(self) -> tuple[str, ...]:
        """Opens the largest groups until there is something to see."""
        expanded: tuple[str, ...] = ()
        while len(items := self.visible(expanded)) < _FIRST_ITEMS:
            groups = [item for item in items if isinstance(item, Group)]
            if not groups:
                break
            expanded += (max(groups, key=lambda group: len(group.nodes)).key,)
        return expanded

    def expanding(self, expanded: Sequence[str], key: str) -> tuple[str, ...]:
        """With one more group open, and as many of the oldest closed as keep the view bounded."""
        needed = [*(group.key for group in self.ancestors(self.groups[key])), key]
        others = [each for each in expanded if each not in needed]
        while others and len(self.visible([*others, *needed])) > MOST_NODES:
            del others[0]
        return (*others, *needed)

    def _path(self, node: Node) -> tuple[str, ...]:
        site = self._atlas.site_of.get(node)
        return node.graph.module_of(site.root if site else node)[:_DEEPEST_MODULE]

    def _by_module(self, entries: list[Entry], depth: int) -> list[Item]:
        children: list[Item] = []
        for name, part in tracked(_calls(entries, depth), _STAGE):
            if len(part) == 1:
                children.append(part[0][1])
                continue
            inner = self._by_module(part, depth + 1)
            if len(inner) == 1 and isinstance(only := inner[0], Group):
                only.title = _joined(name, only.title)
                children.append(only)
            else:
                children.append(Group(name, inner))
        if len(children) <= _MOST_CHILDREN:
            return children
        return _runs(children, self._cut_costs(children))

    def _cut_costs(self, items: list[Item]) -> list[int]:
        """For each item, how many tensors a cut just before it would sever."""
        place = {node: at for at, item in enumerate(items) for node in _nodes_of(item)}
        steps = [0] * (len(items) + 1)
        for node, at in tracked(place.items(), _STAGE):
            readers = (reader for value in node.outputs for reader in value.consumers)
            last = max((place.get(reader, at) for reader in readers), default=at)
            if last > at:
                site = self._atlas.site_of.get(node)
                weight = len(place) if site and site.root is not node else 1
                steps[at + 1] += weight
                steps[last + 1] -= weight
        return list(accumulate(steps))

    def _register(self, group: Group, key: str) -> None:
        group.key = key
        self.groups[key] = group
        for at, child in enumerate(group.children):
            self.parent[child] = group
            if isinstance(child, Group):
                self._register(child, f"{key}.{at}")
                group.sites.extend(child.sites)
            else:
                group.sites.extend(self._atlas.sites_at(child))
        group.sites = list(dict.fromkeys(group.sites))


def _calls(entries: list[Entry], depth: int) -> list[tuple[str, list[Entry]]]:
    """The nodes by their module at this depth; one with none stands alone.

    A module that is called again on what came of its own result starts another part, or the
    overview would run in circles.
    """
    names = [path[depth] if len(path) > depth else "" for path, _ in entries]
    # Exporters add nodes of their own, with no name, in the middle of a module.
    for start, end in pairwise([at for at, name in enumerate(names) if name]):
        if end - start > 1 and names[start] == names[end]:
            names[start:end] = [names[start]] * (end - start)
    if names[0] and len(set(names)) == 1:
        return [(names[0], entries)]
    parts: list[tuple[str, list[Entry]]] = []
    # For each part, its own bit (none for a lone node) and the bits of the parts that it follows.
    bits: list[int] = []
    follows: list[int] = []
    part_of: dict[Node | None, int] = {}
    latest: dict[str, int] = {}
    calls = 0
    for name, entry in zip(names, tracked(entries, _STAGE), strict=True):
        at, earlier = latest.get(name), 0
        for value in entry[1].inputs:
            if (source := part_of.get(value.producer, at)) != at and source is not None:
                earlier |= follows[source] | bits[source]
        if at is None or earlier & bits[at]:
            at = len(parts)
            parts.append((name, []))
            bits.append(1 << calls if name else 0)
            follows.append(0)
            if name:
                latest[name], calls = at, calls + 1
        parts[at][1].append(entry)
        part_of[entry[1]] = at
        follows[at] |= earlier
    return parts


def _joined(outer: str, inner: str) -> str:
    return inner if inner.startswith(f"{outer}.") else f"{outer}.{inner}"


def _runs(items: list[Item], costs: list[int]) -> list[Item]:
    """Consecutive runs of about equal length, cut where the graph is narrowest."""
    if len(items) <= _MOST_CHILDREN:
        return items
    count = min(_MOST_RUNS, max(_FIRST_ITEMS, ceil(2 * len(items) / _MOST_CHILDREN)))
    step = len(items) / count
    reach = int(step * 0.4)
    cuts = [
        min((costs[at], abs(at - even), at) for at in range(even - reach, even + reach + 1))[2]
        for even in (round(step * number) for number in range(1, count))
    ]
    return [
        Group(_run_title(items[start:end]), _runs(items[start:end], costs[start:end]))
        for start, end in pairwise([0, *cuts, len(items)])
    ]


def _run_title(items: list[Item]) -> str:
    names = [item.title for item in items if isinstance(item, Group)]
    if len(names) > 1:
        return f"{names[0]} … {names[-1]}"
    return f"nodes {_nodes_of(items[0])[0].index:,}–{_nodes_of(items[-1])[-1].index:,}"
