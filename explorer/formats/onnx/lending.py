"""Hands embedded weights to onnxruntime in a buffer, since serializing copies them four times."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import ModelProto, TensorProto

from explorer.dtypes import Array
from explorer.formats.onnx.tensors import dtype_name, is_external

_SMALLEST_LENT = 2**15
_SMALLEST_IN_ALL = 2**21
_ALIGNMENT = 64


def lend_weights(proto: ModelProto, options: ort.SessionOptions) -> tuple[ModelProto, Array | None]:
    """A copy whose large weights are external, and their bytes, which must outlive the session."""
    tensors = proto.graph.initializer
    rooms = [_room(tensor) for tensor in tensors]
    # onnxruntime reads either all external data from memory or none.
    if sum(rooms) < _SMALLEST_IN_ALL or any(map(is_external, tensors)):
        return proto, None
    # One array, since NumPy asks for huge pages, and fresh memory costs more than the copy.
    buffer, offset = np.empty(sum(rooms), np.uint8), 0
    light = ModelProto(**_fields(proto, "graph"), graph=_fields(proto.graph, "initializer"))
    for tensor, room in zip(tensors, rooms, strict=True):
        data = tensor.raw_data if room else b""
        if not 0 < len(data) <= room:
            light.graph.initializer.append(tensor)
            continue
        buffer.data[offset : offset + len(data)] = data
        stub = light.graph.initializer.add(name=tensor.name, data_type=tensor.data_type)
        stub.dims.extend(tensor.dims)
        stub.data_location = TensorProto.EXTERNAL
        for key, value in (("location", "lent"), ("offset", offset), ("length", len(data))):
            stub.external_data.add(key=key, value=str(value))
        offset += room
    options.add_external_initializers_from_files_in_memory(["lent"], [buffer], [buffer.size])
    options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
    return light, buffer


def _room(tensor: TensorProto) -> int:
    """The bytes to set aside. 0 for a tensor that stays where it is."""
    dtype = dtype_name(tensor.data_type) if tensor.HasField("raw_data") else None
    size = prod(tensor.dims[:]) * np.dtype(dtype).itemsize if dtype not in (None, "string") else 0
    return size + -size % _ALIGNMENT if size >= _SMALLEST_LENT else 0


def _fields(message: Any, but: str) -> Any:
    return {field.name: value for field, value in message.ListFields() if field.name != but}
