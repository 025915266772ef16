"""Names the slips in typed ONNX text that onnx lets through, or reports in its own terms."""

from __future__ import annotations

import re
from difflib import get_close_matches
from functools import cache
from math import prod
from typing import Any

import onnx

from explorer.display import counted
from explorer.errors import ExplorerError
from explorer.formats.onnx.tensors import all_nodes, all_tensors, is_external, read_tensor

_POSITION = re.compile(r"\(line: (\d+) column: (\d+)\)\]\s*Error context:.*\n")
_EXPECTED = re.compile(r"Expected character (.) not found")
# The arrow goes too, since its > closes nothing.
_NOT_CODE = re.compile(r'"(?:[^"\\]|\\.)*+"|#.*|=>')
_OPENERS = {")": "(", "]": "[", ">": "<", "}": "{"}
# What lies around the place where the parser stopped, which \0 marks, and what that means.
_HINTS = {
    r"\b(\w++)\s*\0\[[^\[\]]*\]\s*\w|\b((?i:float|fp?|int)\d*)\s+\0\w": (
        "`{}` is not a type in ONNX text. Write `float` for float32 and `double` for float64; "
        "others are `float16`, `int64` and `bool`."
    ),
    r"[(,]\s*([\w.]++)\s*\0(?:\(|<\s*\w+\s*=)": (
        "Calls cannot be nested. Give `{}` a line of its own, and use its result by name."
    ),
    r"=\s*[\w.]++\s*(?:<[^<>]*>\s*)?\((?:[^()]*,)?\s*\0([-+]?\.?\d[\w.+-]*)": (
        "An op reads names, not numbers such as {}. Name it on a line above, as in "
        "`two = Constant<value_float = 2.0>()`."
    ),
    r"[\w(,)=]\s*\0([-+*/])(?![\d.>])|[\w)]\s*\0([-+*/])(?!>)": (
        "ONNX text has no `{}`. Write one op to a line, as in `y = Mul(a, b)`."
    ),
}


class TextError(ExplorerError):
    """`line` counts from 1, and is None where the fault has no one place."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(f"Line {line}: {message}" if line else message)
        self.line = line


def parse_error(text: str, message: str) -> TextError | None:
    """None unless `message` is the parser's."""
    at = _POSITION.search(message)
    if not at:
        return None
    lines = text.encode().split(b"\n")
    # The parser counts columns in bytes.
    read = [*lines[: int(at[1]) - 1], lines[int(at[1]) - 1][: int(at[2]) - 1]]
    stop = len(b"\n".join(read).decode(errors="ignore"))
    code = _code(text)
    before, after = code[:stop], code[stop:]
    line = _line(code, min(stop, len(text.rstrip())))
    if not after.strip() and code.count("{") > code.count("}"):
        return TextError("The closing `}` is missing.", line)
    expected = _EXPECTED.search(message, at.end())
    if not expected:
        return TextError(message[at.end() :], line)
    for pattern, hint in _HINTS.items():
        if found := re.search(pattern, f"{before}\0{after}"):
            return TextError(hint.format(found[found.lastindex or 0]), line)
    wanted = expected[1]
    opener = _OPENERS.get(wanted)
    if opener and code.count(opener) > code.count(wanted):
        # The parser notices only at the next word, which may be lines further on.
        line = _line(code, before.rfind(opener))
        return TextError(f"A `{opener}` is not closed: `{wanted}` is missing.", line)
    word = re.match(r"[\w.]+|\S", text[stop:])
    place = f"before `{word[0]}`" if word else "at the end"
    return TextError(f"Expected `{wanted}` {place}.", line)


def check(text: str, proto: onnx.ModelProto) -> None:
    """Raises for a wrong count of values, an unknown op, or an attribute of the wrong type."""
    code = _code(text)
    for tensor in all_tensors(proto):
        if fault := _count_fault(tensor):
            place = rf"\b{re.escape(tensor.name)}\s*=\s*\{{"
            raise TextError(fault, _find(code, place) if tensor.name else None)
    versions = {each.domain: each.version for each in proto.opset_import}
    functions = {_qualified(each.domain, each.name) for each in proto.functions}
    for node in all_nodes(proto):
        op = _qualified(node.domain, node.op_type)
        if op not in functions and (fault := _node_fault(node, versions.get(node.domain))):
            result = re.escape(node.output[-1]) if node.output else ""
            raise TextError(fault, _find(code, rf"\b{result}\s*=\s*{re.escape(op)}\b"))


def _count_fault(tensor: onnx.TensorProto) -> str | None:
    if is_external(tensor):
        return None
    try:
        read_tensor(tensor, None)
    except ExplorerError:
        fields = (values for field, values in tensor.ListFields() if field.name.endswith("_data"))
        given, wanted = sum(map(len, fields)), prod(tensor.dims)
        name = f"`{tensor.name}`" if tensor.name else "A constant"
        hint = " A comma separates values; decimals take a point." if given > wanted else ""
        return f"{name} has {counted(given, 'value')}, and its shape holds {wanted:,}.{hint}"
    return None


def _node_fault(node: onnx.NodeProto, version: int | None) -> str | None:
    op, schemas = _qualified(node.domain, node.op_type), _schemas()
    if op not in schemas:
        if not any(each[0].domain == node.domain for each in schemas.values()):
            # An op of the user's own domain has no schema to be held to.
            return None
        # Of two ops with one name, the one in the typed domain is offered.
        every = sorted(
            (each[0] for each in schemas.values()), key=lambda s: s.domain == node.domain
        )
        names = {each.name.lower(): _qualified(each.domain, each.name) for each in every}
        names["silu"] = "Swish"
        close = get_close_matches(node.op_type.lower(), names, 1, cutoff=0.8)
        return f"Unknown op `{op}`." + "".join(f" Did you mean `{names[n]}`?" for n in close)
    if version is None:
        return None
    held = [each for each in schemas[op] if each.since_version <= version]
    if not held:
        first = schemas[op][0].since_version
        return f"`{op}` needs opset {first}, and `opset_import` has {version}."
    declared, kinds = held[-1].attributes, onnx.AttributeProto.AttributeType
    for given in node.attribute:
        wanted = int(declared[given.name].type) if given.name in declared else given.type
        if wanted != given.type and not given.ref_attr_name:
            want, have = kinds.Name(wanted).lower(), kinds.Name(given.type).lower()
            hint = f" Write `{given.i}.0`." if (want, have) == ("float", "int") else ""
            return f"`{given.name}` of `{op}` must be of type {want}, not {have}.{hint}"
    return None


@cache
def _schemas() -> dict[str, list[Any]]:
    """Each op's versions, oldest first. onnx's checker does not know onnxruntime's own ops."""
    from onnxruntime.capi._pybind_state import get_all_operator_schema

    contrib = (each for each in get_all_operator_schema() if each.domain == "com.microsoft")
    schemas: dict[str, list[Any]] = {}
    for each in (*onnx.defs.get_all_schemas_with_history(), *contrib):
        schemas.setdefault(_qualified(each.domain, each.name), []).append(each)
    for versions in schemas.values():
        versions.sort(key=lambda each: each.since_version)
    return schemas


def _qualified(domain: str, op: str) -> str:
    return f"{domain}.{op}" if domain else op


def _code(text: str) -> str:
    """With strings and comments blanked, and all else in its place."""
    return _NOT_CODE.sub(lambda found: re.sub(".", " ", found[0]), text)


def _line(code: str, offset: int) -> int:
    return code.count("\n", 0, offset) + 1


def _find(code: str, pattern: str) -> int | None:
    found = re.search(pattern, code)
    return _line(code, found.start()) if found else None
