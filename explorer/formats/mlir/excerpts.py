"""A site as a function of its own: its ops as the file spells them, and none of the weights."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable

from explorer.dtypes import FLOATS
from explorer.errors import ExplorerError
from explorer.formats.mlir.syntax import NAME, STRING, Document, Op
from explorer.formats.mlir.typenames import expanded, group_end
from explorer.formats.mlir.view import is_dead, spelling_of
from explorer.formats.mlir.writing import literal
from explorer.graph import Node, Value
from explorer.recognise.sites import Site
from explorer.recognise.verdicts import in_model_order

_DEEPEST_CONSTANT = 8
_LONGEST_SHAPE = 8
_STORED = re.compile(r'dense_resource<[^>]*>|dense<\s*"[^"]*"\s*>')
_LOCATION = re.compile(rf"{STRING}|\s+loc\s*(?=\()")
_NUMBERED_RESULT = re.compile(rf"({NAME})#(\d+)")


def excerpt(document: Document, site: Site, context: Iterable[Node] = ()) -> str:
    """An intermediate that has other readers in the model is returned, so it has one here too."""
    nodes = {*site.members, *context, *_twins(site)}
    for node in tuple(nodes):
        for value in node.inputs:
            nodes.update(_constant_ops(value, _DEEPEST_CONSTANT) or ())
    ordered = in_model_order(nodes)
    read = dict.fromkeys(value for node in ordered for value in node.inputs)
    arguments = [value for value in read if value.producer not in nodes]
    for value in arguments:
        if not spelling_of(value):
            raise ExplorerError(f"{site.id}: the text does not give the type of `{value.name}`.")
    inner = (node.outputs[0] for node in site.members[:-1])
    shared = [v for v in inner if v.is_output or not all(map(is_dead, set(v.consumers) - nodes))]
    results = [site.output, *shared]
    types = ", ".join(map(spelling_of, results))
    parameters = ", ".join(f"{value.name}: {spelling_of(value)}" for value in arguments)
    name = re.sub(r"\W+", "_", site.label.lower(), flags=re.ASCII)
    body = [_statement(document, node) for node in ordered]
    body.append(f"return {', '.join(value.name for value in results)} : {types}")
    lines = [
        f"func.func @{name}({parameters}) -> {f'({types})' if shared else types} {{",
        textwrap.indent("\n".join(body), "  "),
        "}\n",
    ]
    # One of several results has become an argument, and needs a name of its own.
    return _NUMBERED_RESULT.sub(
        lambda found: found[1] if found[2] == "0" else f"%result{found[2]}.{found[1][1:]}",
        "\n".join(lines),
    )


def _twins(site: Site) -> set[Node]:
    """The ops that compute x twice, back to where the two computations meet."""
    if site.match is None:
        return set()
    pending = [(site.match.input, twin) for twin in site.match.twins]
    found: set[Node] = set()
    while pending:
        p, q = (value.producer for value in pending.pop())
        if p and q and p is not q and p.op == q.op and p.inputs and not {p, q} <= found:
            found |= {p, q}
            pending += zip(p.inputs, q.inputs, strict=False)
    return found


def _constant_ops(value: Value, depth: int) -> list[Node] | None:
    """The ops that make the value, if it is one number, a shape or an empty tensor."""
    node = value.producer
    if node is None or depth == 0:
        return None
    if constant := value.constant:
        is_shape = constant.dtype not in FLOATS and constant.size <= _LONGEST_SHAPE
        return [node] if is_shape or constant.uniform is not None else None
    if node.op != "tensor.empty" and node.graph.formula_of(node) is None:
        return None
    nodes = [node]
    for each in node.inputs:
        made = _constant_ops(each, depth - 1)
        if made is None:
            return None
        nodes += made
    return nodes


def _statement(document: Document, node: Node) -> str:
    op: Op = node.native
    text = document.text(op.start, op.end)
    constant = node.outputs[0].constant
    if constant and constant.uniform is not None:
        number = constant.uniform
        element = literal(number, constant.dtype) if constant.dtype in FLOATS else int(number)
        text = _STORED.sub(f"dense<{element}>", text)
    at = 0
    while found := _LOCATION.search(text, at):
        at = found.end()
        if not found[0].startswith('"'):
            text, at = text[: found.start()] + text[group_end(text, at) :], found.start()
    first, *rest = (line.rstrip() for line in expanded(document, text).splitlines())
    margin = " " * (op.start - document.line_start(op.start))
    return "\n".join([first, *(line.removeprefix(margin) for line in rest if line)])
