"""What becomes of float16 on a CPU, where the fused ops have float32 kernels only.

After its fusions onnxruntime runs each op that lacks a float16 kernel in float32, between casts.
At level "all" it then stores as float32 each float16 constant that one such op alone reads. If it
found any, anywhere in the model, it runs its fusions again, and now they meet float32.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from functools import cache, cached_property

from explorer.backends.onnxruntime.folding import LARGEST_SHARED
from explorer.backends.onnxruntime.kernels import has_kernel, is_expanded_early
from explorer.backends.onnxruntime.merging import Twins
from explorer.backends.onnxruntime.simplified import Simplified
from explorer.formats.base import Model
from explorer.graph import Node, Value
from explorer.progress import tracked
from explorer.recognise.activations import QUICK_GELU_ALPHA

# Their expansions hold constants of their own.
_EXPAND_TO_CONSTANTS = ("QuickGelu", "FastGelu", "BiasGelu")
_YIELD_CONSTANTS = ("Constant", "ConstantOfShape", "Cast", "CastLike", "Identity", "Transpose")


class Widening:
    def __init__(self, model: Model, view: Simplified) -> None:
        self._model = model
        self._view = view
        self._unread = self._nodes()
        self._readers: dict[Hashable, list[Node]] = {}
        self._other_readers = cache(self._first_outside)

    def _nodes(self) -> Iterator[Node]:
        """Subgraphs are passed over."""
        for graph in tracked(self._model.graphs, "Following the decided model"):
            yield from self._view.patch.nodes(graph)

    def _widened_constants(self, node: Node) -> Iterator[Value]:
        """The float16 constants that it reads as float32."""
        if not node.inputs or node.callee or has_kernel(node, "float16"):
            return
        for given in node.inputs:
            may_be_constant = given.producer is None or given.producer.op in _YIELD_CONSTANTS
            if may_be_constant and self._view.dtype(given) == "float16":
                value = self._view.source(given) if self._view.constants.is_static(given) else None
                if value and value.dtype == "float16" and self._view.constants.is_folded(value):
                    yield from () if self._view.forwarded(node) else (value,)

    def _key(self, value: Value) -> Hashable:
        return self._view.constants.sharing_key(value) or value

    def _read_on(self) -> bool:
        """Index one more node. A question is usually answered long before the model's end."""
        node = next(self._unread, None)
        if node:
            for key in set(map(self._key, self._widened_constants(node))):
                self._readers.setdefault(key, []).append(node)
        return node is not None

    def other_reader(self, value: Value, reader: Node) -> Node | None:
        """One that keeps this constant in float16, by reading it or a constant equal to it."""
        if value.dtype != "float16":
            return None
        return self._other_readers(self._key(value), self._view.merging.twins_of(reader))

    def _first_outside(self, key: Hashable, twins: Twins) -> Node | None:
        readers, place = self._readers.setdefault(key, []), 0
        while place < len(readers) or self._read_on():
            if place < len(readers):
                if readers[place] not in twins.nodes:
                    return readers[place]
                place += 1
        return None

    @cached_property
    def _alphas(self) -> Counter[object]:
        return Counter(map(self._alpha, self._nodes()))

    def _alpha(self, node: Node) -> object:
        """Of a float16 op that is expanded in time for its alpha to be dropped or merged."""
        if node.op not in ("QuickGelu", "Swish") or not is_expanded_early(node):
            return None
        default = 1.0 if node.op == "Swish" else QUICK_GELU_ALPHA
        is_half = self._view.dtype(node.inputs[0]) == "float16"
        return node.attributes.get("alpha", default) if is_half else None

    def shares_alpha(self, node: Node) -> bool:
        alpha = self._alpha(node)
        return alpha not in (None, 1) and self._alphas[alpha] > 1

    def _has_own_constant(self, node: Node) -> bool:
        """Whether its expansion brings a float16 constant that nothing else reads."""
        if (alpha := self._alpha(node)) is None:
            expands = node.op in _EXPAND_TO_CONSTANTS
            return expands and self._view.dtype(node.inputs[0]) == "float16"
        is_dropped = alpha == 1 and self._view.producer(node.inputs[0])
        return not is_dropped and not self.shares_alpha(node)

    @cached_property
    def has_second_round(self) -> bool:
        # A weight answers at once. A small constant may have equals anywhere.
        if any(self._reads_weight(node) or self._has_own_constant(node) for node in self._nodes()):
            return True
        uses = ((value, node) for node in self._nodes() for value in self._widened_constants(node))
        return any(self.other_reader(*use) is None for use in uses)

    def _reads_weight(self, node: Node) -> bool:
        """Whether it alone reads a large float16 constant, as float32."""
        lone = {
            value
            for value in node.inputs
            if (weight := value.constant)
            and weight.size > LARGEST_SHARED
            and len(self._view.wiring.consumers(value)) == 1
        }
        return bool(lone) and not lone.isdisjoint(self._widened_constants(node))
