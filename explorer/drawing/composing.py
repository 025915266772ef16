"""From nodes and groups to a scene, with the decisions laid over the original graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from explorer.display import counted, printable
from explorer.drawing import labels
from explorer.drawing.atlas import Atlas, inner_graphs, lift, stored
from explorer.drawing.markup import Command, shorten
from explorer.drawing.outline import Group, Item, Outline
from explorer.drawing.scene import Box, Frame, Link, Row, Scene
from explorer.graph import Graph, Node, Value
from explorer.patch import Patch
from explorer.recognise.sites import Site

_MOST_ROWS = 5
_LONGEST_CONSTANT = 26
_MOST_STUBS_PER_SIDE = 3
_FOLLOWED_AT_ONCE = 6
# Layout time follows the number of ranks that edges cross in all.
_MOST_RANKS_CROSSED = 700

# The style and the caption of a box that stands for these nodes.
Tint = Callable[[Sequence[Node]], tuple[str, str]]


@dataclass(frozen=True)
class Marks:
    """What stands out. `tint` colours the boxes in place of their ops' kinds."""

    site: Site | None = None
    node: Node | None = None
    highlighted: Collection[Node] = frozenset()
    tint: Tint | None = None


def node_key(node: Node) -> str:
    return f"n:{node.id}"


def site_key(site: Site) -> str:
    return f"s:{site.id}"


