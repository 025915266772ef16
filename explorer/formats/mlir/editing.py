"""A site's replacement, as nodes that the rest of the package can draw and count."""

from __future__ import annotations

from collections.abc import Container, Iterator
from contextlib import contextmanager

import numpy as np

from explorer.errors import ExplorerError
from explorer.formats.elementwise import call, formula_of_curve
from explorer.formats.mlir.emitting import Emitter, Rewrites
from explorer.formats.mlir.style import Style
from explorer.formats.mlir.view import spelling_of
from explorer.formats.mlir.writing import Typed, Writer, Written
from explorer.graph import Constant, Formula, Node, Operand, Value
from explorer.patch import Edit, NewValue
from explorer.recognise.primitives import PRIMITIVES
from explorer.recognise.regions import values_in
from explorer.recognise.sites import Site


def typed(value: Value) -> Typed:
    return Typed(value.name, spelling_of(value))


def is_in_tosa(site: Site) -> bool:
    return any(node.op.startswith("tosa.") for node in site.members)


def wants_tosa(site: Site, formula: Formula) -> bool:
    """Fusing in a file that has left TOSA behind must not bring that dialect back."""
    return formula.op in PRIMITIVES or is_in_tosa(site)


def own_spelling(site: Site) -> Rewrites:
    """A user's activation is a NumPy function, which names no ops. The site's own stand for it."""
    match = site.match
    if match is None or match.activation.spelling or site.verdict == "approximate":
        return {}

    def spelled(x: Operand) -> Formula:
        scaled = formula_of_curve(match.curve, x, casts=False)
        return scaled if match.scale == 1 else call("div", scaled, match.scale)

    return {site.activation: spelled}


@contextmanager
def refusals(site: Site, kind: type[ExplorerError] = ExplorerError) -> Iterator[None]:
    try:
        yield
    except ExplorerError as cause:
        raise kind(f"{site.id}: {cause}.") from None


def edit_of(site: Site, formula: Formula, style: Style, taken: Container[str]) -> Edit:
    whole = site.around(formula)
    shifts = [node.inputs[2] for node in site.members if node.op == "tosa.mul" and node.inputs[2:]]
    values = {value.name: value for value in (*shifts[:1], *values_in(whole))}
    writer = Writer(style, site.output.name, taken)
    shift = typed(shifts[0]) if shifts else None
    tosa = wants_tosa(site, formula)
    with refusals(site):
        emitter = Emitter(writer, typed, typed(site.output), tosa, own_spelling(site), shift)
        written = emitter.emit(whole)
    return Edit(site.root, tuple(_node(each, site, values) for each in written), formula)


def _node(written: Written, site: Site, values: dict[str, Value]) -> Node:
    result, graph = written.result, site.graph
    node_id = graph.qualify(f"{written.op}:{result.name}")
    node = Node(node_id, written.op, graph, site.root.index, written)
    node.inputs = tuple(values[each.name] for each in written.inputs)
    if result.name == site.output.name:
        node.outputs = (site.output,)
        return node
    constant = None
    if written.number is not None:
        shape = tuple(int(dim or 0) for dim in result.shape or ())
        element = np.array(written.number).astype(result.dtype)
        constant = Constant(result.dtype, shape, lambda: np.broadcast_to(element, shape))
    alike = next((each for each in node.inputs if each.type.shape == result.shape), site.output)
    values[result.name] = NewValue(result.name, node, result.dtype, alike, constant)
    node.outputs = (values[result.name],)
    return node
