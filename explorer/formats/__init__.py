"""Opens a model in whichever format it is. Each format is imported when first needed."""

from __future__ import annotations

import os
import re
from importlib import import_module
from pathlib import Path

from explorer.errors import ExplorerError, file_errors
from explorer.formats.base import Model
from explorer.formats.files import full_path

FORMAT_BY_SUFFIX = {
    ".mlpackage": "coreml",
    ".mlmodel": "coreml",
    ".mlmodelc": "coreml",
    ".mlir": "mlir",
    ".mlirbc": "mlir",
}
# A protobuf message goes by its own name, and any other object by its package.
_FORMAT_BY_ORIGIN = {
    "onnx.ModelProto": "onnx",
    "CoreML.Specification.Model": "coreml",
    "coremltools": "coreml",
    "torch_mlir": "mlir",
}
_ONNX_SIGNATURE = re.compile(r"\)\s*=>\s*\(")
_NOT_MODELS = {
    b"version https://git-lfs": "a Git LFS pointer. Fetch the real file with `git lfs pull`",
    b"<!doctype html": "an HTML page. Download the raw file instead",
    b"<html": "an HTML page. Download the raw file instead",
    b"pk\x03\x04": "a zip archive, such as a PyTorch checkpoint. Unpack or export it first",
}


def open_model(source: object) -> Model:
    """From a path, the text of a model, or a format's own object.

    Each format's package has `read(source)`, which takes a Path, a str of text, or that object.
    """
    if isinstance(source, Model):
        return source
    if isinstance(source, str) and _is_model_text(source):
        format_name = "onnx" if _ONNX_SIGNATURE.search(source) else "mlir"
    elif isinstance(source, str | os.PathLike):
        source = full_path(source)
        format_name = FORMAT_BY_SUFFIX.get(source.suffix.lower(), "onnx")
        _refuse_non_models(source, folders_allowed=format_name == "coreml")
    else:
        format_name = _format_of_object(source)
    model: Model = import_module(f"{__name__}.{format_name}").read(source)
    return model


def _is_model_text(source: str) -> bool:
    return "{" in source and ("\n" in source or "=>" in source or "%" in source)


def _format_of_object(source: object) -> str:
    message = getattr(getattr(source, "DESCRIPTOR", None), "full_name", None)
    origin = message or type(source).__module__.partition(".")[0]
    if origin not in _FORMAT_BY_ORIGIN:
        raise ExplorerError(
            f"Cannot open a {type(source).__name__}. Give a path, an onnx.ModelProto, a Core ML "
            "MLModel or Program, or ONNX or MLIR text."
        )
    return _FORMAT_BY_ORIGIN[origin]


def _refuse_non_models(path: Path, folders_allowed: bool) -> None:
    with file_errors("read", path):
        if path.is_dir():
            if folders_allowed:
                return
            raise ExplorerError(f"{path} is a folder. Give the model file inside it.")
        with path.open("rb") as file:
            head = file.read(256)
    if not head:
        raise ExplorerError(f"{path} is empty.")
    head = head.lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    for start, description in _NOT_MODELS.items():
        if head.startswith(start):
            raise ExplorerError(f"{path} is not a model: it is {description}.")