@dataclass
class Composer:
    """Makes one scene. `outline` is given for an overview."""

    atlas: Atlas
    patch: Patch
    marks: Marks
    fold_shapes: bool = True
    outline: Outline | None = None
    framed: bool = True

    def compose(self, graph: Graph, items: Iterable[Item]) -> Scene:
        self._graph = graph
        self._scene = Scene()
        self._keys: dict[Item, str] = {}
        self._links: dict[tuple[str, str], list[Value]] = {}
        for item in items:
            if isinstance(item, Group):
                self._add_group(item)
            else:
                self._add_node(item)
        for item, key in self._keys.items():
            self._connect_inputs(item, key)
            self._connect_outputs(item, key)
        if not graph.nodes:
            for value in islice((*graph.inputs, *graph.outputs), 2 * _MOST_ROWS):
                self._add_end(value, "in")
        self._add_links()
        return self._scene

    def _add_group(self, group: Group) -> None:
        rows = [Row(counted(len(group.nodes), "node"), shorten(", ".join(group.commonest_ops), 30))]
        for state, count in Counter(map(labels.state_of, group.sites)).items():
            text = f"{labels.SIGNS[state]} {count:,} {labels.verdict_text(state)}"
            rows.append(Row("", text, f"s-{state}"))
        box = Box(group.key, "group", f"+ {shorten(group.title, 40)}", group.title, rows=rows)
        box.command, box.frame = ("expand", group.key), self._group_frame(group)
        if self.marks.highlighted and any(node in self.marks.highlighted for node in group.nodes):
            box.styles.append("lit")
        if self.marks.site in group.sites:
            box.styles.append("chosen")
        self._add(group, box, group.nodes)

    def _add_node(self, original: Node) -> None:
        site = self.atlas.site_of.get(original)
        for at, node in enumerate(self.patch.current(original)[::-1]):
            is_new = node is not original
            if is_new and at and node.outputs and node.outputs[0].constant is not None:
                continue
            key = f"{at}{node_key(original)}" if at else node_key(original)
            box = Box(key, "op", shorten(node.op, 32), node.id, [f"k-{labels.kind_of(node.op)}"])
            box.command = ("pick_site", site.id) if site and is_new else ("select_node", node.id)
            box.rows = self._rows(node, site) + ([] if is_new else self._doors(node))
            box.frame = self._site_frame(site) if site else self._group_frame(original)
            box.site = site.id if site else None
            if original in self.marks.highlighted:
                box.styles.append("lit")
            if original is self.marks.node:
                box.styles.append("chosen")
            self._add(node, box, (node,))

    def _add(self, item: Item, box: Box, nodes: Sequence[Node]) -> None:
        if self.marks.tint:
            fill, caption = self.marks.tint(nodes)
            box.styles = [style for style in box.styles if not style.startswith("k-")] + [fill]
            box.rows.append(Row(caption))
        self._keys[item] = box.key
        self._scene.boxes[box.key] = box

    def _rows(self, node: Node, site: Site | None) -> list[Row]:
        folded = [at for at, value in enumerate(node.inputs) if self._is_folded(value)]
        rows = [_operand(node, at) for at in folded[:_MOST_ROWS]]
        if len(folded) > _MOST_ROWS:
            rows.append(Row(f"and {len(folded) - _MOST_ROWS:,} more"))
        if site or (node.outputs and node.outputs[0].constant):
            for name, value in islice(labels.attributes_of(node).items(), 2):
                rows.append(Row(shorten(name, 16), f"= {shorten(labels.value_text(value), 24)}"))
        return rows

    def _doors(self, node: Node) -> list[Row]:
        rows = []
        for at, graph in enumerate(inner_graphs(node)[:_MOST_ROWS]):
            sites = self.atlas.sites_in(graph)
            held = f" · {counted(len(sites), 'site')}" if sites else ""
            rows.append(
                Row("", f"{shorten(graph.id, 26)}{held} ›", "enter", ("enter", node.id, at))
            )
        return rows

    def _is_folded(self, value: Value) -> bool:
        producer = self.patch.producer(value)
        if producer in self._keys:
            return False
        if value.constant is not None:
            return True
        is_original = producer is not None and producer.graph.values.get(value.name) is value
        return bool(producer and is_original and self.atlas.is_folded(producer, self.fold_shapes))

    def _site_frame(self, site: Site) -> str | None:
        if not self.framed:
            return None
        key = site_key(site)
        if key not in self._scene.frames:
            styles = ["site", f"s-{labels.state_of(site)}", "chosen" * (site is self.marks.site)]
            title, parent = shorten(labels.site_title(site), 44), self._group_frame(site.root)
            command = ("pick_site", site.id)
            self._scene.frames[key] = Frame(key, title, styles, command, parent, site.id)
        return key

    def _group_frame(self, item: Item) -> str | None:
        key = None
        for group in self.outline.ancestors(item) if self.outline else ():
            title = f"− {shorten(group.title, 40)}"
            frame = Frame(group.key, title, ["module"], ("collapse", group.key), key)
            key = self._scene.frames.setdefault(group.key, frame).key
        return key

    def _key_of(self, node: Node | None) -> str | None:
        """The box that shows the node: its own, or that of the collapsed group that holds it."""
        if node is None or node in self._keys or not self.outline:
            return self._keys.get(node) if node else None
        return next(filter(None, map(self._keys.get, self.outline.ancestors(node))), None)

    def _connect_inputs(self, item: Item, key: str) -> None:
        outside: list[Value] = []
        for value in item.reads if isinstance(item, Group) else dict.fromkeys(item.reads()):
            source = self._key_of(self.patch.producer(value)) or self._key_of(value.producer)
            if source:
                self._link(source, key, value)
            elif not self._is_folded(value):
                outside.append(value)
        for value in outside[:_MOST_STUBS_PER_SIDE]:
            if value.producer:
                title = f"↑ {(self.patch.producer(value) or value.producer).op}"
                source = self._add_stub(f"from:{value.id}", title, [value.producer], key)
            else:
                source = self._add_end(value, "in")
            self._link(source, key, value)
        if rest := outside[_MOST_STUBS_PER_SIDE:]:
            producers = [value.producer for value in rest if value.producer]
            title = f"↑ {len(rest):,} more"
            self._link(self._add_stub(f"more-in:{key}", title, producers, key), key, None)

    def _connect_outputs(self, item: Item, key: str) -> None:
        leaving: list[tuple[Value, list[Node]]] = []
        for value in item.results if isinstance(item, Group) else item.outputs:
            if value.is_output:
                leaving.append((value, []))
            if not self.outline and (readers := self._hidden_readers(value)):
                leaving.append((value, readers))
        for value, readers in leaving[:_MOST_STUBS_PER_SIDE]:
            if readers:
                alone = len(readers) == 1
                title = (
                    self.patch.current(readers[0])[-1].op if alone else f"{len(readers):,} readers"
                )
                target = self._add_stub(f"to:{value.id}", f"↓ {title}", readers, key)
            else:
                target = self._add_end(value, "out")
            self._link(key, target, value)
        if rest := leaving[_MOST_STUBS_PER_SIDE:]:
            readers = [reader for _, readers in rest for reader in readers]
            title = f"↓ {len(rest):,} more"
            self._link(key, self._add_stub(f"more-out:{key}", title, readers, key), None)

    def _hidden_readers(self, value: Value) -> list[Node]:
        """Those after the last one on show come first, so that following pages through them."""
        hidden: list[Node] = []
        start = 0
        for reader in dict.fromkeys(lift(node, self._graph) for node in value.consumers):
            current = self.patch.current(reader) if reader else ()
            if reader is None or not current:
                continue
            if current[-1] in self._keys:
                start = len(hidden)
            elif not self.atlas.is_folded(reader, self.fold_shapes):
                hidden.append(reader)
        return hidden[start:] + hidden[:start]

    def _add_stub(self, key: str, title: str, beyond: Sequence[Node], holder: str) -> str:
        ids = [node.id for node in beyond[:_FOLLOWED_AT_ONCE]]
        command: Command | None = ("follow", ids) if ids else self._scene.boxes[holder].command
        box = Box(key, "stub", shorten(title, 26), "\n".join(ids), command=command)
        return self._scene.boxes.setdefault(key, box).key

    def _add_end(self, value: Value, side: str) -> str:
        box = Box(
            f"{side}:{value.id}", "end", shorten(value.name, 28), f"{value.name}: {value.type}"
        )
        return self._scene.boxes.setdefault(box.key, box).key

    def _link(self, source: str, target: str, value: Value | None) -> None:
        if source != target:
            self._links.setdefault((source, target), []).extend([value] if value else [])

    def _add_links(self) -> None:
        """The longest edges of a tangled view become a line in the box that they enter."""
        boxes = self._scene.boxes
        spans = _spans(self._links)
        crossed = 0
        left_out: dict[str, list[str]] = {}
        for pair in sorted(spans, key=spans.__getitem__):
            crossed += spans[pair]
            if crossed > _MOST_RANKS_CROSSED:
                del self._links[pair]
                left_out.setdefault(pair[1], []).append(boxes[pair[0]].title)
        for key, titles in left_out.items():
            text = titles[0] if len(titles) == 1 else counted(len(titles), "other")
            boxes[key].rows.append(Row("also reads", text))
        for (source, target), values in self._links.items():
            if len(values) == 1:
                label = labels.dims_text(values[0].type.shape)
            else:
                label = counted(len(values), "tensor") if values else ""
            tooltip = "\n".join(f"{value.name}: {value.type}" for value in values[:_MOST_ROWS])
            self._scene.links.append(Link(source, target, label, tooltip))


def _operand(node: Node, place: int) -> Row:
    value = stored(node.inputs[place])
    text = labels.constant_text(value.constant) if value.constant else "‹shape›"
    if value.constant and len(text) > _LONGEST_CONSTANT:
        text = labels.constant_text(value.constant, limit=0)
    text = printable(text)
    return Row(labels.input_name(node, place), text if text.startswith("‹") else f"= {text}")


def _spans(pairs: Collection[tuple[str, str]]) -> dict[tuple[str, str], int]:
    """Roughly how many ranks each edge crosses. Edges come in the order of their targets."""
    rank: dict[str, int] = {}
    for source, target in pairs:
        rank[target] = max(rank.get(target, 0), rank.get(source, 0) + 1)
    # A box that reads nothing is placed just above its first reader.
    for source, target in pairs:
        rank.setdefault(source, rank[target] - 1)
    return {pair: max(1, abs(rank[pair[1]] - rank[pair[0]])) for pair in pairs}
