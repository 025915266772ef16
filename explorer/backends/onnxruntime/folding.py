"""Which tensors onnxruntime turns into constants before it looks for patterns."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from itertools import islice
from math import prod

from explorer.backends.onnxruntime.kernels import has_kernel, is_cast
from explorer.errors import ExplorerError
from explorer.graph import Dim, Formula, Node, Value
from explorer.patch import Patch
from explorer.progress import tracked
from explorer.recognise.constants import Number, Numbers

# Equal constants up to this size become one.
LARGEST_SHARED = 8
_DEEPEST = 8
_MOST_HINDRANCES = 16
# CastLike has no kernel until it is expanded, later. DequantizeLinear is kept for its own passes.
_NEVER_FOLDED = ("CastLike", "DequantizeLinear")


def is_static_shape(value: Value) -> bool:
    shape = value.type.shape
    return shape is not None and all(isinstance(dim, int) for dim in shape)


class _Formulas(dict[Value, Formula]):
    def __missing__(self, value: Value) -> Formula:
        formula = value.graph.formula_of(value.producer) if value.producer else None
        if formula is None:
            raise KeyError(value)
        return formula


class Folding:
    """`source` looks through the ops that are dropped, and through calls."""

    def __init__(self, patch: Patch, source: Callable[[Value], Value]) -> None:
        self._patch = patch
        self._source = source
        self._numbers = Numbers(_Formulas())
        self._static: dict[Value, bool] = {}
        self._hindrances: dict[Value, tuple[Value | Node, ...]] = {}
        self._keys: dict[Value, Hashable | None] = {}

    def is_static(self, value: Value, depth: int = 0) -> bool:
        """Whether it could be computed ahead of time, by onnxruntime or not."""
        if value not in self._static:
            node = self._patch.producer(value)
            # A Constant in a function may take another value from each call.
            if value.constant or (node and node.op == "Constant"):
                self._static[value] = True
            elif node is None:
                given = self._source(value)
                self._static[value] = given is not value and self.is_static(given, depth)
            elif depth > _DEEPEST or not node.inputs or node.bodies or "Random" in node.op:
                self._static[value] = False
            elif node.op == "Shape":
                self._static[value] = is_static_shape(node.inputs[0])
            else:
                self._static[value] = all(self.is_static(v, depth + 1) for v in _data_of(node))
        return self._static[value]

    def ancestry(self, value: Value) -> list[Value]:
        """A static tensor and all that it is computed from."""
        found = [self._source(value)]
        seen = set(found)
        for each in found:
            node = self._patch.producer(each)
            if node and not each.constant and node.op != "Shape":
                for given in map(self._source, tracked(_data_of(node), "Folding constants")):
                    if given not in seen:
                        seen.add(given)
                        found.append(given)
        return found

    def hindrances(self, value: Value) -> tuple[Value | Node, ...]:
        """Enough to name of what keeps a static tensor unfolded: overridable inputs, and nodes."""
        if value not in self._hindrances:
            self._hindrances[value] = tuple(islice(self._all_hindrances(value), _MOST_HINDRANCES))
        return self._hindrances[value]

    def _all_hindrances(self, value: Value) -> Iterator[Value | Node]:
        for each in self.ancestry(value):
            node = self._patch.producer(each)
            if each.constant:
                if each.constant.overridable:
                    yield each
            elif node and node.inputs and not is_cast(node) and _is_never_folded(node):
                yield node

    def is_folded(self, value: Value) -> bool:
        return self.is_static(value) and not self.hindrances(value)

    def shape(self, value: Value) -> tuple[Dim, ...] | None:
        """Of a static tensor, with no shape inference in the usual cases."""
        value = self._source(value)
        node = self._patch.producer(value)
        if value.constant:
            return value.constant.shape
        if node and node.op in ("Cast", "CastLike"):
            return self.shape(node.inputs[0])
        return value.type.shape

    def number(self, value: Value) -> Number | None:
        """For a static tensor whose elements are equal."""
        with suppress(KeyError):
            return self._numbers.of(self._source(value))
        return None

    def scalar(self, value: Value) -> Number | None:
        """For a folded tensor of one element."""
        return self.number(value) if self._is_folded_within(value, 1) else None

    def _is_folded_within(self, value: Value, size: int) -> bool:
        shape = self.shape(value) if self.is_folded(value) else None
        return (
            shape is not None and prod(d if isinstance(d, int) else size + 1 for d in shape) <= size
        )

    def sharing_key(self, value: Value) -> Hashable | None:
        """Equal for small constants that become one."""
        if value not in self._keys:
            self._keys[value] = None
            if self._is_folded_within(value, LARGEST_SHARED):
                content = self._content(value)
                if content is not None:
                    self._keys[value] = value.graph, value.dtype, self.shape(value), content
        return self._keys[value]

    def _content(self, value: Value) -> Hashable | None:
        if number := self.number(value):
            return number.value
        with suppress(ExplorerError):
            return value.constant.read().tobytes() if value.constant else None
        return None


def _data_of(node: Node) -> tuple[Value, ...]:
    return node.inputs[:1] if node.op == "CastLike" else node.inputs


def _is_never_folded(node: Node) -> bool:
    dtype = node.outputs[0].dtype
    lacks_kernel = dtype in ("float16", "bfloat16") and not has_kernel(node, str(dtype))
    return node.op in _NEVER_FOLDED or lacks_kernel
