"""Walks a graph and translates each call by its rule."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper

from explorer.errors import CannotRunError, ExplorerError
from explorer.formats.coreml.calls import Argument, Call, Pace, call_of
from explorer.formats.coreml.formulas import ELEMENTWISE, TESTS, formula_of
from explorer.formats.coreml.network import NetworkGraph
from explorer.formats.coreml.reference import compressed, elementwise, networks, shaping
from explorer.formats.coreml.reference.building import (
    Builder,
    NotCoveredError,
    computed_as,
    declared,
)
from explorer.graph import Constant, Graph, Node, Value
from explorer.progress import tracked

RULES = {**elementwise.RULES, **shaping.RULES, **networks.RULES}
_STRUCTURAL = {"cond", "while_loop", "classify", "read_state", "write_state"}
# What a rule raises on an op with parameters missing or of the wrong kind.
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError)


def _is_covered(node: Node) -> bool:
    if node.outputs and node.outputs[0].constant:
        return True
    call = call_of(node)
    tables = RULES, ELEMENTWISE, _STRUCTURAL, compressed.EXPANSIONS
    return call is not None and any(call.op in table for table in tables)


class Translator(Builder):
    """`names` holds the ONNX name of each tensor so far. The caller enters the inputs."""

    def __init__(self) -> None:
        super().__init__()
        self.names: dict[Value, str] = {}
        self._nested: dict[Call, str] = {}

    def tensor(self, argument: Argument) -> str:
        if isinstance(argument, shaping.Named):
            return str(argument)
        if isinstance(argument, Call):
            if argument not in self._nested:
                self._nested[argument] = self._apply(argument)[0]
            return self._nested[argument]
        if not isinstance(argument, Value):
            return self.data(argument.read() if isinstance(argument, Constant) else argument)
        if argument not in self.names:
            # Constants are entered when first read, since many are only settings.
            if argument.constant is None:
                raise NotCoveredError(f"on `{argument.name}`, which is not a tensor")
            data = argument.constant.read()
            # A NeuralNetwork's scalars read as rank 0, and its layers see them as rank 1.
            is_blob = isinstance(argument.graph, NetworkGraph)
            self.names[argument] = self.data(np.atleast_1d(data) if is_blob else data)
        return self.names[argument]

    def translate(self, graphs: Sequence[Graph]) -> None:
        """Raises CannotRunError, which names every op that is not covered."""
        nodes = tracked([node for graph in graphs for node in graph.walk()], "Looking at the ops")
        missing = {node.op: node for node in nodes if not _is_covered(node)}
        if missing:
            listed = ", ".join(f"{op} (`{node.id}`)" for op, node in missing.items())
            raise CannotRunError(f"the reference evaluation does not cover {listed}.")
        self._pace = Pace("Preparing to run", sum(len(graph.nodes) for graph in graphs))
        for graph in graphs:
            self._block(graph)

    def _block(self, graph: Graph) -> None:
        for node in graph.nodes:
            self._pace.step(graph)
            if not (node.outputs and node.outputs[0].constant):
                try:
                    self.names.update(zip(node.outputs, self._node(node), strict=True))
                except CannotRunError:
                    raise
                except (NotCoveredError, ExplorerError, *_MALFORMED) as cause:
                    raise CannotRunError(
                        f"the reference evaluation does not cover {node.op} (`{node.id}`) here: "
                        f"{str(cause).rstrip('.')}."
                    ) from cause

    def _node(self, node: Node) -> list[str]:
        call = call_of(node)
        assert call
        if call.op == "cond":
            yes, no = (self._branch(body) for body in node.bodies)
            condition = self.cast(self.arg(call, "pred"), "bool")
            return self.ops("If", len(node.outputs), condition, then_branch=yes, else_branch=no)
        if call.op == "while_loop":
            return self._loop(node, [self.tensor(each) for each in call.args["loop_vars"]])
        if call.op == "classify":
            # Both the label and the dictionary stand for the probabilities.
            return [self.arg(call, "probabilities")] * 2
        if call.op == "read_state":
            return [self.arg(call, "input")]
        if call.op == "write_state":
            if node.graph.owner:
                raise NotCoveredError("inside a nested block")
            self.names[call.args["input"]] = self.arg(call, "data")
            return []
        results = self._apply(call)
        if call.op in TESTS:
            # A NeuralNetwork's comparisons give floats.
            return [self.cast(results[0], computed_as(node.outputs[0].dtype))]
        return results

    def _apply(self, call: Call) -> list[str]:
        if call.op in RULES:
            results = RULES[call.op](self, call)
            return [results] if isinstance(results, str) else results
        if call.op in compressed.EXPANSIONS:
            return [self.data(compressed.expand(call))]
        formula = formula_of(call)
        if formula is None:
            raise NotCoveredError("with settings that are not constant")
        return [elementwise.evaluate(self, formula)]

    def _enter(self, body: Graph, inputs: Sequence[str]) -> list[str]:
        self.names.update(zip(body.inputs, inputs, strict=False))
        self._block(body)
        return [self.op("Identity", self.tensor(value)) for value in body.outputs]

    def _branch(self, body: Graph) -> onnx.GraphProto:
        with self.subgraph() as nodes:
            results = self._enter(body, [])
        return helper.make_graph(nodes, self.fresh(), [], _typed(results, body.outputs))

    def _loop(self, node: Node, initial: list[str]) -> list[str]:
        """MIL tests before each turn. ONNX tests once outside, and again at the end of the body."""
        test, body = node.bodies
        first = self.cast(self._enter(test, initial)[0], "bool")
        carried = [self.fresh() for _ in initial]
        with self.subgraph() as nodes:
            results = self._enter(body, carried)
            again = self.cast(self._enter(test, results)[0], "bool")
        counters = (onnx.TensorProto.INT64, onnx.TensorProto.BOOL)
        inputs = [helper.make_tensor_value_info(self.fresh(), each, ()) for each in counters]
        inputs += _typed(carried, node.outputs)
        outputs = declared([(again, "bool")]) + _typed(results, node.outputs)
        turn = helper.make_graph(nodes, self.fresh(), inputs, outputs)
        return self.ops("Loop", len(initial), "", first, *initial, body=turn)

    def zeros(self, value: Value) -> str:
        sizes = [size if isinstance(size, int) else 1 for size in value.type.shape or ()]
        return self.data(np.zeros(sizes, computed_as(value.dtype)))


def _typed(names: Sequence[str], values: Sequence[Value]) -> list[onnx.ValueInfoProto]:
    return declared([(n, computed_as(v.dtype)) for n, v in zip(names, values, strict=True)])
