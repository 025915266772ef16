"""Types as MLIR spells them, and which ones an op gives its operands and results."""

from __future__ import annotations

import re
from functools import lru_cache

from explorer.formats.mlir.syntax import STRING, Document, Op
from explorer.graph import Dim, TensorType

ELEMENTS = {
    "float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64", "bool": "i1",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"ui{bits}" for bits in (8, 16, 32, 64)},
}  # fmt: skip
_DTYPES = {element: dtype for dtype, element in ELEMENTS.items()} | {"index": "int64"}
_DTYPES |= {f"si{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}

_COMMENT = re.compile(rf"({STRING})|//[^\r\n]*")
_PUNCTUATION = re.compile(rf"{STRING}|->|>=|[,()\[\]{{}}<>]")
_SHAPED = re.compile(r"(?:tensor|memref|vector)<((?:(?:\d{1,18}|[?*])x)*)([^,]*)(?:,.*)?>")
_TYPE = re.compile(r"\s*(!?[\w$.]+|(?=\())")
_ALIAS = re.compile(r"[#!][\w$-]++(?![.<])")
_CONVERSION = re.compile(r"\s(?:to|into)\s")
_SAME_TYPE = ("arith.", "math.", "stablehlo.", "chlo.", "tensor.empty", "memref.alloc")
_ALL_OF_ONE_TYPE = re.compile(
    r"arith\.(?:add|sub|mul|div|neg|max\w*|min\w*)f|math\.(?!is|fpowi)\w+"
)
_TYPED_OPERANDS = re.compile(r"\b(?:ins|outs)\s*(?=\()")
_LONGEST_EXPANSION = 20_000

Signature = tuple[tuple[str, ...], tuple[str, ...]]


def uncommented(text: str) -> str:
    return _COMMENT.sub(r"\1", text) if "//" in text else text


def expanded(document: Document, text: str) -> str:
    """Without comments, and with the document's aliases written out."""
    text = uncommented(text)
    if not document.aliases or ("#" not in text and "!" not in text):
        return text
    room = _LONGEST_EXPANSION

    def meaning(alias: re.Match[str]) -> str:
        nonlocal room
        start, end = document.aliases.get(alias[0], (0, room + 1))
        if end - start > room:
            return alias[0]
        room -= end - start
        return uncommented(document.text(start, end)).strip()

    for _ in range(8):
        before, text = text, _ALIAS.sub(meaning, text)
        if text == before:
            break
    return text


def group_end(text: str, start: int) -> int:
    """Just past the bracket that closes the one at `start`."""
    depth = 0
    for mark in _PUNCTUATION.finditer(text, start):
        depth += (mark[0] in "([{<") - (mark[0] in ")]}>")
        if depth == 0:
            return mark.end()
    return len(text)


@lru_cache(maxsize=1024)
def split(text: str) -> tuple[str, ...]:
    """At the commas outside brackets."""
    parts, depth, start = [], 0, 0
    for mark in _PUNCTUATION.finditer(text):
        depth += (mark[0] in "([{<") - (mark[0] in ")]}>")
        if mark[0] == "," and depth == 0:
            parts.append(text[start : mark.start()].strip())
            start = mark.end()
    last = text[start:].strip()
    return (*parts, last) if parts or last else ()


def leading_type(text: str, start: int = 0) -> str:
    """The type that starts there, without what follows it. Empty if none does."""
    name = _TYPE.match(text, start)
    if name is None:
        return ""
    bracket = text.startswith("<" if name[1] else "(", name.end())
    return text[name.start(1) : group_end(text, name.end()) if bracket else name.end()]


@lru_cache(maxsize=4096)
def tensor_type(spelling: str) -> TensorType:
    """A scalar has rank 0. An element type that NumPy lacks is unknown."""
    shaped = _SHAPED.fullmatch("".join(spelling.split()))
    if shaped is None:
        return TensorType(_DTYPES[spelling], ()) if spelling in _DTYPES else TensorType()
    dims = shaped[1].split("x")[:-1]
    shape = None if "*" in dims else tuple(None if dim == "?" else int(dim) for dim in dims)
    return TensorType(_DTYPES.get(shaped[2]), shape)


def spell(dtype: str, shape: tuple[Dim, ...] | None) -> str:
    dims = ("*",) if shape is None else tuple("?" if dim is None else dim for dim in shape)
    return f"tensor<{''.join(f'{dim}x' for dim in dims)}{ELEMENTS[dtype]}>"


@lru_cache(maxsize=4096)
def function_type(text: str) -> Signature | None:
    """The two sides of "(a, b) -> c", if the text is just that."""
    text = text.strip()
    if not text.startswith("("):
        return None
    end = group_end(text, 0)
    between, arrow, results = (part.strip() for part in text[end:].partition("->"))
    if between or not arrow or not results or leading_type(results) != results:
        return None
    return split(text[1 : end - 1]), _listed(results)


def _listed(types: str) -> tuple[str, ...]:
    return split(types[1:-1]) if types.startswith("(") else (types,)


def trailing(document: Document, op: Op, start: int) -> str:
    """From `start` to the op's next region, its location or its end."""
    end = op.location if op.location > start else op.end
    if op.regions:
        end = next((region.start for region in op.regions if region.start >= start), end)
    return expanded(document, document.text(start, end))


def signature(document: Document, op: Op) -> Signature | None:
    """For an op that ends in a function type, as all generic and TOSA ops do."""
    return function_type(trailing(document, op, op.colon)) if op.arrow > op.colon > 0 else None


def result_types(document: Document, op: Op) -> tuple[str, ...]:
    """For an op with no signature. Empty where its syntax is not one of the common ones."""
    if op.arrow > op.colon:
        return _listed(leading_type(trailing(document, op, op.arrow)))
    if op.name in ("tensor.dim", "memref.dim", "tensor.rank"):
        return ("index",)
    if not op.colon:
        return ()
    *sources, last = _CONVERSION.split(trailing(document, op, op.colon))
    types = split(last)
    if not types or not (sources or op.name.startswith(_SAME_TYPE)):
        return ()
    spelling = leading_type(types[0 if op.name == "math.fpowi" else -1])
    if op.name in ("arith.cmpf", "arith.cmpi"):
        is_tensor = spelling.startswith("tensor")
        spelling = spell("bool", tensor_type(spelling).shape) if is_tensor else "i1"
    return (spelling,)


def operand_types(document: Document, op: Op) -> tuple[str, ...]:
    """For an op with no signature. Empty unless it is linalg's or plain arithmetic."""
    if _ALL_OF_ONE_TYPE.fullmatch(op.name):
        return result_types(document, op) * len(op.operands)
    if not op.name.startswith("linalg."):
        return ()
    text = trailing(document, op, op.head)
    starts = (found.end() for found in _TYPED_OPERANDS.finditer(text))
    lists = (text[start + 1 : group_end(text, start) - 1] for start in starts)
    return tuple(spelling for each in lists for spelling in split(each.partition(":")[2]))
