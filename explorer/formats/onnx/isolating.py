"""One site as a model of its own, from `x` to its result, made of the nodes that it really has."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from explorer.dtypes import Array
from explorer.errors import CannotRunError
from explorer.formats.onnx.targets import first_opset
from explorer.formats.onnx.tensors import dtype_code
from explorer.formats.onnx.view import OnnxGraph
from explorer.graph import Node, Value
from explorer.patch import Edit, NewValue
from explorer.recognise.primitives import REARRANGE
from explorer.recognise.sites import Site

if TYPE_CHECKING:
    from explorer.formats.onnx.model import OnnxModel

# A multiplier or divisor is reached from the site's result through these alone.
_PRODUCT_OPS = frozenset({"Mul", "Div", "Reciprocal", "Neg", "Identity", "Cast"})
_FIRST_IR_WITH_PLAIN_INITIALIZERS = 4
_DEEPEST = 200


def isolated(model: OnnxModel, site: Site, edit: Edit | None) -> ModelProto:
    """The site as the model has it, or as `edit` makes it, on a 1-D array.

    Multipliers and divisors become 1, constants become scalars, and bfloat16 becomes float32.
    """
    part = _Part(site, edit)
    result = part.name_of(site.output, in_product=True, depth=0)
    x = helper.make_tensor_value_info("x", dtype_code(_runnable(site.dtype)), [None])
    graph = helper.make_graph(part.nodes, "site", [x], [], part.constants)
    graph.output.add(name=result)
    opset = part.graph.opset
    if edit:
        standard = (node.op for node in edit.nodes if not node.domain and node.op != "Constant")
        opset = max([opset, *(first_opset(op, "float32") or 0 for op in standard)])
    versions = {node.domain: 1 for node in part.nodes} | {"": opset}
    versions.pop("ai.onnx", None)
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid(*each) for each in versions.items()],
        ir_version=max(model.native.ir_version, _FIRST_IR_WITH_PLAIN_INITIALIZERS),
    )


def _runnable(dtype: str | None) -> str:
    return "float32" if dtype in (None, "bfloat16") else str(dtype)


class _Part:
    def __init__(self, site: Site, edit: Edit | None) -> None:
        assert site.match and isinstance(site.graph, OnnxGraph)
        self.site = site
        self.graph: OnnxGraph = site.graph
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._inputs = {site.match.input, *site.match.twins}
        self._last = edit.nodes[-1] if edit else site.root
        self._factors = Counter((*site.match.multipliers, *site.match.divisors))
        self._names: dict[Value, str] = {}

    def name_of(self, value: Value, in_product: bool, depth: int) -> str:
        # Counted, since x itself may be a multiplier once and the input elsewhere.
        if in_product and self._factors[value] > 0:
            self._factors[value] -= 1
            return self._constant(np.ones((), _runnable(value.dtype or self.site.dtype)))
        if value not in self._names:
            self._names[value] = self._define(value, in_product, depth)
        return self._names[value]

    def _define(self, value: Value, in_product: bool, depth: int) -> str:
        if value in self._inputs:
            return "x"
        if (constant := value.constant) and constant.uniform is not None:
            return self._constant(np.array(constant.uniform).astype(_runnable(constant.dtype)))
        node = self._last if value is self.site.output else value.producer
        if node is None or node.bodies or node.callee or depth > _DEEPEST:
            raise CannotRunError(f"Cannot run {self.site.id} alone: it needs `{value.name}`.")
        if node.op == "ConstantOfShape":
            given = [numpy_helper.to_array(each.t) for each in node.native.attribute]
            filler = np.asarray(given[0].flat[0] if given else np.float32(0))
            return self._constant(filler.astype(_runnable(filler.dtype.name)))
        if self._only_moves_elements(node):
            return self.name_of(node.inputs[0], in_product, depth + 1)
        in_product = in_product and node.op in _PRODUCT_OPS
        names = iter([self.name_of(each, in_product, depth + 1) for each in node.inputs])
        return self._copy(node, [next(names) if name else "" for name in node.native.input])

    def _only_moves_elements(self, node: Node) -> bool:
        is_new = node is self._last or isinstance(node.outputs[0], NewValue)
        formula = None if is_new else node.graph.formula_of(node)
        return node.op in ("Expand", "Reshape") or bool(formula and formula.op == REARRANGE)

    def _copy(self, node: Node, inputs: list[str]) -> str:
        assert isinstance(node.graph, OnnxGraph)
        attributes: dict[str, Any] = {}
        for written in node.native.attribute:
            if attribute := node.graph.resolve(written):
                attributes[written.name] = helper.get_attribute_value(attribute)
        name = self._node(node.op, inputs, node.domain, attributes)
        if node.op == "Cast" and attributes.get("to") == TensorProto.BFLOAT16:
            return self._node("Cast", [name], "", {"to": TensorProto.FLOAT})
        return name

    def _node(self, op: str, inputs: list[str], domain: str, attributes: dict[str, Any]) -> str:
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], domain=domain, **attributes))
        return name

    def _constant(self, number: Array) -> str:
        self.constants.append(numpy_helper.from_array(number, f"c{len(self.constants)}"))
        return self.constants[-1].name
