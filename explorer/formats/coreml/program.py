"""An ML Program's functions and blocks as graphs, and patching them in the protobuf."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from explorer.errors import ExplorerError
from explorer.formats.coreml import tensors
from explorer.formats.coreml.calls import Call, CallGraph, Pace, splice
from explorer.formats.coreml.formulas import ELEMENTWISE, formula_of
from explorer.formats.coreml.library import schema
from explorer.formats.elementwise import keeps_shape
from explorer.graph import Constant, Formula, Node, TensorType, Value
from explorer.patch import Patch

BLOCK_LABELS = {"cond": ("true", "false"), "while_loop": ("cond", "body")}
_VARIADIC = {"values", "loop_vars", "ref_tensors"}
_IMPURE = ("random_", "read_state", "write_state", "custom_layer", "list_", "make_list", "const")


@lru_cache(maxsize=1024)
def in_order(*parameters: str) -> tuple[str, ...]:
    """The data comes first. A protobuf map has no order of its own."""
    return tuple(sorted(parameters, key=lambda name: (name != "x", name != "y", name)))


def is_pure(node: Node) -> bool:
    return not node.bodies and not node.op.startswith(_IMPURE)


def block_of(function: Any) -> Any:
    if function.opset not in function.block_specializations:
        raise ExplorerError(f"a function has no block for its opset, {function.opset!r}.")
    return function.block_specializations[function.opset]


class MilGraph(CallGraph):
    """A graph of MIL ops, in a protobuf or in pymil."""

    @abstractmethod
    def call_of(self, node: Node) -> Call: ...

    def formula_of(self, node: Node) -> Formula | None:
        if node.op not in ELEMENTWISE or len(node.outputs) != 1:
            return None
        formula = formula_of(self.call_of(node), node.outputs[0].dtype)
        if formula and node.op == "reshape" and keeps_shape(node.inputs[0], node.outputs[0]):
            return Formula("identity", formula.args)
        return formula

    def attributes_of(self, node: Node) -> Mapping[str, object]:
        """MIL has no attributes: an op's settings are constant inputs."""
        return {}

    def input_names_of(self, node: Node) -> tuple[str, ...]:
        return tuple(
            name
            for name, argument in self.call_of(node).args.items()
            for each in (argument if isinstance(argument, tuple) else (argument,))
            if isinstance(each, Value)
        )


