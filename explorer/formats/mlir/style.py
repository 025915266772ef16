"""Which of TOSA's syntaxes a file is in, so that new ops are written as its own are."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from explorer.formats.mlir.attributes import attributes, own_text
from explorer.formats.mlir.syntax import Document, Op


@dataclass(frozen=True, slots=True)
class Style:
    """The defaults are TOSA 1.0 as MLIR prints it.

    `shift` is None where tosa.mul takes it as an operand, and else the attribute's value, which
    is empty where files leave it out. `keywords` is the newest syntax, as in `axis(2)`.
    """

    generic: bool = False
    generic_tosa: bool = False
    properties: bool = True
    shift: str | None = None
    constant_key: str = "values"
    keywords: bool = False


def style_of(document: Document, function: Op, ops: Iterable[Op]) -> Style:
    """Judged feature by feature, since releases between the syntaxes mix them."""
    first: dict[str, Op] = {}
    for op in ops:
        if op.name.startswith("tosa."):
            first.setdefault(op.name, op)
    const, mul = first.pop("tosa.const", None), first.get("tosa.mul")
    const_text = own_text(document, const).lstrip() if const else ""
    old_constants = const is not None and "value" in attributes(document, const)
    shift = "0 : i8" if old_constants else None
    if mul:
        old = len(mul.operands) == 2
        unit = attributes(document, mul).get("shift", "").partition(":")[2].strip()
        shift = (unit and f"0 : {unit}") if old else None
    return Style(
        generic=function.quoted,
        generic_tosa=function.quoted or bool(first and all(op.quoted for op in first.values())),
        properties="<{" in const_text or not (const and const.quoted),
        shift=shift,
        constant_key="value" if old_constants or (shift is not None and not const) else "values",
        keywords=const_text.startswith("values"),
    )
