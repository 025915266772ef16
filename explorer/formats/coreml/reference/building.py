"""Appends ONNX nodes, and knows nothing of particular MIL ops."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from explorer.dtypes import Array
from explorer.formats.coreml.calls import Argument, Call
from explorer.graph import Constant, Value

_OPSET = 20
_IR_VERSION = 9
_LARGEST_EMBEDDED = 1024


class NotCoveredError(Exception):
    """A variant of an op that the translation lacks. Its text names the variant."""


def computed_as(dtype: str | None) -> str:
    if dtype is None or dtype == "str":
        raise NotCoveredError("on something other than a tensor of numbers")
    return "bool" if dtype == "bool" else "int64" if "int" in dtype else "float32"


def element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def shape_of(argument: Argument) -> Sequence[Any]:
    if isinstance(argument, Constant):
        return argument.shape
    shape = argument.type.shape if isinstance(argument, Value) else None
    if shape is None:
        raise NotCoveredError("on a tensor of unknown rank")
    return shape


class Builder(ABC):
    """`large` holds the weights, which stay out of the protobuf since that ends at 2 GB."""

    def __init__(self) -> None:
        self.large: dict[str, Array] = {}
        # Filled in place, since putting a large model together at the end copies it twice.
        opsets = [helper.make_opsetid("", _OPSET)]
        self._model = onnx.ModelProto(ir_version=_IR_VERSION, opset_import=opsets)
        self._model.graph.name = "reference"
        self._outermost = self._model.graph.node
        self._nodes: Any = self._outermost
        self._initializers = self._model.graph.initializer
        self._numbers = count()

    @abstractmethod
    def tensor(self, argument: Argument) -> str:
        """The ONNX name of a call's argument."""

    def arg(self, call: Call, name: str, default: Any = None) -> str:
        """Empty for an optional one that is absent."""
        argument = call.args.get(name)
        argument = default if argument is None else argument
        return "" if argument is None else self.tensor(argument)

    def fresh(self) -> str:
        return f"t{next(self._numbers)}"

    def op(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.ops(op, 1, *inputs, **attributes)[0]

    def ops(self, op: str, results: int, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [self.fresh() for _ in range(results)]
        self._nodes.append(helper.make_node(op, inputs, outputs, **attributes))
        return outputs

    def cast(self, name: str, dtype: str) -> str:
        return self.op("Cast", name, to=element_type(dtype))

    def ints(self, numbers: Any) -> str:
        return self.data(np.asarray(numbers, dtype=np.int64))

    def data(self, given: Any) -> str:
        array = np.asarray(given)
        kind = "str" if array.dtype.kind == "U" else array.dtype.name
        # Half-precision weights are widened as they are used, which is quicker and takes less room.
        stays_half = kind == "float16" and array.size > _LARGEST_EMBEDDED
        array = np.asarray(array, dtype=kind if stays_half else computed_as(kind), order="C")
        name = self.fresh()
        if array.size <= _LARGEST_EMBEDDED:
            self._initializers.append(numpy_helper.from_array(array, name))
            return name
        stub = TensorProto(name=name, data_type=element_type(array.dtype.name), dims=array.shape)
        stub.data_location = TensorProto.EXTERNAL
        stub.external_data.add(key="location", value="memory")
        self._initializers.append(stub)
        self.large[name] = array
        return self._widened(name) if stays_half else name

    def _widened(self, name: str) -> str:
        """In the outermost graph, since any scope may read a constant."""
        wide = self.fresh()
        self._outermost.append(helper.make_node("Cast", [name], [wide], to=TensorProto.FLOAT))
        return wide

    @contextmanager
    def subgraph(self) -> Iterator[list[onnx.NodeProto]]:
        outer, self._nodes = self._nodes, []
        try:
            yield self._nodes
        finally:
            self._nodes = outer

    def model(self, inputs: Sequence[tuple[str, str]], outputs: Sequence[str]) -> onnx.ModelProto:
        """Ends the building. `inputs` are names with their dtypes."""
        self._model.graph.input.extend(declared(inputs))
        self._model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return self._model


def declared(tensors: Sequence[tuple[str, str]]) -> list[onnx.ValueInfoProto]:
    return [helper.make_tensor_value_info(n, element_type(dtype), None) for n, dtype in tensors]
