"""Changes to a graph, held beside it: which nodes are replaced, and which die as a result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from explorer.graph import Constant, Formula, Graph, Node, TensorType, Value


class NewValue(Value):
    """A tensor that an edit adds. Its graph does not know it, so it carries its own facts."""

    __slots__ = ("_constant", "_dtype", "_shaped_like")

    def __init__(
        self,
        name: str,
        producer: Node,
        dtype: str | None,
        shaped_like: Value | None = None,
        constant: Constant | None = None,
    ) -> None:
        super().__init__(name, producer.graph, producer)
        self._dtype = dtype
        self._shaped_like = shaped_like
        self._constant = constant

    @property
    def type(self) -> TensorType:
        if self._constant:
            return TensorType(self._dtype, self._constant.shape)
        return TensorType(self._dtype, self._shaped_like.type.shape if self._shaped_like else None)

    @property
    def dtype(self) -> str | None:
        return self._dtype

    @property
    def constant(self) -> Constant | None:
        return self._constant


@dataclass(frozen=True, eq=False, slots=True)
class Edit:
    """New nodes that stand where `root` stood. The last of them yields `root.outputs`.

    They read the graph's own values and `NewValue`s, and are in nobody's `consumers`.
    `formula` is the activation alone, a function of the site's operand, without what wraps it.
    """

    root: Node
    nodes: tuple[Node, ...]
    formula: Formula | None = None

    def reads(self) -> Iterator[Value]:
        """Each use of a value that the graph already has."""
        for node in self.nodes:
            yield from (value for value in node.inputs if not isinstance(value, NewValue))


class Patch:
    """A set of edits and their consequences.

    `edits` is keyed by the replaced node. `removed` holds the nodes that lost their last reader,
    and `unused` the values that did. What was already dead in the original stays.
    """

    def __init__(self, edits: Iterable[Edit] = ()) -> None:
        self.edits = {edit.root: edit for edit in edits}
        self.removed: set[Node] = set()
        self.unused: set[Value] = set()
        self._new_readers: dict[Value, list[Node]] = {}
        self._sweep()
        for edit in self.edits.values():
            for node in edit.nodes:
                for value in node.inputs:
                    self._new_readers.setdefault(value, []).append(node)

    def _sweep(self) -> None:
        change = Counter(value for edit in self.edits.values() for value in edit.reads())
        released = [value for root in self.edits for value in root.inputs]
        while released:
            value = released.pop()
            change[value] -= 1
            if value.is_output or len(value.consumers) + change[value] > 0:
                continue
            self.unused.add(value)
            node = value.producer
            if node is None or node.bodies or not all(map(self._is_unread, node.outputs)):
                continue
            self.removed.add(node)
            edit = self.edits.pop(node, None)
            released.extend(edit.reads() if edit else node.inputs)

    def _is_unread(self, value: Value) -> bool:
        return value in self.unused or not (value.consumers or value.is_output)

    def __bool__(self) -> bool:
        return bool(self.edits)

    def current(self, node: Node) -> tuple[Node, ...]:
        """What stands in the node's place: itself, its replacement or nothing."""
        if node in self.edits:
            return self.edits[node].nodes
        return () if node in self.removed else (node,)

    def nodes(self, graph: Graph) -> Iterator[Node]:
        """The patched graph's nodes, in topological order."""
        for node in graph.nodes:
            yield from self.current(node)

    def producer(self, value: Value) -> Node | None:
        edit = self.edits.get(value.producer) if value.producer else None
        return edit.nodes[-1] if edit else value.producer

    def consumers(self, value: Value) -> list[Node]:
        gone, replaced = self.removed, self.edits
        kept = [node for node in value.consumers if node not in gone and node not in replaced]
        return kept + self._new_readers.get(value, [])
