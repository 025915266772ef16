"""Saving a model and its external weights.

One rename, that of the model file, commits a save. Weights arrive before it under a name that
nothing uses, so whenever the work stops, the old model or the new one is whole.
"""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import onnx
from google.protobuf.message import EncodeError
from onnx.serialization import registry

from explorer.errors import ExplorerError, warn
from explorer.formats import FORMAT_BY_SUFFIX
from explorer.formats.files import protect_sources, staging
from explorer.formats.onnx import weight_files
from explorer.formats.onnx.building import require_linkable
from explorer.formats.onnx.faithful_text import faithful_text
from explorer.formats.onnx.reading import TEXT_SUFFIXES, read
from explorer.formats.stamps import require_unchanged

if TYPE_CHECKING:
    from explorer.formats.onnx.model import OnnxModel

LARGEST_FILE = 2**31 - 1
_OTHER_FORMATS = {**FORMAT_BY_SUFFIX, ".ort": "onnxruntime's own format"}


def save(model: OnnxModel, path: Path, overwrite: bool) -> None:
    """Write `model` to `path`, with its own copy of any external weights beside it."""
    with staging(path) as scratch:
        present, missing = weight_files.referenced(model)
        _refuse_destination(model, path, list(present.values()), overwrite)
        # In its source's place, a model keeps the weights that the open session reads.
        carried = {} if _replaces_source(model, path) else dict(present)
        # Where the new model lacks its weights, the old one's may be the only copy.
        replaced_weights = [] if missing else weight_files.left_by_earlier_save(path)
        name = _stage(model.native, carried, missing, path, scratch)
        # After the copy, during which they could change too.
        require_unchanged(model.stamps, model.name)
        _commit(scratch, path, name)
        weight_files.remove_unused(replaced_weights, in_use=present.values())
    if missing:
        warn(
            f"{path} was saved without its weights, which were not found: it refers to "
            f"{_some(missing)}. Put them beside it before you run it."
        )


def _some(locations: list[str]) -> str:
    return locations[0] + (f" and {len(locations) - 1} more" if locations[1:] else "")


def _refuse_destination(model: OnnxModel, path: Path, weights: list[Path], overwrite: bool) -> None:
    if path.is_dir():
        raise ExplorerError(f"Cannot write {path}: it is a folder. Give a file name.")
    suffix = path.suffix.lower()
    read_as = _OTHER_FORMATS.get(suffix) or registry.get_format_from_file_extension(suffix)
    if read_as not in (None, "protobuf", "onnxtxt"):
        raise ExplorerError(
            f"Cannot write {path}: a {suffix} file is read as {read_as}. Use .onnx or .onnxtxt."
        )
    if not path.exists():
        return
    if any(map(path.samefile, weights)):
        raise ExplorerError(
            f"Saving would replace {path}, which holds this model's weights, and the saved model "
            "needs them too. Choose another name."
        )
    if not overwrite:
        protect_sources(path, [model.path])
        if not weight_files.is_model_name(path) and (owner := weight_files.user_of(path)):
            raise ExplorerError(
                f"Saving would replace {path}, which holds the weights of {owner.name}. Choose "
                "another name, or allow it with overwrite=True (--overwrite)."
            )
    # A rename would ignore the file's own permissions, and would also replace a device.
    if not path.is_file() or not os.access(path, os.W_OK):
        cause = "read-only" if path.is_file() else "not a regular file"
        raise ExplorerError(f"Cannot write {path}: it is {cause}.")


def _replaces_source(model: OnnxModel, path: Path) -> bool:
    if not (model.path and model.folder and model.path.exists() and path.exists()):
        return False
    # Weights that are links, as in a Hugging Face cache, are valid only while the model is one.
    is_same = path.samefile(model.path) and path.parent.samefile(model.folder)
    return is_same and not path.is_symlink()


def _stage(
    proto: onnx.ModelProto, carried: dict[str, Path], missing: list[str], path: Path, scratch: Path
) -> str | None:
    """Write and verify everything in `scratch`. Returns the name of weights that are new."""
    content = None if carried else _encode(proto, path)
    name = None
    if content is None:
        original, proto = proto, onnx.ModelProto()
        proto.CopyFrom(original)
        if not carried or _serialize(proto) is None:
            carried = carried | weight_files.move_out_of(proto, scratch)
        name = weight_files.carry(proto, carried, path, scratch, reserved=missing)
        content = _encode(proto, path)
    if content is None:
        raise ExplorerError(
            f"Cannot write {path}: even without its weights the model exceeds ONNX's 2 GB limit."
        )
    staged = scratch / path.name
    staged.write_bytes(content)
    del content
    _verify(staged, proto, path)
    if path.exists():
        shutil.copymode(path, staged)
    return name


def _is_text(path: Path) -> bool:
    return path.suffix.lower() in TEXT_SUFFIXES


def _encode(proto: onnx.ModelProto, path: Path) -> bytes | None:
    """None for a model that is too large for one file."""
    content = _serialize(proto)
    return faithful_text(proto, path).encode() if content and _is_text(path) else content


def _serialize(proto: onnx.ModelProto) -> bytes | None:
    try:
        content: bytes = proto.SerializeToString()
    except EncodeError:
        return None
    return content if len(content) <= LARGEST_FILE else None


def _verify(staged: Path, proto: onnx.ModelProto, path: Path) -> None:
    try:
        reopened = read(staged)
        require_linkable(reopened)
    except ExplorerError as error:
        cause = str(error).replace(str(staged), path.name)
        raise ExplorerError(f"Did not write {path}: it would not open again. {cause}") from error
    if not _is_text(path) and reopened.native != proto:
        raise ExplorerError(f"Did not write {path}: it reads back differently from the model.")


def _commit(scratch: Path, path: Path, weights_name: str | None) -> None:
    staged = scratch / path.name
    for file in filter(Path.is_file, scratch.rglob("*")):
        # Otherwise a power cut could keep the rename and lose the content.
        with file.open("rb+") as stream:
            os.fsync(stream.fileno())
    if weights_name is None:
        staged.replace(path)
        return
    staged_weights, weights = scratch / weights_name, path.with_name(weights_name)
    try:
        staged_weights.rename(weights)
        staged.replace(path)
    finally:
        if staged.exists() and not staged_weights.exists():
            weights.rename(staged_weights)
