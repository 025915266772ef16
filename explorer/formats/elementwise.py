"""Formulas and shapes, for the formats that write a site out op by op."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import zip_longest

from explorer.errors import CannotRunError
from explorer.graph import Dim, Formula, Operand, Value
from explorer.patch import Edit
from explorer.recognise.curve import NUMBER, Curve
from explorer.recognise.sites import Site

Shape = tuple[Dim, ...]


def call(op: str, *args: Operand) -> Formula:
    return Formula(op, args)


def broadcast(shapes: Iterable[Shape | None]) -> Shape | None:
    """None if any rank is unknown."""
    backwards = []
    for shape in shapes:
        if shape is None:
            return None
        backwards.append(shape[::-1])
    return tuple(
        next((size for size in sizes if size not in (1, None)), None if None in sizes else 1)
        for sizes in zip_longest(*backwards, fillvalue=1)
    )[::-1]


def keeps_shape(x: Value, reshaped: Value) -> bool:
    """Whether a reshape is sure to change nothing. One unknown size follows from the others."""
    shape = x.type.shape
    return shape is not None and x.type == reshaped.type and shape.count(None) <= 1


def formula_of_curve(curve: Curve, x: Operand, casts: bool = True) -> Formula:
    """The reverse of `Curve.of`. Without `casts`, it all stays in the dtype of x."""
    parts: list[Operand] = [x]
    for op, args, number, dtype in curve.steps[1:]:
        operands = tuple(parts[place] for place in args)
        if op == "cast" and not casts:
            parts.append(call("identity", *operands))
        else:
            parts.append(number if op == NUMBER else Formula(op, operands, dtype))
    assert isinstance(parts[-1], Formula)
    return parts[-1]


def before_and_after(site: Site, edit: Edit) -> tuple[Curve, Curve]:
    """What a site's two kernels compute."""
    if site.match is None or edit.formula is None:
        raise CannotRunError(f"{site.id} is not an activation.")
    return site.match.curve, Curve.of(site.match.scaled(edit.formula))
