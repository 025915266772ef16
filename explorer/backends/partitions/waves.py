"""Predicts partitions as onnxruntime's `CreateSupportedPartitionNodeGroups` forms them.

It takes whatever is ready in waves, and puts off an unsupported node that reads the open group.
So every node runs at the earliest stage that it can, where stages alternate between the CPU
(even) and the accelerator (odd). That stage follows from those of its inputs, in one pass.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from weakref import WeakKeyDictionary

from explorer.backends.partitions.providers import Provider
from explorer.formats.base import Model
from explorer.graph import Graph, Node, Value
from explorer.patch import Patch
from explorer.progress import tracked

# When a tensor is ready, and the unsupported ops that it came through during that stage.
_Ready = tuple[int, frozenset[str]]
_NO_OPS: frozenset[str] = frozenset()
_AT_ONCE: _Ready = (0, _NO_OPS)


@dataclass
class Prediction:
    """`stages` holds the nodes by stage; `causes`, the ops that stand between two partitions."""

    stages: defaultdict[int, list[Node]] = field(default_factory=lambda: defaultdict(list))
    causes: defaultdict[int, set[str]] = field(default_factory=lambda: defaultdict(set))

    @property
    def groups(self) -> list[list[Node]]:
        return [self.stages[stage] for stage in sorted(self.stages) if stage % 2]


def predict(model: Model, patch: Patch, provider: Provider) -> Prediction:
    prediction = Prediction()
    stages, causes = prediction.stages, prediction.causes
    supports = cache(provider.supports)
    too_wide = _too_wide(model, patch, provider.max_rank)

    def place(graph: Graph, ready: dict[Value, _Ready]) -> None:
        for node in patch.nodes(graph):
            if node.op == "Constant":
                continue
            is_supported = supports(node.domain, node.op) and node not in too_wide
            if node.callee and not is_supported:
                inline(node, node.callee, ready)
                continue
            stage, through = _AT_ONCE
            for value in node.reads() if node.bodies else node.inputs:
                when, ops = ready.get(value, _AT_ONCE)
                if when > stage:
                    stage, through = when, ops
                elif ops and when == stage:
                    through |= ops
            if is_supported:
                if through:
                    causes[stage] |= through
                result = (stage | 1, _NO_OPS)
            else:
                stage += stage % 2
                # What runs before the first partition breaks nothing.
                result = (stage, through | {node.op}) if stage else _AT_ONCE
            stages[result[0]].append(node)
            for value in node.outputs:
                ready[value] = result

    def inline(call: Node, function: Graph, outer: dict[Value, _Ready]) -> None:
        """onnxruntime replaces a call by the function's nodes before it partitions."""
        arguments = map(call.graph.lookup, call.native.input)
        inner = {
            parameter: outer.get(argument, _AT_ONCE)
            for parameter, argument in zip(function.inputs, arguments, strict=False)
            if argument
        }
        place(function, inner)
        for name, returned in zip(call.native.output, function.outputs, strict=False):
            if result := call.graph.lookup(name):
                outer[result] = inner.get(returned, _AT_ONCE)

    place(model.graphs[0], {})
    return prediction


# By rank limit. It holds names, since a value would keep its model alive.
_WIDE_VALUES: WeakKeyDictionary[Model, dict[int, list[tuple[int, str]]]] = WeakKeyDictionary()


def _too_wide(model: Model, patch: Patch, max_rank: int | None) -> set[Node]:
    """The nodes with an input whose rank is known to be above the provider's limit."""
    if max_rank is None:
        return set()

    def is_wide(value: Value) -> bool:
        return len(value.type.shape or ()) > max_rank

    by_limit = _WIDE_VALUES.setdefault(model, {})
    if max_rank not in by_limit:
        by_limit[max_rank] = [
            (index, name)
            for index, graph in enumerate(model.graphs)
            for name, value in tracked(graph.values.items(), "Reading the ranks")
            if is_wide(value)
        ]
    wide = (model.graphs[index].values[name] for index, name in by_limit[max_rank])
    nodes = {node for value in wide for node in value.consumers}
    for edit in patch.edits.values() if nodes else ():
        nodes.update(node for node in edit.nodes if any(map(is_wide, node.inputs)))
    return nodes
