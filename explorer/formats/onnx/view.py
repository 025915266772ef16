"""Answers `Graph`'s questions from a GraphProto or FunctionProto."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    SparseTensorProto,
    TensorProto,
    defs,
    helper,
)

from explorer.errors import ExplorerError
from explorer.formats.onnx.formulas import formula_of
from explorer.formats.onnx.shapes import Types
from explorer.formats.onnx.tensors import dtype_name, read_sparse, read_tensor
from explorer.graph import Constant, Formula, Graph, Node, TensorType, Value, shape_text

if TYPE_CHECKING:
    from explorer.formats.onnx.model import OnnxModel

_LITERAL_DTYPES = {
    "value_float": "float32",
    "value_floats": "float32",
    "value_int": "int64",
    "value_ints": "int64",
}
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
_QUOTED = re.compile(r"'([^']*)'")
_LONGEST_ATTRIBUTE = 32


class OnnxGraph(Graph):
    def __init__(
        self,
        model: OnnxModel,
        native: GraphProto | FunctionProto,
        id: str,
        owner: Node | None = None,
    ) -> None:
        is_function = isinstance(native, FunctionProto)
        super().__init__(id, "function" if is_function else "body" if owner else "main", owner)
        self.model = model
        self.native = native
        self.callers: list[Node] = []
        self.initializers: dict[str, TensorProto | SparseTensorProto] = {}
        if isinstance(native, GraphProto):
            self.initializers |= {tensor.name: tensor for tensor in native.initializer}
            self.initializers |= {each.values.name: each for each in native.sparse_initializer}
        self._attributes: dict[str, AttributeProto | None] = {}
        self._constants: dict[Value, Constant | None] = {}

    @cached_property
    def top(self) -> OnnxGraph:
        """The main graph or function that this scope is part of."""
        outer = self.owner.graph if self.owner else None
        return outer.top if isinstance(outer, OnnxGraph) else self

    @cached_property
    def opset(self) -> int:
        imports = self.top.native.opset_import if isinstance(self.top.native, FunctionProto) else ()
        own = next((each.version for each in imports if each.domain in ("", "ai.onnx")), None)
        return own or self.model.opset or defs.onnx_opset_version()

    @cached_property
    def types(self) -> Types:
        return Types(self)

    def type_of(self, value: Value) -> TensorType:
        constant = self.constant_of(value)
        return TensorType(constant.dtype, constant.shape) if constant else self.types.of(value)

    def dtype_of(self, value: Value) -> str | None:
        return self.types.dtype_of(value)

    def formula_of(self, node: Node) -> Formula | None:
        return formula_of(node, self)

    def constant_of(self, value: Value) -> Constant | None:
        producer = value.producer
        if producer and (producer.op != "Constant" or producer.domain):
            return None
        if value not in self._constants:
            self._constants[value] = self._from_node(producer) if producer else self._given(value)
        return self._constants[value]

    def arguments(self, parameter: Value) -> list[Value | None]:
        """What each caller passes for one of this function's inputs."""
        place = self.inputs.index(parameter)
        return [
            call.graph.lookup(call.native.input[place]) if place < len(call.native.input) else None
            for call in self.callers
        ]

    def resolve(self, attribute: AttributeProto) -> AttributeProto | None:
        """Follow a reference to the function's attribute, if every caller gives it one value."""
        name, known = attribute.ref_attr_name, self.top._attributes
        if not name:
            return attribute
        if name not in known:
            known[name] = self.top._given_attribute(name)
        return known[name]

    def _given_attribute(self, name: str) -> AttributeProto | None:
        if not isinstance(self.native, FunctionProto):
            return None
        given = []
        for call in self.callers:
            assert isinstance(call.graph, OnnxGraph)
            offered = (*call.native.attribute, *self.native.attribute_proto)
            found = next((each for each in offered if each.name == name), None)
            given.append(call.graph.resolve(found) if found else None)
        return given[0] if given and all(each == given[0] for each in given) else None

    def _given(self, value: Value) -> Constant | None:
        if self.kind == "function":
            return _common([each.constant if each else None for each in self.arguments(value)])
        if value.name not in self.initializers:
            return None
        # Up to IR 3 every initializer had to be listed as an input, and none could be fed.
        overridable = self.model.native.ir_version >= 4 and value in self._input_set
        return self._stored(self.initializers[value.name], overridable)

    @cached_property
    def _input_set(self) -> frozenset[Value]:
        return frozenset(self.inputs)

    def _from_node(self, node: Node) -> Constant | None:
        for written in node.native.attribute:
            attribute = self.resolve(written)
            if attribute is None:
                return None
            content = attribute.t if written.name == "value" else _content(attribute)
            if isinstance(content, TensorProto | SparseTensorProto):
                return self._stored(content)
            if written.name in _LITERAL_DTYPES:
                array = np.array(content, _LITERAL_DTYPES[written.name])
                return Constant(array.dtype.name, array.shape, array.copy)
        return None

    def _stored(
        self, tensor: TensorProto | SparseTensorProto, overridable: bool = False
    ) -> Constant:
        place = self.model.folder, self.model.path
        if isinstance(tensor, TensorProto):
            code, read = tensor.data_type, partial(read_tensor, tensor, *place)
        else:
            code, read = tensor.values.data_type, partial(read_sparse, tensor, *place)
        return Constant(dtype_name(code) or "?", tuple(tensor.dims[:]), read, overridable)

    def attributes_of(self, node: Node) -> Mapping[str, object]:
        shown = {
            each.name: f"@{each.ref_attr_name}" if each.ref_attr_name else _display(_content(each))
            for each in node.native.attribute
        }
        if node.op == "Cast" and isinstance(code := shown.get("to"), int):
            shown["to"] = dtype_name(code) or code
        return shown

    def fingerprint_of(self, node: Node) -> Hashable | None:
        if node.bodies or node.op.startswith(_RANDOM):
            return None
        if node.callee or not defs.has(node.op, node.domain):
            return None
        native = node.native
        attributes = sorted(each.SerializeToString() for each in native.attribute)
        present = tuple(map(bool, native.input)), tuple(map(bool, native.output))
        return node.domain, node.op, present, tuple(attributes)

    def input_names_of(self, node: Node) -> tuple[str, ...]:
        if not defs.has(node.op, node.domain):
            return ()
        names = [each.name for each in defs.get_schema(node.op, domain=node.domain).inputs] or [""]
        # The last parameter of an op such as Concat takes any number of inputs.
        given = enumerate(node.native.input)
        return tuple(names[min(place, len(names) - 1)] for place, name in given if name)

    def module_of(self, node: Node) -> tuple[str, ...]:
        for entry in node.native.metadata_props:
            if entry.key == "pkg.torch.onnx.name_scopes":
                # Full dotted paths, outermost first, and then the op's own name.
                paths = list(filter(None, _QUOTED.findall(entry.value)[:-1]))
                outer = ["", *paths]
                return tuple(
                    path.removeprefix(f"{parent}.")
                    for parent, path in zip(outer, paths, strict=False)
                )
        return tuple(filter(None, node.native.name.split("/")[:-1]))


def _content(attribute: AttributeProto) -> object:
    return helper.get_attribute_value(attribute) if attribute.type else None


def _display(content: object) -> object:
    if isinstance(content, list):
        rest = ["…"] if len(content) > _LONGEST_ATTRIBUTE else []
        return [*map(_display, content[:_LONGEST_ATTRIBUTE]), *rest]
    if isinstance(content, bytes):
        return content.decode(errors="replace")
    if isinstance(content, float):
        return float(str(np.float32(content)))
    if isinstance(content, TensorProto):
        return f"{dtype_name(content.data_type)}{shape_text(content.dims)}"
    if isinstance(content, GraphProto):
        return f"graph of {len(content.node)} nodes"
    return content if isinstance(content, int | None) else type(content).__name__


def _common(constants: list[Constant | None]) -> Constant | None:
    """The constant that all callers pass, if they agree."""
    first = constants[0] if constants else None
    try:
        agree = first and all(each is first or (each and each.equals(first)) for each in constants)
    except ExplorerError:
        return None
    return first if agree else None
