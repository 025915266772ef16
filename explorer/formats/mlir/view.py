"""A function or region of MLIR as a `Graph`."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Literal

from explorer.formats.mlir.attributes import (
    CONSTANT_OPS,
    attributes,
    constant,
    is_read_whole,
    own_text,
    shown,
)
from explorer.formats.mlir.formulas import formula_of
from explorer.formats.mlir.syntax import NAME, Document, Op
from explorer.formats.mlir.typenames import expanded, leading_type, tensor_type
from explorer.graph import Constant, Formula, Graph, Node, TensorType, Value

_ARGUMENT = re.compile(rf"({NAME})\s*:")
_NAMES = re.compile(NAME)
_NAMED_LOCATION = re.compile(r'"([^"\\]*/[^"\\]*)"(?!\s*:\s*\d)')
_PURE = ("tosa.", "arith.", "math.")
_IMPURE = ("tosa.custom", "tosa.variable")
_MOST_DEAD = 64
# TOSA's names for operands, where place alone does not tell. Older syntaxes have the first few.
_CONVOLUTIONS = ("conv2d", "conv3d", "depthwise_conv2d", "transpose_conv2d", "fully_connected")
_OPERAND_NAMES = {
    **dict.fromkeys(_CONVOLUTIONS, "input weight bias input_zp weight_zp"),
    "mul": "input1 input2 shift",
    "matmul": "a b a_zp b_zp",
    "negate": "input1 input1_zp output_zp",
    "avg_pool2d": "input input_zp output_zp",
    "reshape": "input1 shape",
    "transpose": "input1 perms",
    "slice": "input1 start size",
    "tile": "input1 multiples",
    "pad": "input1 padding pad_const",
    "gather": "values indices",
    "resize": "input scale offset border",
    "rescale": "input multiplier shift input_zp output_zp",
}


def is_terminator(op: Op) -> bool:
    return not op.results and op.name.rpartition(".")[2] in ("return", "yield")


class MlirGraph(Graph):
    """`holder` is the op whose region this is, and `symbol` is a function's name.

    `spellings` holds types as the text gives them. `declarations` are where arguments are typed.
    """

    def __init__(
        self,
        id: str,
        kind: Literal["main", "function", "body"],
        document: Document,
        holder: Op,
        symbol: str,
        owner: Node | None = None,
    ) -> None:
        super().__init__(id, kind, owner)
        self.document = document
        self.holder = holder
        self.symbol = symbol
        self.spellings: dict[Value, str] = {}
        self.declarations: list[Op] = []
        self.terminators: list[Op] = []
        self._constants: dict[Value, Constant | None] = {}

    @cached_property
    def _argument_spellings(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for op in self.declarations:
            end = op.regions[-1].start if op.regions else op.end
            text = expanded(self.document, self.document.text(op.head, end))
            if op.name[0] == "^" or self.kind != "body":
                found |= {at[1]: leading_type(text, at.end()) for at in _ARGUMENT.finditer(text)}
        return found

    def spelling_of(self, value: Value) -> str:
        """Empty where the text does not tell."""
        return self.spellings.get(value) or self._argument_spellings.get(value.name, "")

    def type_of(self, value: Value) -> TensorType:
        return tensor_type(self.spelling_of(value))

    def constant_of(self, value: Value) -> Constant | None:
        node = value.producer
        if node is None or node.op not in CONSTANT_OPS:
            return None
        if value not in self._constants:
            kind = self.type_of(value)
            if rank := re.fullmatch(r"!tosa\.shape<(\d{1,3})>", self.spelling_of(value)):
                kind = TensorType("int64", (int(rank[1]),))
            self._constants[value] = constant(self.document, node.native, kind)
        return self._constants[value]

    def formula_of(self, node: Node) -> Formula | None:
        if len(node.outputs) == 1 and self.spelling_of(node.outputs[0]).startswith("tensor"):
            return formula_of(self.document, node)
        return None

    def attributes_of(self, node: Node) -> Mapping[str, object]:
        op = node.native
        if not isinstance(op, Op):
            return dict(op.attributes)
        found = attributes(self.document, op)
        if op.regions and not node.bodies:
            found["body"] = ", ".join(each.name for each in op.regions[0].ops if each.results)
        return {name: shown(value) for name, value in found.items()}

    def fingerprint_of(self, node: Node) -> Hashable | None:
        op: Op = node.native
        pure = op.name.startswith(_PURE) and not op.name.startswith(_IMPURE)
        if not pure or op.regions or not is_read_whole(op):
            return None
        return op.name, *_NAMES.sub("%", own_text(self.document, op)).split()

    def input_names_of(self, node: Node) -> tuple[str, ...]:
        dialect, _, op = node.op.partition(".")
        names = _OPERAND_NAMES.get(op, "").split() if dialect == "tosa" else []
        return tuple(names[: len(node.inputs)]) if len(names) >= len(node.inputs) else ()

    def module_of(self, node: Node) -> tuple[str, ...]:
        """From a location that is a name such as "encoder/layer.0/Mul"; file positions say none."""
        op = node.native
        if not isinstance(op, Op) or not op.location:
            return ()
        name = _NAMED_LOCATION.search(
            expanded(self.document, self.document.text(op.location, op.end))
        )
        return tuple(filter(None, name[1].partition(";")[0].split("/")[:-1])) if name else ()


def is_dead(node: Node) -> bool:
    """Whether it leads only to ops without effects, whose results nothing returns."""
    pending, seen = [node], {node}
    while pending:
        node = pending.pop()
        if len(seen) > _MOST_DEAD or node.graph.fingerprint_of(node) is None:
            return False
        for value in node.outputs:
            if value.is_output:
                return False
            pending += set(value.consumers) - seen
            seen.update(value.consumers)
    return True


def spelling_of(value: Value) -> str:
    assert isinstance(value.graph, MlirGraph)
    return value.graph.spelling_of(value)
