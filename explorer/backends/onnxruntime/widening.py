"""What becomes of float16 on a CPU, where the fused ops have float32 kernels only.

After its fusions onnxruntime runs each op that lacks a float16 kernel in float32, between casts.
At level "all" it then stores as float32 each float16 constant that one such op alone reads. If it
found any, anywhere in the model, it runs its fusions again, and now they meet float32.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from functools import cached_property

from explorer.backends.onnxruntime.folding import LARGEST_SHARED
from explorer.backends.onnxruntime.kernels import has_kernel, is_expanded_early
from explorer.backends.onnxruntime.simplified import Simplified
from explorer.formats.base import Model
from explorer.graph import Node, Value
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

    def _nodes(self) -> Iterator[Node]:
        """Subgraphs are passed over."""
        for graph in self._model.graphs:
            yield from self._view.patch.nodes(graph)

    def _widened_constants(self, node: Node) -> Iterator[Value]:
        """The float16 constants that it reads as float32."""
        if not node.inputs or node.callee or has_kernel(node, "float16"):
            return
        for given in node.inputs:
            if given.producer is None or given.producer.op in _YIELD_CONSTANTS:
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
        readers, place = self._readers.setdefault(self._key(value), []), 0
        while place < len(readers) or self._read_on():
            if place < len(readers):
                if not self._view.same(readers[place].outputs[0], reader.outputs[0]):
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
        small = []
        for node in self._nodes():
            if self._has_own_constant(node):
                return True
            for value in self._widened_constants(node):
                # A weight answers at once. A small constant may have equals anywhere.
                is_weight = value.constant and value.constant.size > LARGEST_SHARED
                if is_weight and len(self._view.patch.consumers(value)) == 1:
                    return True
                small.append((value, node))
        return any(self.other_reader(*use) is None for use in small)
