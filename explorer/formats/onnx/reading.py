"""From a file, text or ModelProto to an `OnnxModel`, or to an error that names the cause."""

from __future__ import annotations

import mmap
import re
from itertools import accumulate
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from explorer.errors import ExplorerError, file_errors
from explorer.formats.onnx.model import OnnxModel
from explorer.formats.onnx.tensors import external_entry, external_file, is_external
from explorer.formats.stamps import stamps_of

TEXT_SUFFIXES = (".onnxtxt", ".onnxtext")
OLDEST_OPSET = 7
# onnx's text parser recurses, and a deep enough file would overflow its stack.
DEEPEST_TEXT = 100
_STRING_COMMENT_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"|#.*|([{}()])')
_DEPTH_CHANGE = {"{": 1, "(": 1, "}": -1, ")": -1, "": 0}


def read(source: Path | str | onnx.ModelProto) -> OnnxModel:
    path = source if isinstance(source, Path) else None
    if isinstance(source, Path):
        name, proto = source.name, _from_file(source)
    elif isinstance(source, str):
        name, proto = "the ONNX text", _from_text(source.removeprefix("\ufeff"), "The text")
    else:
        # A copy, so that the caller's later changes cannot reach the session.
        name, proto = source.graph.name or "the model", onnx.ModelProto()
        proto.CopyFrom(source)
    _require_whole(proto, str(path or name))
    model = OnnxModel(proto, name, path)
    if model.opset is not None and model.opset < OLDEST_OPSET:
        raise ExplorerError(
            f"{path or name} has opset {model.opset}; the oldest supported is {OLDEST_OPSET}. "
            "Export it again, or convert it with onnx.version_converter."
        )
    if path:
        external = filter(is_external, proto.graph.initializer)
        tensors = {external_entry(each, "location"): each for each in external}.values()
        model.stamps = stamps_of([external_file(each, path.parent, path) for each in tensors])
    return model


def _from_file(path: Path) -> onnx.ModelProto:
    with file_errors("read", path):
        if path.suffix.lower() in TEXT_SUFFIXES:
            try:
                return _from_text(path.read_text(encoding="utf-8-sig"), str(path))
            except UnicodeDecodeError as error:
                raise ExplorerError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
        with (
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped,
            memoryview(mapped) as content,
        ):
            try:
                proto: onnx.ModelProto = onnx.ModelProto.FromString(content)
            except DecodeError as error:
                raise ExplorerError(
                    f"{path} is truncated, damaged or not an ONNX model ({error}). ONNX text "
                    "needs the suffix .onnxtxt."
                ) from error
    return proto


def _from_text(text: str, name: str) -> onnx.ModelProto:
    changes = (_DEPTH_CHANGE[bracket] for bracket in _STRING_COMMENT_OR_BRACKET.findall(text))
    if max(accumulate(changes), default=0) > DEEPEST_TEXT:
        raise ExplorerError(f"{name} nests more than {DEEPEST_TEXT} levels deep.")
    try:
        return onnx.parser.parse_model(text)
    except (onnx.parser.ParseError, DecodeError, ValueError, IndexError, RuntimeError) as error:
        detail = error.args[0]
        detail = detail.decode(errors="replace") if isinstance(detail, bytes) else detail
        raise ExplorerError(f"{name} is not valid ONNX text: {detail}") from error


def _require_whole(proto: onnx.ModelProto, name: str) -> None:
    # A protobuf that is cut between two fields still parses.
    for part, present in (("graph", proto.HasField("graph")), ("opset", proto.opset_import)):
        if not present:
            raise ExplorerError(f"{name} is truncated or not an ONNX model: it has no {part}.")
