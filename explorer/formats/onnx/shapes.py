"""The types of one scope's tensors, inferred on first use from a copy without the weights."""

from __future__ import annotations

from functools import cache, cached_property
from itertools import chain
from math import prod
from typing import TYPE_CHECKING

import onnx
from onnx import FunctionProto, GraphProto, ModelProto, TensorProto, ValueInfoProto, defs, helper

from explorer.formats.onnx.inferring import STAGE, inferred
from explorer.formats.onnx.targets import CONTRIB
from explorer.formats.onnx.tensors import all_nodes, bodies_of, dtype_code, dtype_name, is_external
from explorer.graph import Dim, Graph, TensorType, Value
from explorer.progress import tracked

if TYPE_CHECKING:
    from explorer.formats.onnx.view import OnnxGraph

# Inference reads the contents of shapes, axes and scales, which are never longer than this.
_LONGEST_READ = 128
# onnx cannot infer through onnxruntime's own ops, so each stands in as one with the same result.
_STAND_INS = {
    "QuickGelu": ("Identity", 1),
    "Gelu": ("Identity", 1),
    "FastGelu": ("Identity", 1),
    "BiasGelu": ("Identity", 1),
    "FusedConv": ("Conv", 3),
    "FusedGemm": ("Gemm", 3),
    "FusedMatMul": ("MatMul", 2),
    "SimplifiedLayerNormalization": ("Identity", 1),
    "SkipLayerNormalization": ("Identity", 1),
    "SkipSimplifiedLayerNormalization": ("Identity", 1),
}


class Types:
    def __init__(self, graph: OnnxGraph) -> None:
        self._graph = graph
        self._types: dict[Value, TensorType] = {}
        self._dtypes: dict[Value, str | None] = {}

    def of(self, value: Value) -> TensorType:
        if value not in self._types:
            info = self._inferred.get(value.name)
            self._types[value] = tensor_type(info) if info else TensorType()
        return self._types[value]

    def dtype_of(self, value: Value) -> str | None:
        """Most ops keep an input's dtype, so a short walk upstream usually spares inference."""
        if value in self._dtypes:
            return self._dtypes[value]
        alike, found = {value: None}, None
        pending = [value]
        while pending and not found:
            current = pending.pop()
            found = self._known_dtype(current)
            if not found and current.producer and current not in self._dtypes:
                fresh = [each for each in _typed_alike(current) if each not in alike]
                alike.update(dict.fromkeys(fresh))
                pending += fresh
        found = found or self.of(value).dtype
        self._dtypes.update(dict.fromkeys(alike, found))
        return found

    def _known_dtype(self, value: Value) -> str | None:
        if value.graph is not self._graph:
            return value.dtype
        if known := self._dtypes.get(value):
            return known
        if constant := value.constant:
            return constant.dtype
        if (node := value.producer) and node.op == "Cast" and not node.domain:
            return next((dtype_name(a.i) for a in node.native.attribute if a.name == "to"), None)
        info = self._declared.get(value.name)
        return dtype_name(info.type.tensor_type.elem_type) if info else None

    @cached_property
    def _declared(self) -> dict[str, ValueInfoProto]:
        native = self._graph.native
        return _by_name(native) if isinstance(native, GraphProto) else {}

    @cached_property
    def _inferred(self) -> dict[str, ValueInfoProto]:
        return _by_name(self.annotated)

    @cached_property
    def annotated(self) -> GraphProto:
        """This scope after inference, with its nodes in the view's order."""
        graph = self._graph
        if graph.owner:
            outer = graph.owner.graph.types.annotated  # type: ignore[attr-defined]
            bodies = [body for _, body in bodies_of(outer.node[graph.owner.index])]
            return bodies[graph.owner.bodies.index(graph)]
        return inferred(_without_weights(graph)).graph


