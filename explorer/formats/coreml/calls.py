"""An op in MIL's terms. Programs, live pymil objects and NeuralNetwork layers all read as these."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from explorer.errors import ExplorerError
from explorer.formats.repeated import keep_only
from explorer.graph import Graph, Node, TensorType, Value
from explorer.patch import Edit, Patch
from explorer.progress import report

# A tensor of the graph, a nested Call, a tuple of those, or plain data.
Argument = Any

_OPS_BETWEEN_REPORTS = 256


@dataclass(frozen=True, eq=False, slots=True)
class Call:
    """`type` is that of the result. Only the calls of a replacement have it."""

    op: str
    args: Mapping[str, Argument]
    type: TensorType | None = None

    def data(self, name: str, default: Any = None) -> Any:
        """A parameter that must be constant, as Python numbers, text and lists."""
        argument = self.args.get(name)
        if argument is None:
            return default
        if isinstance(argument, Value):
            if (constant := argument.constant) is None:
                raise NotConstantError(f"its {name} is computed at run time")
            argument = constant.read()
        return np.asarray(argument).tolist()

    def values(self) -> Iterator[Value]:
        for argument in self.args.values():
            for each in argument if isinstance(argument, tuple) else (argument,):
                if isinstance(each, Value):
                    yield each


class NotConstantError(ExplorerError):
    pass


def call(op: str, **args: Argument) -> Call:
    return Call(op, args)


class CallGraph(Graph):
    """What the three kinds of Core ML graph have in common."""

    @abstractmethod
    def call_of(self, node: Node) -> Call | None:
        """None for a layer that has no counterpart in MIL here."""

    @abstractmethod
    def is_taken(self, name: str) -> bool:
        """Whether a new tensor of this name could clash with one of the model's."""

    def native_edit(self, edit: Edit) -> Edit:
        """An edit in MIL's ops, as this kind of graph holds it."""
        return edit


def call_of(node: Node) -> Call | None:
    assert isinstance(node.graph, CallGraph)
    return node.graph.call_of(node)


class Pace:
    """Reports on one pass over the ops of many graphs. `total` leaves out those of bodies."""

    def __init__(self, stage: str, total: int) -> None:
        self._stage = stage
        self._total = total
        self._done = self._steps = 0

    def step(self, graph: Graph) -> None:
        self._steps += 1
        self._done += graph.owner is None
        if not self._steps % _OPS_BETWEEN_REPORTS:
            report(self._stage, (self._done - 1) / self._total)


def splice(
    graph: Graph,
    container: Any,
    patch: Patch,
    pace: Pace,
    items_of: Callable[[Any], Any],
    bodies_of: Callable[[Any], Iterable[Any]],
    native_of: Callable[[Node], Any],
) -> None:
    """Apply the patch to `container`, a copy of the protobuf that `graph` was read from."""
    items = items_of(container)
    kept = []
    for node in graph.nodes:
        pace.step(graph)
        item = items[node.index]
        if node.bodies:
            for body, copy in zip(node.bodies, bodies_of(item), strict=True):
                splice(body, copy, patch, pace, items_of, bodies_of, native_of)
        for current in (node,) if node.bodies else patch.current(node):
            if current is not node:
                items.append(native_of(current))
            kept.append(item if current is node else items[-1])
    # Each insertion in its place would shift all that follows.
    keep_only(items, kept)
