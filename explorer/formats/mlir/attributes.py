"""An op's attributes and constants, read from its text when they are asked for."""

from __future__ import annotations

import binascii
import re
from functools import partial
from math import prod

import numpy as np

from explorer.dtypes import FLOATS, Array
from explorer.formats.mlir.syntax import BLANK, Document, Op
from explorer.formats.mlir.typenames import expanded, group_end, split, uncommented
from explorer.graph import Constant, TensorType

CONSTANT_OPS = frozenset({"tosa.const", "tosa.const_shape", "arith.constant"})

_LONGEST_READ = 20_000
_LONGEST_SHOWN = 120
_ATTRIBUTES = re.compile(r'"[^"]*"|[%#!@][\w$.-]+|(\w*)([({<])|\w+')
_NUMBER = re.compile(r"\s*(-?0x[\dA-Fa-f]+|[-+]?\d+\.?\d*(?:[eE][-+]?\d+)?|true|false)\b")
_VALUE = re.compile(
    rf"(?:.{{0,400}}?\bvalues?{BLANK}[=(]|{BLANK}(?:\{{[^{{}}]*+\}})?){BLANK}"
    rf"(?:(dense|dense_resource)<{BLANK}|(#[\w$-]++)|(?=[-\d]|true|false))".encode(),
    re.DOTALL,
)
_RESOURCE_ALIGNMENT_BYTES = 4


def own_text(document: Document, op: Op) -> str:
    """What follows the op's name, without its regions, location or the bulk of a long constant."""
    inner = [edge for region in op.regions for edge in (region.start, region.end)]
    edges = [op.head, *inner, op.location if op.location > max(op.head, *inner, 0) else op.end]
    pieces = zip(edges[::2], edges[1::2], strict=True)
    text = " ".join(document.text(start, min(end, start + _LONGEST_READ)) for start, end in pieces)
    return expanded(document, text)


def is_read_whole(op: Op) -> bool:
    return op.end - op.head <= _LONGEST_READ


def attributes(document: Document, op: Op) -> dict[str, str]:
    """Both `{axis = 2 : i32}` and the newest TOSA's `axis(2)`, as text."""
    found: dict[str, str] = {}
    text, at = own_text(document, op), 0
    while mark := _ATTRIBUTES.search(text, at):
        at = mark.end()
        keyword, bracket = mark.groups()
        if not bracket or (bracket != "{" and not keyword):
            continue
        at = group_end(text, at - 1)
        inside = text[mark.end() : at - 1]
        if bracket == "{":
            entries = (entry.partition("=") for entry in split(inside))
            found |= {key.strip().strip('"'): value.strip() for key, _, value in entries}
        elif keyword != "tensor" and op.name.startswith("tosa."):
            found[keyword] = inside.strip()
    return found


def shown(value: str) -> str:
    value = " ".join(value.split())
    return value if len(value) <= _LONGEST_SHOWN else f"{value[:_LONGEST_SHOWN]}…"


def number(text: str | None, dtype: str) -> float | None:
    """The number that an attribute starts with."""
    literal = _NUMBER.match(text or "")
    try:
        return float(_elements([literal[1]], dtype)[0]) if literal else None
    except (ValueError, OverflowError):
        return None


def constant(document: Document, op: Op, kind: TensorType) -> Constant | None:
    """None where the text does not hold the data, as after `--mlir-elide-elementsattrs`."""
    if kind.dtype is None or kind.shape is None or None in kind.shape:
        return None
    shape = tuple(int(dim or 0) for dim in kind.shape)
    data, end = document.data, op.end
    value = _VALUE.match(data, op.head, end)
    if value and value[2]:
        start, end = document.aliases.get(value[2].decode(), (0, 0))
        value = _VALUE.match(data, start, end)
    if value is None or value[2]:
        return None
    start, skip = value.end(), None
    end = data.find(b">", start, end) if value[1] else min(end, start + 400)
    if value[1] == b"dense_resource":
        key = document.text(start, end).strip()
        if key not in document.resources:
            return None
        (start, end), skip = document.resources[key], _RESOURCE_ALIGNMENT_BYTES
    elif data[start : start + 1] == b'"':
        start, end, skip = start + 1, data.find(b'"', start + 1), 0
    return Constant(
        kind.dtype, shape, partial(_read, document, start, end, skip, kind.dtype, shape)
    )


def _read(
    document: Document, start: int, end: int, skip: int | None, dtype: str, shape: tuple[int, ...]
) -> Array:
    """`skip` is None for literals, and else the bytes of hexadecimal data that come first."""
    try:
        if skip is None:
            text = uncommented(document.text(start, end)).partition(":")[0]
            flat = _elements(re.findall(r"[^\s,\[\]}>]+", text), dtype)
        else:
            raw = binascii.a2b_hex(memoryview(document.data)[start + len("0x") + 2 * skip : end])
            flat = np.frombuffer(raw, np.uint8 if dtype == "bool" else dtype)
            if dtype == "bool":
                packed = flat.size < prod(shape) and flat.size == -(-prod(shape) // 8)
                flat = np.unpackbits(flat, count=prod(shape), bitorder="little") if packed else flat
                flat = flat != 0
        return np.broadcast_to(flat[0], shape) if flat.size == 1 else flat.reshape(shape)
    except (ValueError, OverflowError) as error:
        problem = f"this constant is not a {TensorType(dtype, shape)} ({shown(str(error))})"
        raise document.error(start, problem) from error


def _elements(literals: list[str], dtype: str) -> Array:
    if dtype not in FLOATS:
        truths = {"true": "1", "false": "0"}
        whole = [int(truths.get(each, each), 16 if "x" in each else 10) for each in literals]
        # A signless integer may be written above its signed range.
        return np.array([each % 2**64 for each in whole], np.uint64).astype(dtype)
    bits = np.dtype(f"uint{8 * np.dtype(dtype).itemsize}").type
    values = [
        float(bits(int(each, 16)).view(dtype)) if each.startswith("0x") else float(each)
        for each in literals
    ]
    with np.errstate(over="ignore"):
        return np.array(values).astype(dtype)
