"""Executes a function, or one site alone, on torch-mlir.

It runs as plain loops behind a pipe: the values are real, and the speed is no compiler's.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import prod

import numpy as np

from explorer.dtypes import FLOATS, Array
from explorer.errors import CannotRunError
from explorer.formats.base import InputSpec, Runner, SiteKernels
from explorer.formats.mlir import engine
from explorer.formats.mlir.editing import is_in_tosa, refusals, wants_tosa
from explorer.formats.mlir.emitting import Emitter
from explorer.formats.mlir.patching import Splice, spliced
from explorer.formats.mlir.style import Style
from explorer.formats.mlir.typenames import spell
from explorer.formats.mlir.view import MlirGraph, spelling_of
from explorer.formats.mlir.writing import Typed, Writer
from explorer.graph import Dim, Formula, Operand, Value
from explorer.patch import Edit
from explorer.recognise.curve import NUMBER, Curve
from explorer.recognise.primitives import REARRANGE
from explorer.recognise.sites import Site

# LLVM's optimizer keeps every result, and on a smaller model takes longer than it saves.
_ELEMENTS_WORTH_OPTIMIZING = 20_000_000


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


def _marker(values: Sequence[Typed]) -> str:
    names, types = zip(*((each.name, each.spelling) for each in values), strict=True)
    return f'"explorer.results"({", ".join(names)}) : ({", ".join(types)}) -> () '


def runner(graph: MlirGraph, probes: Sequence[str]) -> Runner:
    document = graph.document
    if graph.holder.name not in ("func.func", "func") or len(graph.terminators) != 1:
        raise CannotRunError(f"{document.name}: only a func.func with one return can be run.")
    if not graph.outputs:
        raise CannotRunError(f"{document.name}: `{graph.symbol}` returns nothing to compare.")
    for value in (*graph.inputs, *graph.outputs):
        if not _is_runnable(value):
            raise CannotRunError(
                f"{document.name}: `{value.name}` is {spelling_of(value) or 'of unknown type'}; "
                "only a function of ranked tensors of numbers can be run."
            )
    # In a function of several blocks, a value need not reach the return.
    straight = not any(op.name[0] == "^" for op in graph.holder.regions[-1].ops[1:])
    probed = [graph.values[name] for name in probes if straight and name in graph.values]
    values = list(dict.fromkeys([*graph.outputs, *filter(_is_runnable, probed)]))
    at = graph.terminators[0].start
    marker = _marker([Typed(value.name, spelling_of(value)) for value in values]).encode()
    source = spliced(document.data, [Splice(at, at, marker)], document.top.start)
    child = engine.Engine()
    opt_level = 2 if sum(map(_elements, graph.values.values())) > _ELEMENTS_WORTH_OPTIMIZING else 0
    try:
        child.ask("prepare", source, opt_level)
    except engine.RefusedError as cause:
        raise CannotRunError(
            f"The whole model was not checked: torch-mlir, which reads TOSA 1.0, cannot parse or "
            f"compile {document.name} ({cause})."
        ) from None
    kinds = [(value.dtype, len(value.type.shape or ())) for value in values]

    def run(inputs: Mapping[str, Array]) -> dict[str, Array]:
        arrays = [_fitting(value, inputs) for value in graph.inputs]
        results = child.ask("run", source, opt_level, arrays, kinds)
        return {value.name: result for value, result in zip(values, results, strict=True)}

    return Runner(engine.description(), run, stand_in=True)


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


def kernels(site: Site, edit: Edit) -> SiteKernels:
    """Written anew in TOSA 1.0, so that a site from a file of any syntax can be run."""
    if site.match is None or edit.formula is None:
        raise CannotRunError(f"{site.id} is not an activation.")
    with refusals(site, CannotRunError):
        before = _kernel(site, site.match.curve, is_in_tosa(site))
        replacement = Curve.of(site.match.scaled(edit.formula))
        after = _kernel(site, replacement, wants_tosa(site, edit.formula))
    return SiteKernels(engine.description(), before, after, stand_in=True)


def _kernel(site: Site, curve: Curve, tosa: bool) -> Callable[[Array], Array]:
    assert site.match
    given = site.dtype or "float32"
    x = Typed("%x", spell(given, (None,)))
    parts: list[Operand] = [site.match.input]
    dtypes = [given]
    for op, args, number, dtype in curve.steps[1:]:
        operands = tuple(parts[place] for place in args)
        parts.append(number if op == NUMBER else Formula(op, operands, dtype))
        floats = (dtypes[place] for place in args[op == "where" :] if dtypes[place])
        dtypes.append("" if op == NUMBER else dtype or next(floats, ""))
    assert isinstance(parts[-1], Formula)
    y = Typed("%y", spell(dtypes[-1], (None,)))
    written = Emitter(Writer(Style(), "y"), lambda _: x, y, tosa).emit(parts[-1])
    lines = [
        f"func.func @site({x.name}: {x.spelling}) -> {y.spelling} {{",
        *(text for each in written for text in each.statements),
        f"{_marker([y])}return {y.name} : {y.spelling}",
        "}",
    ]
    source = "\n".join(lines).encode()
    engine.shared().ask("prepare", source, 0)

    def run(values: Array) -> Array:
        array = np.asarray(values).astype(given)
        (result,) = engine.shared().ask("run", source, 0, [array.ravel()], [(y.dtype, 1)])
        return np.asarray(result).reshape(array.shape).astype(site.output.dtype or y.dtype)

    return run
