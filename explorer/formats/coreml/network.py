"""A NeuralNetwork's layers as a graph, and patching them in the protobuf.

Its blobs are variables: loops and branches write to a name again. Each write is a tensor here.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count
from operator import attrgetter
from typing import Any

from explorer.errors import ExplorerError
from explorer.formats.coreml.calls import Call, CallGraph, Pace, splice
from explorer.formats.coreml.formulas import ELEMENTWISE, formula_of
from explorer.formats.coreml.layers import ACTIVATION_KINDS, BINARY, call_of_layer, weights
from explorer.formats.coreml.library import schema
from explorer.graph import Constant, Formula, Node, TensorType, Value
from explorer.patch import Edit, Patch

_BODIES = {"branch": ("ifBranch", "elseBranch"), "loop": ("conditionNetwork", "bodyNetwork")}
_CONSTANTS = ("loadConstantND", "loadConstant")
_BROADCASTING = {op: kind for kind, op in BINARY.items() if kind.endswith("Broadcastable")}
_ACTIVATIONS = {op: kind for kind, op in ACTIVATION_KINDS.items()}


def _bodies(layer: Any) -> list[tuple[str, Any]]:
    kind = layer.WhichOneof("layer")
    if kind not in _BODIES:
        return []
    return [(field, getattr(getattr(layer, kind), field)) for field in _BODIES[kind]]


def _writes(layers: Iterable[Any]) -> Iterator[str]:
    for layer in layers:
        yield from layer.output[:]  # A slice is several times faster than protobuf's iteration.
        for _, body in _bodies(layer):
            yield from _writes(body.layers)


class NetworkGraph(CallGraph):
    """`outputs` may name what no layer writes, such as a classifier's label."""

    def __init__(
        self,
        id: str,
        network: Any,
        inputs: Mapping[str, TensorType],
        outputs: Sequence[str],
        pace: Pace,
        owner: Node | None = None,
    ) -> None:
        super().__init__(id, "body" if owner else "function" if id else "main", owner)
        self.network = network
        outer = owner.graph if owner and isinstance(owner.graph, NetworkGraph) else None
        self._outer = outer
        self._output_names = outputs
        self._writers: Counter[str] = (
            outer._writers if outer else Counter([*inputs, *_writes(network.layers)])
        )
        self._versions: dict[str, Iterator[int]] = {}
        self._latest: dict[str, Value] = {}
        self._blobs: dict[Value, str] = {}
        self._overwritten_at: dict[Value, int] = {}
        self._constants: dict[Value, Constant] = {}
        self._node_ids: set[str] = set()
        self._types = {self._write(name, None): given for name, given in inputs.items()}
        self.inputs = list(self._types)
        for layer in network.layers:
            pace.step(self)
            self._add(layer, pace)
        self.outputs = [self._latest[name] for name in outputs if name in self._latest]
        for value in self.outputs:
            value.is_output = True

    @cached_property
    def _readers(self) -> Counter[str]:
        """Of each blob, in the whole network. Only bodies need to know."""
        if self._outer:
            return self._outer._readers
        return Counter([*self._output_names, *_reads(self.network.layers)])

    def _write(self, blob: str, producer: Node | None) -> Value:
        name = blob
        if previous := self._latest.get(blob):
            self._overwritten_at[previous] = len(self.nodes)
            versions = self._versions.setdefault(blob, count(2))
            name = next(n for at in versions if (n := f"{blob}#{at}") not in self.values)
        value = self.values[name] = self._latest[blob] = Value(name, self, producer)
        self._blobs[value] = blob
        # Another turn of a loop, or another scope, may read it.
        value.is_output = self._writers[blob] > 1
        return value

    def _visible(self, blob: str) -> Value | None:
        return self._latest.get(blob) or (self._outer._visible(blob) if self._outer else None)

    def _add(self, layer: Any, pace: Pace) -> None:
        kind = layer.WhichOneof("layer") or "unknown"
        op = layer.activation.WhichOneof("NonlinearityType") if kind == "activation" else kind
        name = layer.name
        if not name or name in self._node_ids:
            name = f"{op}:{layer.output[0] if layer.output else ''}:{len(self.nodes)}"
        self._node_ids.add(name)
        node = Node(self.qualify(name), op or kind, self, len(self.nodes), layer)
        reads, writes = layer.input[:], layer.output[:]
        if kind in _BODIES:
            inner = list(dict.fromkeys(_writes([layer])))
            carried = [blob for blob in inner if self._visible(blob)]
            reads += carried
            writes = inner
            if (flag := layer.loop.conditionVar) and self._visible(flag):
                reads.append(flag)
            node.bodies = tuple(
                self._body(node, field, body, carried, pace) for field, body in _bodies(layer)
            )
        node.inputs = tuple([self._read(blob, node) for blob in reads])
        node.outputs = tuple([self._write(blob, node) for blob in writes])
        self.nodes.append(node)

    def _body(
        self, node: Node, field: str, body: Any, carried: list[str], pace: Pace
    ) -> NetworkGraph:
        shared = [blob for sibling in _bodies(node.native) for blob in _writes(sibling[1].layers)]
        own = set(_writes(body.layers))
        # What the other body wrote, a loop's condition for one, can be read here too.
        given = dict.fromkeys(
            [*carried, *(b for b in shared if b not in own)], TensorType("float32")
        )
        outputs = self._read_outside(body, own)
        return NetworkGraph(f"{node.id}/{field}", body, given, outputs, pace, node)

    def _read_outside(self, body: Any, written: set[str]) -> list[str]:
        inside = Counter(_reads(body.layers))
        return sorted(blob for blob in written if self._readers[blob] > inside[blob])

    def _read(self, blob: str, reader: Node) -> Value:
        value = self._visible(blob)
        if value is None:
            raise ExplorerError(f"{reader.id} reads {blob!r}, which no earlier layer writes.")
        value.consumers.append(reader)
        return value

    def is_taken(self, name: str) -> bool:
        return name in self._writers or name in self._node_ids

    def type_of(self, value: Value) -> TensorType:
        if value in self._types:
            return self._types[value]
        constant = self.constant_of(value)
        return TensorType("float32", constant.shape if constant else None)

    def dtype_of(self, value: Value) -> str | None:
        return "float32"

    def constant_of(self, value: Value) -> Constant | None:
        node = value.producer
        if node is None or node.op not in _CONSTANTS:
            return None
        if value not in self._constants:
            params = getattr(node.native, node.op)
            # No blob has rank 0, so [1] is this format's scalar, and it enlarges nothing.
            shape = () if list(params.shape) == [1] else params.shape
            self._constants[value] = weights(params.data, shape)
        return self._constants[value]

    def call_of(self, node: Node) -> Call | None:
        return call_of_layer(node.native, node.native.WhichOneof("layer"), node.inputs)

    def formula_of(self, node: Node) -> Formula | None:
        found = self.call_of(node) if len(node.outputs) == 1 else None
        return formula_of(found) if found and found.op in ELEMENTWISE else None

    def attributes_of(self, node: Node) -> Mapping[str, object]:
        kind = node.native.WhichOneof("layer")
        return dict(_settings(getattr(node.native, kind))) if kind else {}

    def fingerprint_of(self, node: Node) -> Hashable | None:
        if self.formula_of(node) is None:
            return None
        kind = node.native.WhichOneof("layer")
        return kind, getattr(node.native, kind).SerializeToString()

    def native_edit(self, edit: Edit) -> Edit:
        """Each call becomes a layer, which keeps its scalars to itself where it can."""
        for value in edit.reads():
            if self._overwritten_at.get(value, edit.root.index) < edit.root.index:
                raise ExplorerError(f"the blob `{self._blob(value)}` is overwritten on the way.")
        for node in edit.nodes:
            layer = schema("NeuralNetwork").NeuralNetworkLayer()
            node.inputs = _fill(layer, node.native)
            layer.name = node.id.removeprefix(self.qualify(""))
            layer.input.extend(map(self._blob, node.inputs))
            layer.output.append(self._blob(node.outputs[0]))
            node.native = layer
            node.op = layer.activation.WhichOneof("NonlinearityType") or layer.WhichOneof("layer")
        read = {value for node in edit.nodes for value in node.inputs}
        kept = [node for node in edit.nodes[:-1] if node.outputs[0] in read]
        return Edit(edit.root, (*kept, edit.nodes[-1]), edit.formula)

    def _blob(self, value: Value) -> str:
        assert isinstance(value.graph, NetworkGraph)
        return value.graph._blobs.get(value, value.name)

    def patch_copy(self, network: Any, patch: Patch, pace: Pace) -> None:
        def bodies_of(layer: Any) -> list[Any]:
            return [body for _, body in _bodies(layer)]

        splice(self, network, patch, pace, attrgetter("layers"), bodies_of, attrgetter("native"))


