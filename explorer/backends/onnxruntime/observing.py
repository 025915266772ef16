"""Runs onnxruntime's optimizer, and finds each site again in the graph that it saves."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import onnxruntime as ort

from explorer.backends.base import Finding
from explorer.backends.onnxruntime.convolutions import convolution_before
from explorer.backends.onnxruntime.kernels import unwrapped
from explorer.backends.onnxruntime.merging import Twins
from explorer.backends.onnxruntime.patterns import is_passage
from explorer.backends.onnxruntime.simplified import Simplified
from explorer.backends.onnxruntime.standing import Standing, eliminated
from explorer.errors import CannotRunError
from explorer.formats.onnx.model import OnnxModel
from explorer.formats.onnx.sessions import open_session
from explorer.formats.onnx.tensors import all_nodes, bodies_of
from explorer.formats.stamps import require_unchanged
from explorer.graph import Graph, Node
from explorer.progress import tracked

ORT_LEVELS = {
    "disable": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "layout": ort.GraphOptimizationLevel.ORT_ENABLE_LAYOUT,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}

_FUSED_OPS = {
    "QuickGelu": "swish",
    "Swish": "swish",
    "Gelu": "gelu",
    "BiasGelu": "gelu",
    "FastGelu": "gelu_tanh",
    "HardSwish": "hardswish",
    "Mish": "mish",
}
# Other passes take these away too, so their absence proves nothing.
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Neg", "Expand", "Shape")
# onnxruntime puts these behind an op, and they take over the name of its result.
_MOVERS = ("ReorderOutput", "Cast", "Transpose")
_STAGE = "Finding the sites in the optimized graph"
_TAG = re.compile(r"@\d+@")
_DECORATION = re.compile(r"^InsertedPrecisionFreeCast_|/QuickGeluFusion/.*$")


def quiet_options() -> ort.SessionOptions:
    """For a session that is hardly run: it needs no threads, and no weights packed for speed."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.disable_prepacking", "1")
    return options


def optimized(proto: onnx.ModelProto, model: OnnxModel, level: str) -> onnx.ModelProto:
    """Without its weights. Raises CannotRunError."""
    require_unchanged(model.stamps, model.name)
    try:
        with TemporaryDirectory(prefix="fusion-explorer-") as folder:
            options = quiet_options()
            options.optimized_model_filepath = str(Path(folder, "optimized.onnx"))
            options.add_session_config_entry(
                "session.optimized_model_external_initializers_file_name", "weights"
            )
            open_session(
                proto,
                model.folder,
                ORT_LEVELS[level],
                name=model.name,
                options=options,
                source=model.path,
            )
            return onnx.load(options.optimized_model_filepath, load_external_data=False)
    except OSError as error:
        raise CannotRunError(f"Cannot save the optimized graph: {error}.") from error


def observe(
    model: OnnxModel, view: Simplified, places: Sequence[Standing], level: str
) -> dict[str, Finding]:
    """`model` is the decided one, and `view` shows it."""
    groups = {
        group: None
        for place in tracked(places, "Finding equal nodes")
        for group in view.merging.twins(place.nodes).values()
    }
    watched = {node: None for place in places for node in place.nodes}
    watched |= {twin: None for group in groups for twin in group.nodes}
    proto = model.native
    names = {node: node.native.name for node in tracked(watched, "Naming the nodes")}
    if any(node.graph.kind != "main" or node.id != name for node, name in names.items()):
        names = {node: f"@{number}@" for number, node in enumerate(watched)}
        tags = tracked(names.items(), "Naming the nodes")
        proto = _tagged(model, {node.outputs[0].id: name for node, name in tags})
    result = _Result(optimized(proto, model, level), names, view, proto is not model.native)
    # A fused op may have lost every name, so those that can be traced are claimed first.
    traced = [result.traced(place) for place in tracked(places, _STAGE)]
    return {
        place.site.id: finding or result.untraced(place)
        for place, finding in zip(tracked(places, _STAGE), traced, strict=True)
    }


def _tagged(model: OnnxModel, tags: Mapping[str, str]) -> onnx.ModelProto:
    """A copy whose nodes can be told apart even after inlining has decorated their names."""

    def tag(graph: Graph, nodes: Collection[onnx.NodeProto]) -> None:
        for native in tracked(nodes, "Naming the nodes"):
            value = graph.values.get(next(filter(None, native.output), ""))
            if value and value.producer:
                native.name = tags.get(value.id, native.name)
                for body, (_, proto) in zip(value.producer.bodies, bodies_of(native), strict=False):
                    tag(body, proto.node)

    copy = onnx.ModelProto()
    copy.CopyFrom(model.native)
    graphs = tracked(model.graphs, "Naming the nodes")
    for graph, proto in zip(graphs, (copy.graph, *copy.functions), strict=False):
        tag(graph, proto.node)
    return copy


def _activation_of(node: onnx.NodeProto) -> str | None:
    if node.op_type in ("Gelu", "Conv", "FusedConv"):
        words = {attribute.s for attribute in node.attribute}
        if b"tanh" in words:
            return "gelu_tanh"
        if b"HardSwish" in words:
            return "hardswish"
    return _FUSED_OPS.get(node.op_type)


