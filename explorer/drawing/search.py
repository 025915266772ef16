"""Finding nodes by name, op type, shape or constant value."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from math import isclose

from explorer.drawing.labels import attributes_of, elements
from explorer.graph import Node, Value

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?")
_SHAPE = re.compile(r"\[(.*)\]|((?:[\d?*]+\s*[x×,]\s*)+[\d?*]+)|(.+×.+)")
_LARGEST_SEARCHED = 64
_ROUNDING = {"float16": 2**-11, "bfloat16": 2**-8}


def matcher(query: str) -> Callable[[Node], bool]:
    """A number is a constant or a whole name, "[1,?,64]" or "1x?x64" a shape, and the rest words.

    Every word must occur in the node's op, name or module, or in the name of a tensor that only it
    reads or that it yields. Letter case does not matter.
    """
    query = query.strip().casefold()
    if _NUMBER.fullmatch(query):
        return lambda node: _holds_number(node, query) or query in _names(node)
    if found := _SHAPE.fullmatch(query):
        bracketed, digits, named = found.groups()
        dims = re.split("[x×,]" if digits else "[×,]", digits or named or bracketed)
        wanted = [dim.strip() for dim in dims if dim.strip()]
        return lambda node: any(_has_shape(value, wanted) for value in _own_values(node))
    words = query.split()

    def has_words(node: Node) -> bool:
        text = "\n".join([*_names(node), ".".join(node.graph.module_of(node)).casefold()])
        return bool(words) and all(word in text for word in words)

    return has_words


def _own_values(node: Node) -> Iterator[Value]:
    """Its results, and the weights and graph inputs that no node yields."""
    yield from node.outputs
    yield from (value for value in node.inputs if value.producer is None)


def _names(node: Node) -> list[str]:
    names = (node.op, node.id, *(value.name for value in _own_values(node)))
    return [name.casefold() for name in names]


def _has_shape(value: Value, wanted: list[str]) -> bool:
    shape = value.type.shape
    if shape is None or len(shape) != len(wanted):
        return False
    return all(
        word in ("*", str(dim).casefold()) or (word == "?" and not isinstance(dim, int))
        for dim, word in zip(shape, wanted, strict=True)
    )


def _holds_number(node: Node, query: str) -> bool:
    """To the digits typed, or to the rounding of the constant's dtype. Whole numbers are exact."""
    if not node.inputs:
        return False  # A constant is found in its readers, where it is drawn.
    wanted = float(query)
    exponent = int(Decimal(query).as_tuple().exponent)
    slack = 0.5 * 10.0**exponent if exponent < -1 and "e" not in query else 0.0

    def is_wanted(number: object, dtype: str = "") -> bool:
        rounding = _ROUNDING.get(dtype, 2**-23) if isinstance(number, float) else 0.0
        return isinstance(number, int | float) and isclose(
            number, wanted, rel_tol=rounding, abs_tol=slack
        )

    for value in node.inputs:
        if constant := value.constant:
            numbers = elements(constant, _LARGEST_SEARCHED) or ()
            if any(is_wanted(number, constant.dtype) for number in numbers):
                return True
    return any(isinstance(each, float) and is_wanted(each) for each in attributes_of(node).values())
