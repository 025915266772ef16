"""Cuts a site out of its model, with only what bears on its fusion and none of the weights."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from explorer.backends.onnxruntime.convolutions import convolution_before
from explorer.backends.onnxruntime.folding import LARGEST_SHARED
from explorer.backends.onnxruntime.kernels import is_expanded_early, unwrapped
from explorer.backends.onnxruntime.simplified import Simplified
from explorer.backends.onnxruntime.standing import Standing
from explorer.dtypes import FLOATS
from explorer.formats.onnx.targets import first_opset
from explorer.formats.onnx.tensors import all_graphs, dtype_code
from explorer.formats.onnx.view import OnnxGraph
from explorer.graph import Constant, Dim, Node, TensorType, Value
from explorer.progress import tracked
from explorer.recognise.constants import Number
from explorer.recognise.sites import Reason

_LONGEST_LITERAL = 32
_FILL_OPSET = 9
_STAND_IN_WEIGHT = 0.125
_MOST_STAND_INS = 2
# A wide node brings many inputs, of which only the first are searched for an equal.
_MOST_COMPARED = 32
_STAGE = "Cutting out the site"
_USUAL_SHAPE = (1, 16)
_BROADCASTING = ("Add", "Sub", "Mul", "Div")


class Excerpt:
    """A site, and the nodes that its reasons name.

    Those upstream are copied, with made-up weights. Those that only read get a Neg in their place.
    `type_of` gives the type of each tensor that becomes an input.
    """

    def __init__(
        self,
        view: Simplified,
        place: Standing,
        reasons: Iterable[Reason] = (),
        type_of: Callable[[Value], TensorType] = lambda value: value.type,
    ) -> None:
        self._view = view
        self._place = place
        self._type_of = type_of
        self._root = place.nodes[-1]
        groups = view.merging.twins(place.nodes).values()
        self._twins = [twin for group in groups for twin in group.nodes if twin not in place.nodes]
        x = place.x if place.activation == "hardswish" else None
        convolution = convolution_before(view, x) if x else []
        self._own = {*place.nodes, *self._twins, *convolution}
        # An input shows as well as any other op that x does not come from a Conv.
        telling = (each for each in reasons if convolution or each.code != "needs-convolution")
        self._blamed = {node for each in telling for node in each.nodes}
        self._scope = view.scope(self._root)
        # A subgraph is kept where it is part of the cause.
        self._in_branch = self._scope.owner is not None and (
            view.dtype(self._root.outputs[0]) == "float16"
            or any(view.scope(node) is not self._scope for node in place.nodes)
        )
        self._names: dict[Value, str] = {}
        self._taken: set[tuple[str, str]] = set()
        self._copied: dict[Node, None] = {}
        self._graph = onnx.GraphProto(name="reproducer")
        self._branch = onnx.GraphProto(name="then")
        self._variables: list[Value] = []
        self._condition: str | None = None

    def build(self, second_round: bool = False) -> onnx.ModelProto:
        """`second_round` adds a float16 constant, with which onnxruntime fuses a second time."""
        result = self._root.outputs[0]
        name, graph = self._name(result), self._home(self._root)
        minds_output = self._place.activation in ("gelu_tanh", "hardswish")
        if minds_output and self._view.exported_as(result) is None:
            name = self._add(graph, "Neg", [name], "next")
        self._export(graph, name, result)
        for twin in self._twins:
            if twin.id in self._blamed:
                self._name(twin.outputs[0])
        for node in tracked(self._copied, _STAGE):
            if node is not self._root and not self._view.constants.is_static(node.outputs[0]):
                self._add_other_uses(node)
        self._add_constant_readers(second_round)
        if self._in_branch:
            self._add_if(self._branch)
        return self._model()

    def _home(self, node: Node) -> onnx.GraphProto:
        inside = self._in_branch and self._view.scope(node) is self._scope
        return self._branch if inside else self._graph

    def _fresh(self, name: str, kind: str = "tensor") -> str:
        while (kind, name) in self._taken:
            name += "_"
        self._taken.add((kind, name))
        return name

    def _name(self, value: Value) -> str:
        """The tensor's name in the excerpt, which gets whatever yields it."""
        value = self._view.argument(value) or value
        if value not in self._names:
            node = self._view.patch.producer(value)
            if self._view.argument(value):
                return self._name(value)
            if value.constant:
                self._names[value] = self._constant(value, value.constant)
            elif number := self._picked_from_table(value):
                data = np.full(number.shape, number.value, value.dtype)
                self._names[value] = self._store(self._fresh(value.name), data)
            elif node and self._belongs(node):
                self._copy(node)
            else:
                self._names[value] = self._variable(value)
        return self._names[value]

    def _picked_from_table(self, value: Value) -> Number | None:
        """One entry of a table stands in its place, since the others are weights."""
        node, constants = self._view.patch.producer(value), self._view.constants
        is_picked = node and node.op == "Gather" and value in self._operands
        return constants.scalar(value) if is_picked else None

    def _belongs(self, node: Node) -> bool:
        if node.bodies or unwrapped(node).callee:
            return False
        is_static = self._view.constants.is_static(node.outputs[0])
        is_named = node in self._own or node.id in self._blamed
        return is_named or is_static or node.op == "Shape" or self._is_idle(node)

    def _is_idle(self, node: Node) -> bool:
        """Dropped, but it leads to a node that matters."""
        given = self._view.forwarded(node)
        behind = self._view.producer(given) if given else None
        return behind is not None and (behind in self._own or behind.id in self._blamed)

    def _copy(self, node: Node) -> None:
        inner = unwrapped(node)
        assert isinstance(inner.graph, OnnxGraph)
        given = iter(node.inputs)
        inputs = [name and self._name(next(given)) for name in tracked(node.native.input, _STAGE)]
        self._names |= {value: self._fresh(value.name) for value in node.outputs}
        results = iter(node.outputs)
        outputs = [name and self._names[next(results)] for name in node.native.output]
        name = node.native.name and self._fresh(node.native.name, "node")
        copy = self._home(node).node.add(op_type=inner.op, input=inputs, output=outputs)
        copy.MergeFrom(NodeProto(name=name or None, domain=inner.domain or None))
        for written in inner.native.attribute:
            if attribute := inner.graph.resolve(written):
                copy.attribute.append(attribute)
                copy.attribute[-1].name = written.name
        self._copied[node] = None

    def _variable(self, value: Value) -> str:
        for earlier in self._variables[:_MOST_COMPARED]:
            if self._view.same(earlier, value):
                return self._names[earlier]
        self._variables.append(value)
        name = self._fresh(value.name)
        if value not in self._need_producers or not self._view.producer(value):
            self._graph.input.append(self._info(name, value))
            return name
        self._graph.input.append(self._info(self._fresh("input"), value))
        home = (
            self._home(self._root) if self._view.scope(self._root) is value.graph else self._graph
        )
        home.node.add(op_type="Neg", input=[self._graph.input[-1].name], output=[name])
        return name

    @cached_property
    def _need_producers(self) -> set[Value]:
        """An op such as x * 1, or a pair of casts, is dropped only if a node yields x."""
        idle = (n for n in tracked(self._own, _STAGE) if self._view.forwarded(n) or n.op == "Cast")
        return {value for node in idle for value in node.inputs}

    def _info(self, name: str, like: Value) -> ValueInfoProto:
        code = dtype_code(self._view.dtype(like) or "float32")
        return helper.make_tensor_value_info(name, code, self._shape(like))

    def _shape(self, value: Value) -> tuple[Dim, ...]:
        """What the model leaves open must still fit the constants that it is combined with."""
        known = self._type_of(value).shape
        dims = list(_USUAL_SHAPE if known is None else known)
        if known is not None and all(isinstance(dim, int) for dim in known):
            return known
        readers = (node for node in self._view.readers([value]) if node.op in _BROADCASTING)
        for operand in (each for node in readers for each in node.inputs):
            sizes = self._view.constants.shape(operand) if operand.constant else None
            for place, size in enumerate(reversed(sizes or ()), 1):
                if known is None and place > len(dims):
                    dims.insert(0, 1)
                is_open = place <= len(dims) and (
                    known is None or not isinstance(dims[-place], int)
                )
                if is_open and size != 1:
                    dims[-place] = size
        return tuple(dims)

    def _constant(self, value: Value, constant: Constant) -> str:
        """Shapes, switches and a site's own uniform constants stay. All else is made up."""
        name = self._fresh(value.name)
        is_index = constant.dtype == "int64" and constant.size <= LARGEST_SHARED
        is_switch = not constant.shape and constant.dtype not in FLOATS
        is_operand = value in self._operands
        number = constant.uniform if is_operand or constant.size == 1 else None
        if is_index or is_switch or (constant.size == 1 and (is_operand or number in (0, 1))):
            data = constant.read()
        elif is_operand and number is None:
            data = np.linspace(1, 2, constant.size).reshape(constant.shape)
        else:
            number = number if is_operand else None
            data = np.broadcast_to(_STAND_IN_WEIGHT if number is None else number, constant.shape)
            is_long = constant.size > _LONGEST_LITERAL and not constant.overridable
            if is_long and self._opset() >= _FILL_OPSET:
                shape = self._store(self._fresh(f"{name}_shape"), np.array(data.shape, np.int64))
                fill = numpy_helper.from_array(np.array([data.flat[0]]).astype(constant.dtype))
                self._graph.node.append(
                    helper.make_node("ConstantOfShape", [shape], [name], value=fill)
                )
                return name
        if constant.overridable:
            self._graph.input.append(self._info(name, value))
        return self._store(name, data.astype(constant.dtype))

    @cached_property
    def _operands(self) -> set[Value]:
        """The constants of the site and its twins, and all that those are computed from."""
        constants = self._view.constants
        nodes = tracked((*self._place.nodes, *self._twins), _STAGE)
        given = tracked({each for node in nodes for each in node.inputs}, _STAGE)
        return {each for v in given if constants.is_static(v) for each in constants.ancestry(v)}

    def _store(self, name: str, data: np.ndarray) -> str:
        self._graph.initializer.append(numpy_helper.from_array(data, name))
        return name

    def _add(self, graph: onnx.GraphProto, op: str, inputs: Iterable[str], stem: str) -> str:
        result = self._fresh(stem)
        graph.node.add(op_type=op, input=inputs, output=[result])
        return result

    def _export(self, graph: onnx.GraphProto, name: str, like: Value) -> None:
        """Inference gives it a shape later."""
        if all(each.name != name for each in graph.output):
            code = dtype_code(self._view.dtype(like) or "float32")
            graph.output.append(helper.make_tensor_value_info(name, code, None))

    def _add_other_uses(self, node: Node) -> None:
        value, graph = node.outputs[0], self._home(node)
        name = self._names[value]
        if self._view.is_exported(value) and node.id in self._blamed:
            self._export(graph, name, value)
        if self._view.forwarded(node):
            return
        readers = dict.fromkeys(self._view.readers([value]))
        others = [each for each in readers if each.id in self._blamed and each not in self._copied]
        for reader in others[:_MOST_STAND_INS]:
            nested = self._view.scope(reader) is not self._view.scope(node)
            home = onnx.GraphProto(name="then") if nested else graph
            stem = reader.outputs[0].name if reader.outputs else "other"
            self._export(home, self._add(home, "Neg", [name], stem), value)
            if reader.native.name:
                home.node[-1].name = self._fresh(reader.native.name, "node")
            if nested:
                self._add_if(home, graph)

    def _add_constant_readers(self, second_round: bool) -> None:
        """Whether a float16 constant has one reader decides whether it is widened."""
        halves = [value for value in self._variables if self._view.dtype(value) == "float16"]
        constants = [
            v for v in self._names if self._view.constants.scalar(v) and v.dtype == "float16"
        ]
        readers = {node.id for node in self._copied}
        if not halves:
            return
        if constants and not readers.issuperset(self._blamed):
            operand = self._names[constants[-1]]
        elif second_round and not constants:
            operand = self._store(self._fresh("bias"), np.array(_STAND_IN_WEIGHT, np.float16))
        else:
            return
        if self._in_branch and constants:
            return
        other = self._fresh("other_input")
        self._graph.input.append(self._info(other, halves[0]))
        self._export(
            self._graph, self._add(self._graph, "Add", [other, operand], "other"), halves[0]
        )

    def _add_if(self, branch: onnx.GraphProto, graph: onnx.GraphProto | None = None) -> None:
        graph = graph or self._graph
        if self._condition is None:
            self._condition = self._fresh("condition")
            info = helper.make_tensor_value_info(self._condition, TensorProto.BOOL, [])
            self._graph.input.append(info)
        otherwise, results = onnx.GraphProto(name="else"), []
        for info in branch.output:
            name, code = self._fresh("otherwise"), info.type.tensor_type.elem_type
            x = self._graph.input[0].name
            otherwise.node.append(helper.make_node("Cast", [x], [name], to=code))
            otherwise.output.add(name=name, type=info.type)
            results.append(graph.output.add(name=self._fresh("chosen"), type=info.type).name)
        branches = {"then_branch": branch, "else_branch": otherwise}
        graph.node.append(helper.make_node("If", [self._condition], results, **branches))

    def _opset(self) -> int:
        assert isinstance(self._root.graph, OnnxGraph)
        needed = (first_opset(n.op, n.outputs[0].dtype) for n in self._place.nodes if not n.domain)
        return (
            max([self._root.graph.opset, *filter(None, needed)])
            if self._place.op
            else self._root.graph.opset
        )

    def _model(self) -> onnx.ModelProto:
        assert isinstance(self._root.graph, OnnxGraph)
        source = self._root.graph.model.native
        versions = {each.domain: each.version for each in source.opset_import}
        domains = dict.fromkeys(filter(None, (unwrapped(node).domain for node in self._copied)))
        imports = [helper.make_opsetid(domain, versions.get(domain, 1)) for domain in domains]
        imports.insert(0, helper.make_opsetid("", self._opset()))
        ir_version = max(helper.find_min_ir_version_for(imports[:1], ignore_unknown=True), 4)
        model = helper.make_model(self._graph, opset_imports=imports, ir_version=ir_version)
        if any(
            node.op in ("CastLike", "Swish") and is_expanded_early(node) for node in self._copied
        ):
            body = [helper.make_node("Identity", ["x"], ["y"])]
            model.functions.append(
                helper.make_function("local", "Any", ["x"], ["y"], body, imports)
            )
            model.opset_import.append(helper.make_opsetid("local", 1))
        with suppress(onnx.shape_inference.InferenceError):
            model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        for graph in all_graphs(model):
            del graph.value_info[:]
        # Inference knows none of onnxruntime's own ops, which keep their input's shape.
        for info in model.graph.output:
            if not info.type.tensor_type.HasField("shape") and model.graph.input:
                info.type.tensor_type.shape.CopyFrom(model.graph.input[0].type.tensor_type.shape)
        return model
