"""What becomes of float16 on a CPU, where the fused ops have float32 kernels only.

After its fusions onnxruntime runs each op that lacks a float16 kernel in float32, between casts.
At level "all" it then stores as float32 each float16 constant that one such op alone reads. If it
found any, anywhere in the model, it runs its fusions again, and now they meet float32.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import cached_property

from explorer.backends.onnxruntime.folding import LARGEST_SHARED
from explorer.backends.onnxruntime.kernels import has_kernel
from explorer.backends.onnxruntime.simplified import Simplified
from explorer.formats.base import Model
from explorer.graph import Node, Value

# Their expansions hold constants of their own.
_EXPAND_TO_CONSTANTS = ("QuickGelu", "FastGelu", "BiasGelu")


class Widening:
    def __init__(self, model: Model, view: Simplified) -> None:
        self._model = model
        self._view = view

    def _nodes(self) -> Iterator[Node]:
        """Subgraphs are passed over."""
        for graph in self._model.graphs:
            yield from self._view.patch.nodes(graph)

    def _widened_constants(self, node: Node) -> Iterator[Value]:
        """The float16 constants that it reads as float32."""
        if node.callee or has_kernel(node, "float16") or self._view.forwarded(node):
            return
        for value in map(self._view.source, node.inputs):
            if self._view.constants.is_folded(value) and value.dtype == "float16":
                yield value

    def _key(self, value: Value) -> Hashable:
        return self._view.constants.sharing_key(value) or value

    @cached_property
    def _readers(self) -> dict[Hashable, list[Node]]:
        readers: dict[Hashable, list[Node]] = {}
        for node in self._nodes():
            for key in set(map(self._key, self._widened_constants(node))):
                readers.setdefault(key, []).append(node)
        return readers

    def other_readers(self, value: Value, reader: Node) -> list[Node]:
        """Those that keep this constant, or one equal to it, in float16."""
        if value.dtype != "float16":
            return []
        others = self._readers.get(self._key(value), [])
        return [node for node in others if not self._view.same(node.outputs[0], reader.outputs[0])]

    @cached_property
    def has_second_round(self) -> bool:
        for node in self._nodes():
            if node.op in _EXPAND_TO_CONSTANTS and self._view.dtype(node.inputs[0]) == "float16":
                return True
            for value in self._widened_constants(node):
                # A weight answers at once. A small constant may have equals anywhere.
                is_weight = value.constant and value.constant.size > LARGEST_SHARED
                if is_weight and len(self._view.patch.consumers(value)) == 1:
                    return True
        return any(not self.other_readers(value, node) for node, value in self._small_constants())

    def _small_constants(self) -> Iterator[tuple[Node, Value]]:
        for node, *_ in self._readers.values():
            yield from ((node, value) for value in self._widened_constants(node))
