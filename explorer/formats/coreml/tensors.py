"""MIL's types and stored values, to and from NumPy."""

from __future__ import annotations

import struct
from math import prod
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from explorer.dtypes import Array
from explorer.errors import ExplorerError, file_errors
from explorer.formats.coreml.library import schema
from explorer.graph import Constant, TensorType

_DTYPES: dict[int, str] = {
    number: "str" if name == "STRING" else name.lower().replace("float8", "float8_")
    for name, number in schema("MIL").DataType.items()
    if number
}
_NUMBERS = {name: number for number, name in _DTYPES.items()}
_PACKED_BITS = {"uint1": 1, "uint2": 2, "uint3": 3, "uint4": 4, "int4": 4, "uint6": 6}
_MODEL_FOLDER = "@model_path/"
# Each tensor in a weights file has a header: a marker, its dtype, its length and its position.
_BLOB_HEADER = struct.Struct("<IIQQ")
_BLOB_MARKER = 0xDEADBEEF


def _tensor(value_type: Any) -> Any:
    is_state = value_type.HasField("stateType")
    return (value_type.stateType.wrappedType if is_state else value_type).tensorType


def dtype_of(value_type: Any) -> str | None:
    return _DTYPES.get(_tensor(value_type).dataType)


def type_of(value_type: Any) -> TensorType:
    """Lists, tuples and dictionaries have neither dtype nor shape."""
    tensor = _tensor(value_type)
    dtype = _DTYPES.get(tensor.dataType)
    if dtype is None or tensor.rank < 0:
        return TensorType(dtype)
    sizes = (dim.constant.size if dim.HasField("constant") else None for dim in tensor.dimensions)
    return TensorType(dtype, tuple(sizes))


def write_type(value_type: Any, given: TensorType) -> None:
    tensor = value_type.tensorType
    tensor.dataType = _NUMBERS[given.dtype or "float32"]
    tensor.rank = -1 if given.shape is None else len(given.shape)
    for size in given.shape or ():
        if isinstance(size, int):
            tensor.dimensions.add().constant.size = size
        else:
            tensor.dimensions.add().unknown.SetInParent()


def write_text(value: Any, text: str) -> None:
    value.type.tensorType.dataType = _NUMBERS["str"]
    value.immediateValue.tensor.strings.values.append(text)


def write_value(value: Any, data: Array) -> None:
    """For text, float16 and float32, which is all that a replacement holds."""
    if data.dtype.kind == "U":
        write_text(value, str(data))
        return
    write_type(value.type, TensorType(data.dtype.name, data.shape))
    if data.dtype == np.float16:
        value.immediateValue.tensor.bytes.values = data.tobytes()
    else:
        value.immediateValue.tensor.floats.values.extend(data.ravel().tolist())


def constant_of(value: Any, folder: Path | None) -> Constant | None:
    """`folder` is what `@model_path` stands for."""
    found = type_of(value.type)
    if found.dtype is None or found.shape is None:
        return None
    dtype, shape = found.dtype, tuple(size for size in found.shape if isinstance(size, int))

    def read() -> Array:
        try:
            return _read(value, dtype, prod(shape), folder).reshape(shape)
        except (TypeError, ValueError) as error:
            raise ExplorerError(f"A stored {found} tensor is damaged: {error}.") from error

    return Constant(dtype, shape, read)


def _read(value: Any, dtype: str, count: int, folder: Path | None) -> Array:
    if value.HasField("blobFileValue"):
        path = weights_path(value.blobFileValue.fileName, folder)
        start, length = locate_blob(path, value.blobFileValue.offset)
        with file_errors("read", path):
            return _decoded(np.fromfile(path, np.uint8, length, offset=start), dtype, count)
    tensor = value.immediateValue.tensor
    field = tensor.WhichOneof("value") or "floats"
    stored = getattr(tensor, field).values
    if field == "bytes":
        return _decoded(np.frombuffer(stored, np.uint8), dtype, count)
    return np.array(list(stored), dtype=dtype)


def _decoded(raw: Array, dtype: str, count: int) -> Array:
    """Integers narrower than a byte come out as bytes."""
    width = _PACKED_BITS.get(dtype)
    if width is None:
        return raw.view(dtype)
    bits = np.unpackbits(raw, bitorder="little")[: count * width].reshape(count, width)
    numbers = np.packbits(bits, axis=1, bitorder="little").ravel()
    return (numbers << 4).view(np.int8) >> 4 if dtype == "int4" else numbers


def weights_name(file_name: str) -> PurePosixPath:
    """The place of a weights file below the model's folder."""
    name = PurePosixPath(file_name.removeprefix(_MODEL_FOLDER))
    if leaves_folder(str(name)):
        raise ExplorerError(f"its weights file {file_name!r} is outside the package.")
    return name


def leaves_folder(name: str) -> bool:
    return name.startswith("/") or ".." in name.split("/") or any(c in name for c in "\\:\0")


def weights_path(file_name: str, folder: Path | None) -> Path:
    if folder is None:
        raise ExplorerError(
            f"{weights_name(file_name)} is not part of a bare specification. "
            "Open the .mlpackage or the MLModel instead."
        )
    return folder / weights_name(file_name)


def locate_blob(path: Path, offset: int) -> tuple[int, int]:
    """Where the data of the tensor with its header at `offset` starts, and its length."""
    with file_errors("read", path), path.open("rb") as file:
        size = path.stat().st_size
        file.seek(min(offset, size))
        header = file.read(_BLOB_HEADER.size).ljust(_BLOB_HEADER.size, b"\0")
    marker, _, length, start = _BLOB_HEADER.unpack(header)
    if marker != _BLOB_MARKER or start + length > size:
        raise ExplorerError(
            f"{path} has no whole tensor at byte {offset}: it is cut short, a Git LFS pointer, or "
            "from another model."
        )
    return start, length
