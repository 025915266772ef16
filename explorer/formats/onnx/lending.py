"""Hands embedded weights to onnxruntime as arrays, since serializing copies them four times."""

from __future__ import annotations

from math import prod
from typing import Any

import onnxruntime as ort
from onnx import ModelProto, TensorProto, numpy_helper

_FEWEST_LENT = 2**13
_FEWEST_IN_ALL = 2**19
_LENDABLE = frozenset(
    {
        TensorProto.FLOAT,
        TensorProto.FLOAT16,
        TensorProto.DOUBLE,
        TensorProto.INT8,
        TensorProto.UINT8,
    }
)


def lend_weights(proto: ModelProto) -> tuple[ModelProto, dict[str, ort.OrtValue]]:
    """A copy in which the large weights are external, and those weights. Small models stay."""
    inputs = {each.name for each in proto.graph.input}
    large = {
        tensor.name: tensor
        for tensor in proto.graph.initializer
        if tensor.HasField("raw_data")
        and prod(tensor.dims[:]) >= _FEWEST_LENT
        and tensor.data_type in _LENDABLE
        and tensor.name not in inputs
    }
    if sum(prod(tensor.dims[:]) for tensor in large.values()) < _FEWEST_IN_ALL:
        return proto, {}
    light = ModelProto(**_fields(proto, "graph"), graph=_fields(proto.graph, "initializer"))
    for tensor in proto.graph.initializer:
        if tensor.name not in large:
            light.graph.initializer.append(tensor)
            continue
        stub = light.graph.initializer.add(name=tensor.name, data_type=tensor.data_type)
        stub.dims.extend(tensor.dims)
        stub.data_location = TensorProto.EXTERNAL
        stub.external_data.add(key="location", value="lent")
    arrays = {name: numpy_helper.to_array(tensor) for name, tensor in large.items()}
    return light, {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in arrays.items()}


def _fields(message: Any, but: str) -> Any:
    return {field.name: value for field, value in message.ListFields() if field.name != but}