class ProgramGraph(MilGraph):
    """`folder` is where the weights files are found."""

    def __init__(
        self,
        id: str,
        block: Any,
        inputs: Iterable[Any],
        folder: Path | None,
        pace: Pace,
        owner: Node | None = None,
    ) -> None:
        super().__init__(id, "body" if owner else "function" if id else "main", owner)
        self.folder = folder
        outer = owner.graph if owner else None
        self._names: set[str] = outer._names if isinstance(outer, ProgramGraph) else set()
        self._declared: dict[Value, Any] = {}
        self._inline: dict[Value, Any] = {}
        self._types: dict[Value, TensorType] = {}
        self._constants: dict[Value, Constant | None] = {}
        self._parameters: list[tuple[str, ...]] = []
        self._node_ids: set[str] = set()
        self.inputs = [self._define(each.name, each, None) for each in inputs]
        for operation in block.operations:
            pace.step(self)
            self._add(operation, pace)
        self.outputs = [self._resolve(name, "the block") for name in block.outputs]
        for value in self.outputs:
            value.is_output = True
        self._names.update(self.values)

    def _define(self, name: str, declared: Any, producer: Node | None) -> Value:
        if name in self.values:
            raise ExplorerError(f"the tensor {name!r} is defined twice.")
        value = self.values[name] = Value(name, self, producer)
        self._declared[value] = declared
        return value

    def _resolve(self, name: str, reader: str) -> Value:
        value = self.values.get(name) or self.lookup(name)
        if value is None:
            raise ExplorerError(f"{reader} reads {name!r}, which no earlier op defines.")
        return value

    def _add(self, operation: Any, pace: Pace) -> None:
        op, index = operation.type, len(self.nodes)
        results = [(each.name, each) for each in operation.outputs]
        place = results[0][0] if results else str(index)
        name = _name_of(operation)
        if not name or name in self._node_ids:
            name = f"{op}:{place}"
        self._node_ids.add(name)
        node = Node(self.qualify(name), op, self, index, operation)
        self._parameters.append(() if op == "const" else self._bind(node, place))
        if op != "const" and operation.blocks:
            labels = dict(enumerate(BLOCK_LABELS.get(op, ())))
            node.bodies = tuple(
                ProgramGraph(
                    f"{self.qualify(place)}/{labels.get(at, at)}",
                    each,
                    each.inputs,
                    self.folder,
                    pace,
                    node,
                )
                for at, each in enumerate(operation.blocks)
            )
        node.outputs = tuple([self._define(name, each, node) for name, each in results])
        self.nodes.append(node)

    def _bind(self, node: Node, place: str) -> tuple[str, ...]:
        """Gives the node its inputs. Returns the parameter that each is for."""
        inputs: list[Value] = []
        parameters = []
        given = node.native.inputs
        for parameter in in_order(*given):
            for binding in given[parameter].arguments:
                if name := binding.name:
                    value = self._resolve(name, node.id)
                else:
                    value = self._define(f"{place}:{parameter}:{len(inputs)}", binding.value, None)
                    self._inline[value] = binding.value
                value.consumers.append(node)
                inputs.append(value)
                parameters.append(parameter)
        node.inputs = tuple(inputs)
        return tuple(parameters)

    def is_taken(self, name: str) -> bool:
        return name in self._names

    def type_of(self, value: Value) -> TensorType:
        if value not in self._types:
            self._types[value] = tensors.type_of(self._declared[value].type)
        return self._types[value]

    def dtype_of(self, value: Value) -> str | None:
        return tensors.dtype_of(self._declared[value].type)

    def stored(self, value: Value) -> Any:
        """The protobuf of a constant of any type, or None."""
        node = value.producer
        return node.native.attributes.get("val") if node else self._inline.get(value)

    def constant_of(self, value: Value) -> Constant | None:
        if value.producer and value.producer.op != "const":
            return None
        if value not in self._constants:
            stored = self.stored(value)
            found = None if stored is None else tensors.constant_of(stored, self.folder)
            self._constants[value] = found
        return self._constants[value]

    def call_of(self, node: Node) -> Call:
        if isinstance(node.native, Call):
            return node.native
        args: dict[str, Any] = {}
        for parameter, value in zip(self._parameters[node.index], node.inputs, strict=True):
            args[parameter] = (*args.get(parameter, ()), value) if parameter in _VARIADIC else value
        if node.op.startswith("constexpr_"):
            # Before iOS 18, compressed weights are attributes.
            for name, stored in node.native.attributes.items():
                if name != "name":
                    args[name] = tensors.constant_of(stored, self.folder)
        return Call(node.op, args)

    def fingerprint_of(self, node: Node) -> Hashable | None:
        return (node.op, *self._parameters[node.index]) if is_pure(node) else None

    def patch_copy(self, function: Any, patch: Patch, pace: Pace) -> None:
        operations, blocks = attrgetter("operations"), attrgetter("blocks")
        splice(self, block_of(function), patch, pace, operations, blocks, _operation_of)


def _name_of(operation: Any) -> str:
    name = operation.attributes.get("name")
    texts = () if name is None else name.immediateValue.tensor.strings.values
    return texts[0] if texts else ""


def _operation_of(node: Node) -> Any:
    """The protobuf of a replacement's node."""
    call: Call = node.native
    operation = schema("MIL").Operation(type=call.op)
    tensors.write_text(operation.attributes["name"], node.id.removeprefix(node.graph.qualify("")))
    assert call.type
    tensors.write_type(operation.outputs.add(name=node.outputs[0].name).type, call.type)
    for parameter, argument in call.args.items():
        if not isinstance(argument, Value):
            tensors.write_value(operation.attributes[parameter], np.asarray(argument))
        elif isinstance(argument.graph, ProgramGraph) and argument in argument.graph._inline:
            inline = argument.graph._inline[argument]
            operation.inputs[parameter].arguments.add().value.CopyFrom(inline)
        else:
            operation.inputs[parameter].arguments.add(name=argument.name)
    return operation


def stored_blobs(block: Any) -> Iterator[Any]:
    """Every reference to a weights file."""
    for operation in block.operations:
        op = operation.type
        if op == "const":
            stored = [operation.attributes.get("val")]
        elif op.startswith("constexpr_"):
            stored = list(operation.attributes.values())
            stored += [b.value for each in operation.inputs.values() for b in each.arguments]
        else:
            for nested in operation.blocks:
                yield from stored_blobs(nested)
            continue
        for each in stored:
            if each is not None and each.HasField("blobFileValue"):
                yield each.blobFileValue
