"""Sizes for dynamic dimensions, consistent between inputs, and chosen by their names and places."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from explorer.formats.base import InputSpec
from explorer.graph import Dim

Shape = tuple[int, ...]

_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}
_EXPRESSION = re.compile(r"[\w\s+\-*/()]{1,200}")
_ONE_STEP = re.compile(r"past\w*\s*\+\s*1\s*$")
_LONGEST_VOLUME_SIDE = 32


@dataclass(frozen=True)
class Sizes:
    """`signal` is the length of audio and other float sequences, and `side` that of images."""

    batch: int = 1
    tokens: int = 16
    past: int = 4
    signal: int = 16
    side: int = 224


# A dimension can be declared dynamic and still work at one size only. These are tried in turn.
USUAL_SIZES = (
    Sizes(),
    Sizes(tokens=1, past=4, signal=3000, side=256),
    Sizes(tokens=4, past=0, signal=16000, side=384),
    Sizes(tokens=77, past=0, signal=64, side=64),
    Sizes(tokens=128, past=0, signal=128, side=32),
    *(Sizes(side=side) for side in (28, 128, 336, 448, 512, 518, 640)),
)


class Dimensions:
    """`shapes` has a shape for each input, and `past` is the number of cached tokens."""

    def __init__(self, specs: Sequence[InputSpec], sizes: Sizes) -> None:
        labels = [dim for spec in specs for dim in spec.type.shape or () if isinstance(dim, str)]
        self._sizes = replace(sizes, tokens=1) if any(map(_ONE_STEP.search, labels)) else sizes
        self._bound: dict[str, int] = {}
        self.shapes: dict[str, Shape] = {}
        self.past = 0
        self._tokens: int | None = None
        for spec in specs:
            if shape := spec.usual_shape:
                self.shapes[spec.name] = shape
                pairs = zip(spec.type.shape or (), shape, strict=False)
                self._bound |= {dim: size for dim, size in pairs if isinstance(dim, str)}
        # A mask spans the past and the new tokens, so those come first.
        for spec in sorted(specs, key=lambda spec: spec.role == "mask"):
            if spec.name not in self.shapes:
                self.shapes[spec.name] = tuple(self._resolve(spec))
            self._note(spec, self.shapes[spec.name])

    @property
    def tokens(self) -> int:
        """The length of the model's main sequence."""
        return self._tokens or self._sizes.tokens

    def _note(self, spec: InputSpec, shape: Shape) -> None:
        if _is_past(spec) and len(shape) >= 3:
            self.past = self.past or shape[-2]
        elif len(shape) >= 2 and self._tokens is None and spec.role != "mask":
            self._tokens = shape[1] if "embed" in spec.name else shape[-1]

    def _resolve(self, spec: InputSpec) -> Iterator[int]:
        # With no rank declared, a matrix suits the most ops.
        dims: tuple[Dim, ...] = (None, None) if spec.type.shape is None else spec.type.shape
        for axis, dim in enumerate(dims):
            usual = self._by_place(spec, axis, len(dims))
            if isinstance(dim, int) and dim >= 0:
                yield dim
            elif isinstance(dim, str) and dim.strip("?-1"):
                yield self._by_label(dim, usual)
            else:
                yield usual

    def _by_place(self, spec: InputSpec, axis: int, rank: int) -> int:
        sizes, is_float = self._sizes, "float" in (spec.type.dtype or "")
        if axis == 0 and (rank > 1 or spec.role == "length"):
            return sizes.batch
        if _is_past(spec) and axis == rank - 2:
            return sizes.past
        if spec.role == "mask" and "pixel" not in spec.name:
            return self.tokens + (self.past if axis == rank - 1 else 0)
        if rank >= 4:
            side = sizes.side if rank == 4 else min(sizes.side, _LONGEST_VOLUME_SIDE)
            return 3 if axis == 1 and spec.type.shape and spec.type.shape[-1] != 3 else side
        if "pixel" in spec.name:
            return sizes.side
        return sizes.signal if is_float and axis == rank - 1 else sizes.tokens

    def _by_label(self, label: str, usual: int) -> int:
        if label not in self._bound:
            size = self._evaluate(label)
            self._bound[label] = self._by_words(label.lower(), usual) if size is None else size
        return self._bound[label]

    def _by_words(self, words: str, usual: int) -> int:
        if "batch" in words:
            return self._sizes.batch
        if "past" in words:
            return self._sizes.past
        if "height" in words or "width" in words:
            return self._sizes.side
        return 3 if "channel" in words else usual

    def _evaluate(self, label: str) -> int | None:
        """For a label such as "past_sequence_length + 1". None for a plain name."""

        def size_of(node: ast.expr) -> int:
            if isinstance(node, ast.Name):
                return self._by_label(node.id, self._sizes.tokens)
            if isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
                return _ARITHMETIC[type(node.op)](size_of(node.left), size_of(node.right))
            if isinstance(node, ast.Constant) and type(node.value) is int:
                return node.value
            raise ValueError(label)

        if not _EXPRESSION.fullmatch(label):
            return None
        try:
            tree = ast.parse(label.strip(), mode="eval").body
            return None if isinstance(tree, ast.Name) else max(size_of(tree), 0)
        except (SyntaxError, ValueError, ZeroDivisionError):
            return None


def _is_past(spec: InputSpec) -> bool:
    """The cache of the tokens so far, not that of an encoder's states."""
    return "past" in spec.name and "encoder" not in spec.name
