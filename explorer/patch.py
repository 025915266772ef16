"""Changes to a graph, held beside it: which nodes are replaced, and which die as a result."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from explorer.graph import Constant, Formula, Graph, Node, TensorType, Value
from explorer.progress import tracked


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

    def reads(self) -> list[Value]:
        """Each use of a value that the graph already has."""
        return [v for node in self.nodes for v in node.inputs if not isinstance(v, NewValue)]


class Patch:
    """A set of edits and their consequences.

    `given` is keyed by the replaced node, and `edits` holds those whose result is still read.
    `removed` holds the nodes that lost their last reader, and `unused` the values that did. What
    was already dead in the original stays. With a patch that is `like` it, only the difference is
    worked out.
    """

    def __init__(self, edits: Iterable[Edit] = (), like: Patch | None = None) -> None:
        self.given = given = {edit.root: edit for edit in edits}
        before = like.given if like is not None else {}
        changed = [root for root, edit in given.items() if before.get(root) is not edit]
        changed += [root for root in before if root not in given]
        self.removed: set[Node] = set()
        self.unused: set[Value] = set()
        self._gained: dict[Value, int] = {}
        if like is not None and len(changed) < len(given):
            self.removed, self.unused = like.removed.copy(), like.unused.copy()
            self._gained = like._gained.copy()
        else:
            before, changed = {}, list(given)
        alive = [root for root in changed if root not in self.removed]
        self._acquire([value for root in alive for value in _reads(root, given)])
        self._release([value for root in alive for value in _reads(root, before)])
        self.edits = given.copy()
        for root in given.keys() & self.removed:
            del self.edits[root]

    def _acquire(self, values: list[Value]) -> None:
        while values:
            value = values.pop()
            self._gained[value] = self._gained.get(value, 0) + 1
            self.unused.discard(value)
            if (node := value.producer) and node in self.removed:
                self.removed.remove(node)
                values.extend(_reads(node, self.given))

    def _release(self, values: list[Value]) -> None:
        while values:
            value = values.pop()
            self._gained[value] = gained = self._gained.get(value, 0) - 1
            if value.is_output or len(value.consumers) + gained > 0:
                continue
            self.unused.add(value)
            node = value.producer
            if node and not node.bodies and all(map(self._is_unread, node.outputs)):
                self.removed.add(node)
                values.extend(_reads(node, self.given))

    @cached_property
    def _new_readers(self) -> dict[Value, list[Node]]:
        readers: dict[Value, list[Node]] = {}
        for edit in self.edits.values():
            for node in edit.nodes:
                for value in node.inputs:
                    readers.setdefault(value, []).append(node)
        return readers

    def _is_unread(self, value: Value) -> bool:
        return value in self.unused or not (value.consumers or value.is_output)

    def plus(self, edits: Iterable[Edit]) -> Patch:
        """With these edits too, each in place of any other at its node."""
        return Patch([*self.given.values(), *edits], like=self)

    def __bool__(self) -> bool:
        return bool(self.edits)

    def current(self, node: Node) -> tuple[Node, ...]:
        """What stands in the node's place: itself, its replacement or nothing."""
        if node in self.edits:
            return self.edits[node].nodes
        return () if node in self.removed else (node,)

    def nodes(self, graph: Graph) -> Iterator[Node]:
        """The patched graph's nodes, in topological order."""
        for node in tracked(graph.nodes, "Following the decided model"):
            yield from self.current(node)

    def producer(self, value: Value) -> Node | None:
        edit = self.edits.get(value.producer) if value.producer else None
        return edit.nodes[-1] if edit else value.producer

    def consumers(self, value: Value) -> list[Node]:
        gone, replaced = self.removed, self.edits
        kept = [node for node in value.consumers if node not in gone and node not in replaced]
        return kept + self._new_readers.get(value, [])


def _reads(node: Node, edits: Mapping[Node, Edit]) -> Iterable[Value]:
    return edits[node].reads() if node in edits else node.inputs
