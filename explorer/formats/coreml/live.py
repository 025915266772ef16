"""pymil's own objects as a graph, for work inside coremltools' pass pipeline."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from explorer.formats.coreml.calls import Argument, Call
from explorer.formats.coreml.library import coremltools
from explorer.formats.coreml.program import MilGraph, in_order, is_pure
from explorer.graph import Constant, Node, TensorType, Value
from explorer.patch import Patch


def builder() -> Any:
    return coremltools("converters.mil").Builder


def mil_types() -> Any:
    return coremltools("converters.mil.mil.types")


class LiveGraph(MilGraph):
    """A pymil function or block. Its names need not be distinct, so variables link the nodes."""

    def __init__(self, block: Any, owner: Node | None = None) -> None:
        super().__init__(block.name if owner else "", "body" if owner else "main", owner)
        outer = owner.graph if owner and isinstance(owner.graph, LiveGraph) else None
        self._value_of: dict[Any, Value] = outer._value_of if outer else {}
        self._variables: dict[Value, Any] = outer._variables if outer else {}
        self._constants: dict[Value, Constant] = {}
        self.inputs = self._define(block.inputs if owner else block.inputs.values(), None)
        for op in block.operations:
            node = Node(op.name, op.op_type, self, len(self.nodes), op)
            node.inputs = tuple(self.call_of(node).values())
            for value in node.inputs:
                value.consumers.append(node)
            node.bodies = tuple(LiveGraph(body, node) for body in op.blocks)
            node.outputs = tuple(self._define(op.outputs, node))
            self.nodes.append(node)
        self.outputs = [self._value_of[var] for var in block.outputs]
        for value in self.outputs:
            value.is_output = True

    def _define(self, variables: Iterable[Any], producer: Node | None) -> list[Value]:
        defined = []
        for var in variables:
            value = self.values[var.name] = self._value_of[var] = Value(var.name, self, producer)
            self._variables[value] = var
            defined.append(value)
        return defined

    def call_of(self, node: Node) -> Call:
        if isinstance(node.native, Call):
            return node.native
        given, known = node.native.inputs, self._value_of
        args: dict[str, Argument] = {}
        for name in in_order(*given):
            if isinstance(given[name], list | tuple):
                args[name] = tuple(known[var] for var in given[name])
            elif given[name] in known:
                args[name] = known[given[name]]
        return Call(node.op, args)

    def is_taken(self, name: str) -> bool:
        return name in self.values

    def type_of(self, value: Value) -> TensorType:
        var, types = self._variables[value], mil_types()
        if not (types.is_tensor(var.sym_type) or types.is_primitive(var.sym_type)):
            return TensorType()
        sizes = (int(size) if isinstance(size, int | np.integer) else None for size in var.shape)
        return TensorType(types.builtin_to_string(var.dtype).replace("fp", "float"), tuple(sizes))

    def constant_of(self, value: Value) -> Constant | None:
        if value not in self._constants and value.producer and value.producer.op == "const":
            var = self._variables[value]
            dtype = value.dtype or "object"
            self._constants[value] = Constant(dtype, np.shape(var.val), lambda: np.asarray(var.val))
        return self._constants.get(value)

    def fingerprint_of(self, node: Node) -> Hashable | None:
        return (node.op, *self.call_of(node).args) if is_pure(node) else None

    def rewrite(self, patch: Patch) -> None:
        """Apply the patch to the pymil objects themselves. This view is stale afterwards."""
        variables, nodes = dict(self._variables), list(self.walk())
        # Outer scopes first, and each entered once: leaving a pymil block walks all of it.
        for graph in dict.fromkeys(node.graph for node in nodes):
            with graph.nodes[0].native.enclosing_block:
                for root in (node for node in graph.nodes if node in patch.edits):
                    _replace(root, patch.current(root), variables)
        for node in reversed(nodes):
            if node in patch.edits or node in patch.removed:
                node.native.enclosing_block.remove_ops([node.native])


def _replace(root: Node, nodes: Iterable[Node], variables: dict[Value, Any]) -> None:
    op, result = root.native, root.outputs[0]
    old = variables[result]
    for node in nodes:
        value = node.outputs[0]
        variables[value] = build(node.native, variables, name=value.name, before_op=op)
    op.enclosing_block.replace_uses_of_var_after_op(op, old, variables[result])


def build(call: Call, variables: dict[Value, Any], dtype: str = "float32", **options: Any) -> Any:
    """Add a call to the open pymil block. Its plain numbers are of `dtype`."""

    def argument(given: Argument) -> Any:
        if isinstance(given, Call):
            return build(given, variables, dtype)
        if isinstance(given, Value):
            return variables[given]
        data = np.asarray(given, dtype if isinstance(given, float) else None)
        return str(data) if data.dtype.kind == "U" else data[()]

    args = {name: argument(given) for name, given in call.args.items()}
    return getattr(builder(), call.op)(**args, **options)


def placeholder(given: TensorType) -> Any:
    """An input of a float type. Core ML has no scalar inputs, so one becomes a vector of one."""
    new_symbol = coremltools("converters.mil.mil").get_new_symbol
    shape = [size if isinstance(size, int) else new_symbol() for size in given.shape or (1,)]
    dtype = mil_types().string_to_builtin((given.dtype or "float32").replace("float", "fp"))
    return builder().placeholder(shape=shape, dtype=dtype)


def program_of(function: Any) -> Any:
    program = coremltools("converters.mil").Program()
    program.add_function("main", function)
    return program


def new_function(inputs: dict[str, Any]) -> Any:
    """For iOS 16, the first with float16 inputs. Use it in a `with` to add ops."""
    return coremltools("converters.mil.mil").Function(inputs, coremltools().target.iOS16)
