"""New ops as text, one at a time, in a file's own syntax."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from explorer.dtypes import round_to
from explorer.formats.elementwise import Shape
from explorer.formats.mlir.style import Style
from explorer.formats.mlir.typenames import ELEMENTS, spell, tensor_type


@dataclass(frozen=True, slots=True)
class Typed:
    """A value's name, and its type as spelled."""

    name: str
    spelling: str

    @property
    def dtype(self) -> str:
        return tensor_type(self.spelling).dtype or ""

    @property
    def shape(self) -> Shape | None:
        return tensor_type(self.spelling).shape


@dataclass(frozen=True, slots=True)
class Written:
    """One new node. `statements` end with its op; before it stand any helpers that it alone reads.

    A statement may span lines. `number` is the value of a splat constant.
    """

    op: str
    result: Typed
    inputs: Sequence[Typed]
    statements: Sequence[str]
    attributes: Mapping[str, object] = field(default_factory=dict)
    number: float | None = None


def literal(number: float, dtype: str) -> str:
    """As MLIR prints it: six digits if they read back as the same value, or else all."""
    held = float(round_to(number, dtype))
    if not math.isfinite(held):
        return "0x" + np.array(held).astype(dtype).tobytes()[::-1].hex().upper()
    short = f"{held:.5e}".replace("e", "0e")
    if round_to(float(short), dtype) == held:
        return short
    full = f"{held:.{17 if dtype == 'float64' else 9}G}"
    return full if "." in full else f"{held:.16e}"


def _names(values: Sequence[Typed]) -> str:
    return ", ".join(value.name for value in values)


def _types(values: Sequence[Typed]) -> str:
    return ", ".join(value.spelling for value in values)


class Writer:
    """Names are `%role_tag`. With the replaced op's result as the tag, no two edits share one."""

    def __init__(self, style: Style, tag: str, taken: Container[str] = ()) -> None:
        self.style = style
        self._tag = tag.removeprefix("%")
        self._taken = taken
        self._given: set[str] = set()

    def fresh(self, role: str, spelling: str) -> Typed:
        role, count = role.rpartition(".")[2].replace("_", ""), 1
        name = f"%{role}_{self._tag}"
        while name in self._taken or name in self._given:
            count += 1
            name = f"%{role}{count}_{self._tag}"
        self._given.add(name)
        return Typed(name, spelling)

    def _generic(self, op: str, result: Typed, inputs: Sequence[Typed], between: str = "") -> str:
        signature = f"({_types(inputs)}) -> {result.spelling}"
        return f'{result.name} = "{op}"({_names(inputs)}){between} : {signature}'

    def _properties(self, entries: str) -> str:
        return f" <{{{entries}}}>" if self.style.properties else f" {{{entries}}}"

    def tosa(self, op: str, result: Typed, inputs: Sequence[Typed]) -> Written:
        shift = f"shift = {self.style.shift}" if op == "tosa.mul" and self.style.shift else ""
        if self.style.generic_tosa:
            text = self._generic(op, result, inputs, shift and self._properties(shift))
        else:
            attribute = shift and f" {{{shift}}}"
            signature = f"({_types(inputs)}) -> {result.spelling}"
            text = f"{result.name} = {op} {_names(inputs)}{attribute} : {signature}"
        return Written(op, result, inputs, [text])

    def splat(self, role: str, number: float, dtype: str, shape: Shape) -> Written:
        result = self.fresh(role, spell(dtype, shape))
        element = str(int(number)) if dtype == "int8" else literal(number, dtype)
        value = f"dense<{element}> : {result.spelling}"
        if self.style.keywords:
            text = f"{result.name} = tosa.const values({value}) : () -> {result.spelling}"
        else:
            entry = self._properties(f"{self.style.constant_key} = {value}")
            text = self._generic("tosa.const", result, (), entry)
        return Written("tosa.const", result, (), [text], number=number)

    def scalar_constant(self, result: Typed, value: str) -> str:
        value = f"{value} : {result.spelling}"
        if self.style.generic:
            return self._generic("arith.constant", result, (), self._properties(f"value = {value}"))
        return f"{result.name} = arith.constant {value}"

    def scalar(self, op: str, result: Typed, inputs: Sequence[Typed], predicate: str = "") -> str:
        if self.style.generic:
            code = ("oeq", "ogt", "oge").index(predicate) + 1 if predicate else 0
            entry = self._properties(f"predicate = {code} : i64") if predicate else ""
            return self._generic(op, result, inputs, entry)
        kind = inputs[-1].spelling
        kind += f" to {result.spelling}" if op in ("arith.extf", "arith.truncf") else ""
        return f"{result.name} = {op} {predicate and predicate + ', '}{_names(inputs)} : {kind}"

    def dimension(self, tensor: Typed, axis: int) -> tuple[Typed, list[str]]:
        index, size = self.fresh("axis", "index"), self.fresh("dim", "index")
        if self.style.generic:
            text = self._generic("tensor.dim", size, (tensor, index))
        else:
            text = f"{size.name} = tensor.dim {tensor.name}, {index.name} : {tensor.spelling}"
        return size, [self.scalar_constant(index, str(axis)), text]

    def empty(self, result: Typed, sizes: Sequence[Typed]) -> str:
        if self.style.generic:
            return self._generic("tensor.empty", result, sizes)
        return f"{result.name} = tensor.empty({_names(sizes)}) : {result.spelling}"

    def element_of(self, role: str, tensor: Typed) -> Typed:
        return self.fresh(role, ELEMENTS[tensor.dtype])

    def linalg_generic(
        self,
        result: Typed,
        operands: Sequence[tuple[Typed, Typed, Sequence[str]]],
        body: Sequence[str],
        yielded: Typed,
    ) -> str:
        """Each operand is a tensor, its element in the body and its indices; the output is last."""
        tensors, elements, indices = zip(*operands, strict=True)
        loops = ", ".join(indices[-1])
        maps = ", ".join(f"affine_map<({loops}) -> ({', '.join(each)})>" for each in indices)
        parallel = "#linalg.iterator_type<parallel>" if self.style.generic else '"parallel"'
        iterators = ", ".join([parallel] * len(indices[-1]))
        entries = f"indexing_maps = [{maps}], iterator_types = [{iterators}]"
        label = f"^bb0({', '.join(f'{each.name}: {each.spelling}' for each in elements)}):"
        if self.style.generic:
            entries += f", operandSegmentSizes = array<i32: {len(tensors) - 1}, 1>"
            body = [*body, f'"linalg.yield"({yielded.name}) : ({yielded.spelling}) -> ()']
        else:
            body = [*body, f"linalg.yield {yielded.name} : {yielded.spelling}"]
        region = "\n".join(["{", label, *(f"  {line}" for line in body), "}"])
        if self.style.generic:
            between = f"{self._properties(entries)} ({region})"
            return self._generic("linalg.generic", result, tensors, between)
        ins, outs = (f"{_names(each)} : {_types(each)}" for each in (tensors[:-1], tensors[-1:]))
        head = f"{result.name} = linalg.generic {{{entries}}} ins({ins}) outs({outs})"
        return f"{head} {region} -> {result.spelling}"
