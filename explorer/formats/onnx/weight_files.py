"""The external weights of a model that is being saved. They are streamed, never loaded.

`out.onnx` gets `out.onnx.data`: a file, or a folder if the source had several files. Files are
copied whole, so offsets and checksums stay right. A name that is taken is never written to.
"""

from __future__ import annotations

import filecmp
import mmap
import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path, PurePosixPath

import onnx
from onnx import numpy_helper

from explorer.errors import ExplorerError
from explorer.formats.files import copy_file
from explorer.formats.onnx.model import OnnxModel
from explorer.formats.onnx.reading import TEXT_SUFFIXES
from explorer.formats.onnx.tensors import all_tensors, external_entry, external_file, is_external

# onnxruntime needs shapes and other small tensors in the model file, for its inference.
_SMALLEST_MOVED = 1024
# At this alignment, runtimes can map weights into memory on every system.
_ALIGNMENT = 2**16
# The tag of the IR version, which protobuf writes first.
_MODEL_START = b"\x08"


def referenced(model: OnnxModel) -> tuple[dict[str, Path], list[str]]:
    """The files that exist, by location, and the locations of those that do not."""
    files: dict[str, Path | None] = {}
    for tensor in filter(is_external, all_tensors(model.native)):
        location = external_entry(tensor, "location")
        if location not in files:
            file = external_file(tensor, model.folder, model.path) if model.folder else None
            files[location] = file if file and file.is_file() else None
        if file := files[location]:
            _require_inside(tensor, file)
    present = {location: file for location, file in files.items() if file}
    return present, [location for location in files if location not in present]


def _require_inside(tensor: onnx.TensorProto, file: Path) -> None:
    extent = [external_entry(tensor, key) or "0" for key in ("offset", "length")]
    if not all(map(str.isdecimal, extent)):
        raise ExplorerError(f"{file}: `{tensor.name}` has the offset and length {extent}.")
    if (end := sum(map(int, extent))) > (size := file.stat().st_size):
        raise ExplorerError(
            f"{file} is truncated: it has {size:,} bytes, and `{tensor.name}` ends at byte {end:,}."
        )


def move_out_of(proto: onnx.ModelProto, scratch: Path) -> dict[str, Path]:
    """Move the embedded weights to a file in `scratch`, which is returned by its location."""
    file = scratch / f"embedded{scratch.name.replace('.', '-')}"
    with file.open("wb") as stream:
        for tensor in all_tensors(proto):
            if is_external(tensor) or tensor.data_type == tensor.STRING:
                continue
            data = tensor.raw_data or raw_bytes(tensor)
            if len(data) < _SMALLEST_MOVED:
                continue
            if len(data) >= 16 * _ALIGNMENT:
                stream.write(bytes(-stream.tell() % _ALIGNMENT))
            entries = {"location": file.name, "offset": stream.tell(), "length": len(data)}
            stream.write(data)
            tensor.ClearField("raw_data")
            tensor.ClearField(onnx.helper.tensor_dtype_to_field(tensor.data_type))
            tensor.data_location = tensor.EXTERNAL
            for key, value in entries.items():
                tensor.external_data.add(key=key, value=str(value))
    return {file.name: file}


def raw_bytes(tensor: onnx.TensorProto) -> bytes:
    """An embedded tensor's data, in whichever field it is stored."""
    data: bytes = numpy_helper.from_array(numpy_helper.to_array(tensor)).raw_data
    return data


def carry(
    proto: onnx.ModelProto,
    files: Mapping[str, Path],
    destination: Path,
    scratch: Path,
    reserved: Collection[str],
) -> str | None:
    """Point `proto` at its own copy of `files`, and return the name of that copy in `scratch`.

    Returns None where an earlier save left the same bytes beside `destination`.
    """
    taken = {location.casefold() for location in reserved}
    # A location is UTF-8, which a file's name need not be.
    stem = destination.name.encode(errors="ignore").decode()
    for number in count():
        name = f"{stem}{f'.{number}' if number else ''}.data"
        places = _places(files, name)
        is_free = not os.path.lexists(destination.with_name(name))
        copies = ((file, destination.parent / places[old]) for old, file in files.items())
        if name.casefold() not in taken and (is_free or all(_is_copy(*pair) for pair in copies)):
            break
    for old, file in files.items() if is_free else ():
        target = scratch / places[old]
        target.parent.mkdir(parents=True, exist_ok=True)
        if file.parent == scratch:
            file.rename(target)
        elif copy_file(file, target) != file.stat().st_size:
            raise ExplorerError(f"Did not write {destination}: {file} was not copied whole.")
    for tensor in filter(is_external, all_tensors(proto)):
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = places.get(entry.value, entry.value)
    return name if is_free else None


def _places(files: Mapping[str, Path], name: str) -> dict[str, str]:
    # Numbered, since two locations may differ only in their folder or their letter case.
    numbers = {file: number for number, file in enumerate(dict.fromkeys(files.values()))}
    if len(numbers) == 1:
        return dict.fromkeys(files, name)
    return {old: str(PurePosixPath(name, f"{numbers[file]}.bin")) for old, file in files.items()}


def _is_copy(file: Path, other: Path) -> bool:
    # onnx refuses to load weights through a link of either kind.
    if not other.is_file() or other.is_symlink() or other.stat().st_nlink > 1:
        return False
    filecmp.clear_cache()
    return filecmp.cmp(file, other, shallow=False)


def is_model_name(path: Path) -> bool:
    return path.suffix.lower() in (".onnx", *TEXT_SUFFIXES)


def _mentions(model: Path, name: str) -> bool:
    if not model.is_file() or not model.stat().st_size:
        return False
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        is_model = is_model_name(model) or content[:1] == _MODEL_START
        return is_model and content.find(os.fsencode(name)) >= 0


def user_of(weights: Path) -> Path | None:
    """A model in the same folder that names this file. It may be a backup, of any suffix."""
    files = (file for file in weights.parent.iterdir() if os.access(file, os.R_OK))
    return next((f for f in files if f != weights and _mentions(f, weights.name)), None)


def left_by_earlier_save(destination: Path) -> list[Path]:
    """The weights, named as `carry` names them, of the model that is about to be replaced."""
    if not is_model_name(destination):
        return []
    ours = re.compile(re.escape(destination.name) + r"(\.\d+)?\.data")
    candidates = (path for path in destination.parent.iterdir() if ours.fullmatch(path.name))
    return [path for path in candidates if _mentions(destination, path.name)]


def remove_unused(candidates: Iterable[Path], in_use: Collection[Path]) -> None:
    """Remove the weights that no model in their folder needs, nor the open one."""
    for path in candidates:
        # The save has succeeded by now, and a leftover file harms nothing.
        with suppress(OSError):
            if user_of(path) or any(f.resolve().is_relative_to(path.resolve()) for f in in_use):
                continue
            if path.is_dir() and not path.is_symlink():
                for file in path.glob("[0-9]*.bin"):
                    file.unlink()
                path.rmdir()
            else:
                path.unlink()
