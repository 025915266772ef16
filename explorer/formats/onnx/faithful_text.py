"""ONNX text for a model, or a refusal that names what the text would lose."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import Message

from explorer.errors import ExplorerError
from explorer.formats.onnx.weight_files import raw_bytes

_TENSOR_DATA = {"raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data"}


def faithful_text(proto: onnx.ModelProto, path: Path) -> str:
    try:
        text = onnx.printer.to_text(proto)
        lost = _difference(proto, onnx.parser.parse_model(text))
    except (onnx.parser.ParseError, ValueError, RuntimeError, IndexError):
        lost = "a name or value that it has no spelling for"
    if lost:
        raise ExplorerError(
            f"Cannot write {path}: ONNX text would lose part of the model ({lost}). "
            "Save it as .onnx instead."
        )
    return text


def _difference(ours: Any, theirs: Any) -> str | None:
    """The path of the first field that differs. A field at its default equals an absent one."""
    fields = dict.fromkeys(field for side in (ours, theirs) for field, _ in side.ListFields())
    if isinstance(ours, onnx.TensorProto) and any(field.name in _TENSOR_DATA for field in fields):
        if raw_bytes(ours) != raw_bytes(theirs):
            return "data"
        fields = {field: None for field in fields if field.name not in _TENSOR_DATA}
    for field in fields:
        name = str(field.name)
        mine, other = getattr(ours, name), getattr(theirs, name)
        is_message = isinstance(mine, Message)
        # An empty shape is a scalar's, and an absent one is unknown.
        if (is_message or field.containing_oneof) and ours.HasField(name) != theirs.HasField(name):
            return name
        if mine == other:
            continue
        if is_message:
            parts = [(name, mine, other)]
        elif field.message_type and len(mine) == len(other):
            parts = [(f"{name}[{at}]", item, other[at]) for at, item in enumerate(mine)]
        else:
            return name
        for label, left, right in parts:
            if inner := _difference(left, right):
                return f"{label}.{inner}"
    return None
