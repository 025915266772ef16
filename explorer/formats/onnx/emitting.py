"""Builds the ONNX nodes of one edit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import defs, helper, numpy_helper

from explorer.dtypes import Array
from explorer.errors import ExplorerError
from explorer.formats.onnx.formulas import DIRECT
from explorer.formats.onnx.targets import fused_op
from explorer.formats.onnx.tensors import dtype_code
from explorer.formats.onnx.view import OnnxGraph
from explorer.graph import Constant, Formula, Node, Value
from explorer.patch import Edit, NewValue
from explorer.recognise.activations import ACTIVATIONS
from explorer.recognise.sites import Site

if TYPE_CHECKING:
    from explorer.formats.onnx.model import OnnxModel

_OPS = {primitive: op for op, (primitive, _) in DIRECT.items()} | {"min": "Min", "max": "Max"}
_INTEGER_CONSTANTS_OPSET = 9


class Builder:
    """Collects nodes in order; `finish` gives the last one the root's place and output.

    Constants become Constant nodes, which are valid in functions and at every IR version.
    """

    def __init__(self, model: OnnxModel, root: Node) -> None:
        assert isinstance(root.graph, OnnxGraph)
        self.model = model
        self.root = root
        self.opset = root.graph.opset
        self._nodes: list[Node] = []
        self._names: set[str] = set()
        self._results: dict[Formula, Value] = {}

    def op(
        self,
        op_type: str,
        *inputs: Value | None,
        domain: str = "",
        dtype: str | None = None,
        shaped_like: Value | None = None,
        **attributes: Any,
    ) -> Value:
        """None omits an optional input. The result has the first input's dtype unless told."""
        node = self._node(op_type, inputs, domain, attributes)
        dtype = dtype or next((value.dtype for value in node.inputs), None)
        node.outputs = (NewValue(node.native.output[0], node, dtype, shaped_like),)
        return node.outputs[0]

    def constant(self, array: Array) -> Value:
        node = self._node("Constant", (), "", {"value": numpy_helper.from_array(array)})
        constant = Constant(array.dtype.name, array.shape, array.copy)
        node.outputs = (NewValue(node.native.output[0], node, constant.dtype, constant=constant),)
        return node.outputs[0]

    def scalar(self, number: float, like: Value) -> Value:
        """A number in `like`'s dtype, even in a function that is called with several."""
        dtype = like.dtype or self.root.outputs[0].dtype
        if dtype:
            return self.constant(np.array(number, dtype))
        self.require("CastLike", f"a constant of `{like.name}`'s unknown dtype")
        return self.op("CastLike", self.constant(np.array(number, np.float32)), like)

    def require(self, op_type: str, purpose: str) -> None:
        if not defs.has(op_type, self.opset):
            raise ExplorerError(
                f"{self.root.outputs[0].id}: {purpose} needs {op_type}, which opset {self.opset} "
                "does not have."
            )

    def formula(self, formula: Formula, target: str = "onnxruntime") -> Value:
        """Nodes for a formula. An activation in it becomes the target's fused op."""
        if formula not in self._results:
            self._results[formula] = self._emit(formula, target)
        return self._results[formula]

    def _emit(self, formula: Formula, target: str) -> Value:
        made = [self.formula(a, target) if isinstance(a, Formula) else a for a in formula.args]
        x = next(arg for arg in made if isinstance(arg, Value))
        if formula.op in ACTIVATIONS:
            fused = fused_op(self.model, self.root, formula, x.dtype, target)
            attributes: dict[str, Any] = dict(fused.attributes)
            return self.op(fused.name, x, domain=fused.domain, shaped_like=x, **attributes)
        if formula.op == "cast":
            assert formula.dtype
            to = dtype_code(formula.dtype)
            return self.op("Cast", x, dtype=formula.dtype, shaped_like=x, to=to)
        if formula.op == "broadcast":
            assert formula.shape is not None
            return self._broadcast(x, formula.shape)
        if formula.op == "hard_sigmoid":
            return self.op("HardSigmoid", x, shaped_like=x, alpha=made[1], beta=made[2])
        self.require(_OPS[formula.op], "this spelling")
        inputs = [arg if isinstance(arg, Value) else self.scalar(arg, x) for arg in made]
        return self.op(_OPS[formula.op], *inputs, shaped_like=x)

    def finish(self, formula: Formula | None = None) -> Edit:
        last, root = self._nodes[-1], self.root
        last.outputs = root.outputs
        last.native.output[0] = root.outputs[0].name
        last.native.metadata_props.extend(root.native.metadata_props)
        if root.native.doc_string:
            last.native.doc_string = root.native.doc_string
        return Edit(root, tuple(self._nodes), formula)

    def _broadcast(self, x: Value, shape: tuple[int, ...]) -> Value:
        if self.opset >= _INTEGER_CONSTANTS_OPSET:
            return self.op("Expand", x, self.constant(np.array(shape, np.int64)))
        return self.op("Mul", x, self.constant(np.ones(shape, x.dtype or "float32")))

    def _node(
        self, op_type: str, inputs: tuple[Value | None, ...], domain: str, attributes: Any
    ) -> Node:
        root = self.root
        for value in inputs:
            if value and not isinstance(value, NewValue):
                self._require_visible(value)
        output = self._fresh(f"{root.outputs[0].name}__{op_type}")
        name = self._fresh(f"{root.id}__{op_type}") if root.id == root.native.name else None
        names = [value.name if value else "" for value in inputs]
        native = helper.make_node(
            op_type, names, [output], name, None, domain or None, **attributes
        )
        node_id = name or root.graph.qualify(f"{op_type}:{output}")
        node = Node(node_id, op_type, root.graph, root.index, native, domain)
        node.inputs = tuple(filter(None, inputs))
        self._nodes.append(node)
        return node

    def _require_visible(self, value: Value) -> None:
        if self.root.graph.lookup(value.name) is not value:
            raise ExplorerError(
                f"{self.root.outputs[0].id}: its input `{value.name}` is hidden by a tensor of the "
                "same name in the subgraph."
            )

    def _fresh(self, stem: str) -> str:
        name, count = stem, 0
        while name in self._names or name in self.model.reserved_names:
            count += 1
            name = f"{stem}_{count}"
        self._names.add(name)
        return name


def edit(model: OnnxModel, site: Site, formula: Formula, target: str) -> Edit:
    builder = Builder(model, site.root)
    builder.formula(site.around(formula), target)
    return builder.finish(formula)
