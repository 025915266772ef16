"""Executes a module's functions on torch-mlir."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import prod

import numpy as np

from explorer.dtypes import FLOATS, Array
from explorer.errors import CannotRunError
from explorer.formats.base import InputSpec, Runner
from explorer.formats.mlir import engine
from explorer.formats.mlir.editing import typed
from explorer.formats.mlir.patching import Splice, spliced
from explorer.formats.mlir.reading import is_public
from explorer.formats.mlir.view import MlirGraph, spelling_of
from explorer.formats.mlir.writing import Typed
from explorer.graph import Dim, Value
from explorer.progress import tracked
from explorer.recognise.primitives import REARRANGE

# LLVM's optimizer keeps every result, and on a smaller model takes longer than it saves.
_ELEMENTS_WORTH_OPTIMIZING = 20_000_000
_DYNAMIC_SIZE = 3
_MOST_SAMPLED = 2**28
_PREPARING = "Preparing to run"


def input_specs(graph: MlirGraph) -> list[InputSpec]:
    return [InputSpec(value.name, value.type, _bounds(value)) for value in graph.inputs]


def _bounds(value: Value) -> tuple[float, float] | None:
    """Indices stay inside their table; other integers are 0 or 1."""
    return None if value.dtype in (*FLOATS, "bool", None) else (0, (_table_rows(value) or 2) - 1)


def _table_rows(value: Value) -> int | None:
    """Of the smallest table that the value selects from."""
    rows: list[Dim] = []
    pending, seen = [value], {value}
    while pending:
        current = pending.pop()
        for node in current.consumers:
            formula = node.graph.formula_of(node)
            if node.op == "tosa.gather" and node.inputs[1:] == (current,):
                rows += (node.inputs[0].type.shape or ())[1:2]
            elif node.op == "tosa.cast" or (formula and formula.op == REARRANGE):
                pending += set(node.outputs) - seen
                seen.update(node.outputs)
    return min((count for count in rows if isinstance(count, int)), default=None)


def _elements(value: Value) -> int:
    return prod(dim for dim in value.type.shape or () if isinstance(dim, int))


def _is_runnable(value: Value) -> bool:
    kind = value.type
    return spelling_of(value).startswith("tensor") and None not in (kind.dtype, kind.shape)


def marker(values: Sequence[Typed]) -> str:
    names, types = zip(*((each.name, each.spelling) for each in values), strict=True)
    return f'"explorer.results"({", ".join(names)}) : ({", ".join(types)}) -> () '


def _obstacle(graph: MlirGraph) -> str | None:
    if graph.holder.name not in ("func.func", "func") or len(graph.terminators) != 1:
        return "only a func.func with one return can be run"
    if not graph.outputs:
        return f"`{graph.symbol}` returns nothing to compare"
    for value in (*graph.inputs, *graph.outputs):
        if not _is_runnable(value):
            return (
                f"`{value.name}` is {spelling_of(value) or 'of unknown type'}; only a function of "
                "ranked tensors of numbers can be run"
            )
    return None


def runner(graphs: Sequence[MlirGraph], probes: Sequence[str]) -> Runner:
    """The entry function on the given inputs, and each other public one on samples of its own."""
    entry, document = graphs[0], graphs[0].document
    if obstacle := _obstacle(entry):
        raise CannotRunError(f"{document.name}: {obstacle}.")
    public = [each for each in graphs[1:] if is_public(document, each.holder)]
    module = None
    if others := [each for each in tracked(public, _PREPARING) if not _obstacle(each)]:
        with suppress(engine.RefusedError):
            module = _Compiled([entry, *others], probes)
    try:
        module = module or _Compiled([entry], probes)
    except engine.RefusedError as cause:
        raise CannotRunError(
            f"The whole model was not checked: torch-mlir, which reads TOSA 1.0, cannot parse or "
            f"compile {document.name} ({cause})."
        ) from None
    left = [each.symbol for each in public if each not in module.results]
    note = f", which could not run {', '.join(left[:4])}{', …' * (len(left) > 4)}" * bool(left)
    return Runner(engine.description() + note, module.run, timer=module.seconds)


class _Compiled:
    """`results` has each function, in the order of the text, with what it hands back by name."""

    def __init__(self, graphs: Sequence[MlirGraph], probes: Sequence[str]) -> None:
        document, wanted = graphs[0].document, set(probes)
        ordered = sorted(graphs, key=lambda graph: graph.holder.start)
        self.results = {graph: _results(graph, wanted) for graph in tracked(ordered, _PREPARING)}
        marks = []
        for graph, values in self.results.items():
            at = graph.terminators[0].start
            marks.append(Splice(at, at, marker([*map(typed, values.values())]).encode()))
        self._source = spliced(document.data, marks, document.top.start)
        every = [value for graph in graphs for value in graph.values.values()]
        size = sum(map(_elements, tracked(every, _PREPARING)))
        self._opt_level = 2 if size > _ELEMENTS_WORTH_OPTIMIZING else 0
        self._child = engine.Engine()
        self._child.ask("prepare", self._source, self._opt_level, len(graphs))

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        answers = self._child.ask("run", self._source, self._opt_level, self._calls(inputs))
        pairs = zip(self.results.values(), answers, strict=True)
        return {name: a for names, arrays in pairs for name, a in zip(names, arrays, strict=True)}

    def seconds(self, inputs: Mapping[str, Array], repeats: int) -> float:
        return float(self._child.ask("time", self._source, self._calls(inputs), repeats))

    def _calls(self, inputs: Mapping[str, Array]) -> list[object]:
        return [
            (
                _samples(graph) if graph.id else [_fitting(each, inputs) for each in graph.inputs],
                [(value.dtype, len(value.type.shape or ())) for value in values.values()],
            )
            for graph, values in tracked(self.results.items(), _PREPARING)
        ]


def _results(graph: MlirGraph, probes: set[str]) -> dict[str, Value]:
    """Other functions' results go by position, which another tool's numbering leaves as it is."""
    results = {
        graph.qualify(f"result{place}") if graph.id else value.name: value
        for place, value in enumerate(graph.outputs)
    }
    # In a function of several blocks, a value need not reach the return.
    if not any(op.name[0] == "^" for op in graph.holder.regions[-1].ops[1:]):
        probed = (value for value in graph.values.values() if value.id in probes)
        results |= {value.id: value for value in probed if _is_runnable(value)}
    return results


def _samples(graph: MlirGraph) -> list[Array]:
    if sum(map(_elements, graph.inputs)) > _MOST_SAMPLED:
        raise CannotRunError(f"`{graph.symbol}` takes over {_MOST_SAMPLED:,} elements.")
    random, arrays = np.random.default_rng(0), []
    for value in graph.inputs:
        shape = [dim if isinstance(dim, int) else _DYNAMIC_SIZE for dim in value.type.shape or ()]
        # Every table has a row 0.
        sample = random.standard_normal(shape, np.float32) * (value.dtype in (*FLOATS, "bool"))
        arrays.append(np.asarray(sample).astype(value.dtype))
    return arrays


def _fitting(value: Value, inputs: Mapping[str, Array]) -> Array:
    """Compiled code checks nothing, and would read past the end of a wrong array."""
    if value.name not in inputs:
        raise CannotRunError(f"The input `{value.name}` is missing.")
    array, shape = np.asarray(inputs[value.name]), value.type.shape or ()
    sizes_fit = array.ndim == len(shape) and all(
        wanted in (None, given) for wanted, given in zip(shape, array.shape, strict=True)
    )
    if not sizes_fit or array.dtype != value.dtype:
        given = f"{array.dtype}{list(array.shape)}"
        raise CannotRunError(f"The input `{value.name}` is {given}, not {value.type}.")
    rows = _table_rows(value) if array.dtype.kind in "iu" else None
    if rows and ((array < 0) | (array >= rows)).any():
        raise CannotRunError(f"The input `{value.name}` selects outside a table of {rows} rows.")
    return array