def _reads(layers: Iterable[Any]) -> Iterator[str]:
    for layer in layers:
        yield from layer.input
        if layer.loop.conditionVar:
            yield layer.loop.conditionVar
        for _, body in _bodies(layer):
            yield from _reads(body.layers)


def _settings(params: Any) -> Iterator[tuple[str, object]]:
    for field, value in params.ListFields():
        if field.enum_type and isinstance(value, int):
            yield field.name, field.enum_type.values_by_number.get(value, field).name
        elif field.message_type is None:
            yield field.name, value if isinstance(value, int | float | str | bytes) else list(value)
        elif field.message_type.name.startswith("Activation"):
            yield from _settings(value)


def _fill(layer: Any, call: Call) -> tuple[Value, ...]:
    """Give the layer its kind and settings. Returns the tensors that it reads."""
    op, x, y = call.op, call.args.get("x"), call.args.get("y")
    if op == "const":
        data = call.args["val"]
        layer.loadConstantND.shape.extend(data.shape or (1,))
        if data.dtype.kind == "f":
            layer.loadConstantND.data.floatValue.extend(data.ravel().tolist())
        return ()
    assert isinstance(x, Value)
    if op in ("add", "mul") and y and y.constant and y.constant.shape == ():
        (layer.add if op == "add" else layer.multiply).alpha = call.data("y")
    elif y and op in _BROADCASTING:
        getattr(layer, _BROADCASTING[op]).SetInParent()
        return x, y
    elif op in _ACTIVATIONS:
        params = getattr(layer.activation, _ACTIVATIONS[op])
        params.SetInParent()
        for name in call.args.keys() - {"x"}:
            setattr(params, name, call.data(name))
    elif op == "gelu":
        layer.gelu.mode = layer.gelu.GeluMode.Value(call.data("mode"))
    elif op == "erf":
        layer.erf.SetInParent()
    else:
        name = "SiLU" if op == "silu" else op
        raise ExplorerError(
            f"the NeuralNetwork format has no {name} layer. Convert to an ML Program to fuse it."
        )
    return (x,)