class _Result:
    """The optimized graph: which of the watched nodes are left, and which fused ops are new."""

    def __init__(
        self, proto: onnx.ModelProto, names: Mapping[Node, str], view: Simplified, tagged: bool
    ) -> None:
        self._names = names
        self._view = view
        self._left: set[tuple[str, str]] = set()
        self._fused: dict[tuple[str, str], onnx.NodeProto] = {}
        self._unclaimed: dict[int, onnx.NodeProto] = {}
        self._queues: dict[str, deque[int]] = {}
        self._fused_gates: dict[Twins, str] = {}
        self._successors: dict[tuple[str, Twins], list[str]] = {}
        self._groups_left: dict[Twins, bool] = {}
        # Those that no fused op yields.
        self._tensors: set[str] = set()
        origins: dict[str, onnx.NodeProto] = {}
        for node in tracked(list(all_nodes(proto)), "Reading the optimized graph"):
            name = found[0] if tagged and (found := _TAG.search(node.name)) else node.name
            self._left.add((name, node.op_type))
            if not node.output:
                continue
            result = node.output[0]
            moved = origins.get(node.input[0]) if node.op_type in _MOVERS else None
            origin = origins[result] = moved or node
            if activation := _activation_of(origin):
                self._unclaimed[id(origin)] = origin
                self._queues.setdefault(activation, deque()).append(id(origin))
                for clue in (name, result):
                    self._fused[activation, _DECORATION.sub("", clue)] = origin
            else:
                self._tensors.add(_DECORATION.sub("", result))

    def _is_left(self, node: Node) -> bool:
        name = self._names[node]
        return (name, node.op) in self._left or (name, f"QLinear{node.op}") in self._left

    def _any_left(self, twins: Twins) -> bool:
        if twins not in self._groups_left:
            self._groups_left[twins] = any(map(self._is_left, twins.nodes))
        return self._groups_left[twins]

    def _gates(self, place: Standing) -> list[Node]:
        """The nodes that a fusion, and nothing else, takes away."""
        work = [node for node in place.nodes if not is_passage(node)]
        return [node for node in work if unwrapped(node).op not in _ARITHMETIC] or work[-1:]

    def _gate_twins(self, place: Standing) -> Iterable[Twins]:
        return self._view.merging.twins(self._gates(place)).values()

    def _results(self, nodes: Collection[Node]) -> list[str]:
        view, results = self._view, [node.outputs[0] for node in nodes]
        copies = [copy for value in tracked(results, _STAGE) for copy in view.copies(value)]
        readers = view.readers(tracked(results, _STAGE))
        ends = [node.outputs[0] for node in readers if node.op == "Identity"]
        return [value.name for value in (*copies, *ends)]

    def _claim_named(self, activation: str, clues: Collection[str]) -> list[str]:
        """The types of the fused ops that bear one of these names."""
        ops = [op for clue in tracked(clues, _STAGE) if (op := self._fused.get((activation, clue)))]
        for op in ops:
            self._unclaimed.pop(id(op), None)
        return list(dict.fromkeys(op.op_type for op in ops))

    def _claim_successors(self, activation: str, twins: Twins) -> list[str]:
        if (activation, twins) not in self._successors:
            clues = [*map(self._names.__getitem__, twins.nodes), *self._results(twins.nodes)]
            self._successors[activation, twins] = self._claim_named(activation, clues)
        return self._successors[activation, twins]

    def traced(self, place: Standing) -> Finding | None:
        groups = self._view.merging.twins(place.nodes).values()
        ops = [op for twins in groups for op in self._claim_successors(place.activation, twins)]
        if place.activation == "hardswish" and place.x:
            chain = convolution_before(self._view, place.x)
            ops += self._claim_named("hardswish", [f"{n.outputs[0].name}_nchwc" for n in chain])
        if place.op and self._is_left(place.op):
            return Finding(True, op=place.op.op)
        if any(map(self._is_left, self._gates(place))):
            return Finding(False)
        return self._claim(place, ops[0]) if ops else None

    def _claim(self, place: Standing, op: str) -> Finding:
        self._fused_gates.update(dict.fromkeys(self._gate_twins(place), op))
        return Finding(True, op=op)

    def untraced(self, place: Standing) -> Finding:
        """Its gates are gone, and no fused op bears one of its names."""
        root = place.nodes[-1]
        merged = self._gate_twins(place)
        if any(map(self._any_left, merged)) or not place.site.match:
            return Finding(False)
        if shared := next(filter(None, map(self._fused_gates.get, merged)), None):
            return Finding(True, op=shared)
        if root.graph.kind == "main" and self._tensors.intersection(self._results([root])):
            return Finding(False)
        queue = self._queues.get(place.activation)
        while queue:
            if op := self._unclaimed.pop(queue.popleft(), None):
                return self._claim(place, op.op_type)
        # An op with no kernel for its dtype is split again, into nodes that have no names.
        may_be_split = place.op or self._view.dtype(root.outputs[0]) != "float32"
        if may_be_split or any(map(self._is_left, place.nodes)):
            return Finding(False)
        message = (
            f"`{root.id}` is not in the optimized graph, and no fused op took its place: it is "
            "computed ahead of time, or never runs."
        )
        return eliminated(place, message)