def tensor_type(info: ValueInfoProto) -> TensorType:
    tensor = info.type.tensor_type
    shape = tuple(map(_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
    return TensorType(dtype_name(tensor.elem_type), shape)


def _dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param.startswith("unk__") else dim.dim_param or None


def _by_name(graph: GraphProto) -> dict[str, ValueInfoProto]:
    infos = {info.name: info for info in chain(graph.output, graph.value_info)}
    # An output may be declared with less than is known of it, but never with more than an input.
    for info in chain(graph.output, graph.input):
        if info.type.tensor_type.HasField("shape") or info.name not in infos:
            infos[info.name] = info
    return infos


def _typed_alike(value: Value) -> list[Value]:
    node = value.producer
    assert node
    names = node.native.input
    places = _same_type_inputs(node.domain, node.op) if value is node.outputs[0] else ()
    found = (node.graph.lookup(names[place]) for place in places if place < len(names))
    return [each for each in found if each]


@cache
def _same_type_inputs(domain: str, op: str) -> tuple[int, ...]:
    if not defs.has(op, domain):
        return (0,) if _has_stand_in(domain, op) else ()
    schema = defs.get_schema(op, domain)
    result = schema.outputs[0]
    if not result.is_homogeneous:
        return ()
    return tuple(at for at, each in enumerate(schema.inputs) if each.type_str == result.type_str)


def _without_weights(graph: OnnxGraph) -> ModelProto:
    source, native = graph.model.native, graph.native
    light = ModelProto(ir_version=max(source.ir_version, 4), functions=_called(graph))
    own_imports = () if isinstance(native, GraphProto) else native.opset_import
    imports = {each.domain: each for each in chain(source.opset_import, own_imports)}
    light.opset_import.extend(imports.values())
    light.graph.node.extend([node.native for node in tracked(graph.nodes, STAGE)])
    light.graph.value_info.extend(native.value_info)
    if isinstance(native, GraphProto):
        light.graph.input.extend(native.input)
        light.graph.output.extend(native.output)
        _add_initializers(graph, light.graph)
    else:
        light.graph.input.extend(_parameter(graph, value) for value in graph.inputs)
    if CONTRIB in imports:
        _use_stand_ins(light)
    return light


def _called(graph: OnnxGraph) -> list[FunctionProto]:
    """The functions that the graph reaches, which for a function is seldom all of them."""
    found: dict[Graph, None] = {}
    pending: list[Graph] = [graph] if graph.model.native.functions else []
    while pending:
        fresh = {node.callee: None for node in pending.pop().walk() if node.callee}
        pending += (callee for callee in fresh if callee not in found)
        found |= fresh
    return [callee.native for callee in found]  # type: ignore[attr-defined]


def _add_initializers(graph: OnnxGraph, light: GraphProto) -> None:
    inputs = {value.name for value in graph.inputs}
    for name, tensor in tracked(graph.initializers.items(), STAGE):
        # What a caller may feed must not decide a shape.
        if name in inputs and graph.model.native.ir_version >= 4:
            continue
        dense = isinstance(tensor, TensorProto)
        stored = tensor if isinstance(tensor, TensorProto) else tensor.values
        if dense and prod(tensor.dims) <= _LONGEST_READ and not is_external(stored):
            light.initializer.append(stored)
        elif name not in inputs:
            light.input.append(helper.make_tensor_value_info(name, stored.data_type, tensor.dims))


def _parameter(function: OnnxGraph, parameter: Value) -> ValueInfoProto:
    """What all the callers' arguments have in common."""
    types = [argument.type for argument in function.arguments(parameter) if argument]
    dtypes = {each.dtype for each in types}
    dtype = dtypes.pop() if len(dtypes) == 1 else None
    if dtype in (None, "string", "?"):
        return ValueInfoProto(name=parameter.name)
    shapes = [each.shape for each in types if each.shape is not None]
    shape = None
    if len(shapes) == len(types) and len(set(map(len, shapes))) == 1:
        shape = [dims[0] if len(set(dims)) == 1 else None for dims in zip(*shapes, strict=True)]
    return helper.make_tensor_value_info(parameter.name, dtype_code(str(dtype)), shape)


def _use_stand_ins(light: ModelProto) -> None:
    for node in all_nodes(light):
        if not _has_stand_in(node.domain, node.op_type):
            continue
        if node.op_type == "FusedMatMul" and any(each.i for each in node.attribute):
            continue
        node.op_type, input_count = _STAND_INS[node.op_type]
        node.domain = ""
        del node.input[input_count:], node.output[1:]


def _has_stand_in(domain: str, op: str) -> bool:
    # onnxruntime puts one op of its own in the default domain.
    return op in _STAND_INS and domain in (CONTRIB, "") and not defs.has(op, domain)
