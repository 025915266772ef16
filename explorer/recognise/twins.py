"""Tells when two tensors are the same value computed twice, and picks one to stand for both."""

from explorer.errors import ExplorerError
from explorer.graph import Graph, Value

_DEEPEST = 12


class Twins:
    """Compares on demand: numbering every value of a large model would cost more than the rest."""

    def __init__(self) -> None:
        self._leaders: dict[Value, Value] = {}
        self._different: set[tuple[Value, Value]] = set()

    def leader(self, value: Value) -> Value:
        while value in self._leaders:
            value = self._leaders[value]
        return value

    def unite(self, a: Value, b: Value, depth: int = 0) -> bool:
        """Whether they are equal. If so, they have one leader from now on."""
        a, b = self.leader(a), self.leader(b)
        if a is b:
            return True
        if a.constant or b.constant:
            return _equal_constants(a, b)
        if (a, b) in self._different or depth > _DEEPEST:
            return False
        if not self._same_work(a, b, depth):
            self._different.add((a, b))
            return False
        # The outer or earlier one is in scope wherever the other is.
        first, second = sorted((a, b), key=_position)
        self._leaders[second] = first
        return True

    def _same_work(self, a: Value, b: Value, depth: int) -> bool:
        p, q = a.producer, b.producer
        if not p or not q or p is q or p.op != q.op or len(p.inputs) != len(q.inputs):
            return False
        if p.outputs.index(a) != q.outputs.index(b):
            return False
        fingerprint = p.graph.fingerprint_of(p)
        if fingerprint is None or fingerprint != q.graph.fingerprint_of(q):
            return False
        formula = p.graph.formula_of(p)
        commutes = formula and formula.op in ("add", "mul") and formula.args == p.inputs
        orders = [q.inputs, q.inputs[::-1]] if commutes else [q.inputs]
        return any(
            all(self.unite(u, v, depth + 1) for u, v in zip(p.inputs, order, strict=True))
            for order in orders
        )


def _equal_constants(a: Value, b: Value) -> bool:
    try:
        return bool(a.constant and b.constant and a.constant.equals(b.constant))
    except ExplorerError:
        return False


def _position(value: Value) -> tuple[int, int]:
    return _nesting(value.graph), value.producer.index if value.producer else -1


def _nesting(graph: Graph) -> int:
    return 1 + _nesting(graph.owner.graph) if graph.owner else 0
