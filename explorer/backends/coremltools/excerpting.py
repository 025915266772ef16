"""A site with just the context that decides its fate, as a MIL program of its own."""

from __future__ import annotations

from typing import Any

import numpy as np

from explorer.backends.coremltools.rules import merged_sigmoids
from explorer.errors import ExplorerError
from explorer.formats import open_model
from explorer.formats.base import Model
from explorer.formats.coreml import live
from explorer.formats.coreml.calls import Call, call_of
from explorer.formats.coreml.library import quietly
from explorer.formats.coreml.network import NetworkGraph
from explorer.graph import Node, Value
from explorer.recognise.sites import Site


def excerpt(site: Site) -> tuple[Model, str]:
    """Weights become inputs, and whatever else reads an intermediate becomes an `abs`."""
    if isinstance(site.graph, NetworkGraph):
        raise ExplorerError(f"{site.id}: reproducers are made for ML Programs only.")
    nodes = _context(site)
    read = dict.fromkeys(value for node in nodes for value in node.inputs)
    outer = [value for value in read if value.producer not in nodes]
    stored = {value: data for value in outer if (data := _harmless(value)) is not None}
    names = {value: f"x{at or ''}" for at, value in enumerate(v for v in outer if v not in stored)}
    inputs = {name: live.placeholder(value.type) for value, name in names.items()}
    mb = live.builder()
    with quietly(), live.new_function(inputs) as function:
        variables = {value: function.inputs[name] for value, name in names.items()}
        variables |= {value: mb.const(val=data) for value, data in stored.items()}
        outputs = []
        for node in nodes:
            call, result = call_of(node), node.outputs[0]
            assert isinstance(call, Call)
            made = variables[result] = live.build(call, variables, name=result.name)
            if node is site.root or result.is_output:
                outputs.append(made)
            elif any(reader not in nodes for reader in result.consumers) and node.op != "const":
                outputs.append(mb.abs(x=made, name="other_reader"))
        function.set_outputs(outputs)
    program = live.program_of(function)
    return open_model(program), str(program).strip()


def _context(site: Site) -> list[Node]:
    twins = merged_sigmoids(site, {})
    own = next((node for node in site.members if node.op == "sigmoid"), site.root)
    earlier = [node for node in twins if node.index < own.index]
    # Twin producers of x, and the ops that compute a constant, are part of the spelling.
    copies = {id for each in site.reasons if each.code == "duplicate-producer" for id in each.nodes}
    nodes: dict[Node, None] = {}

    def include(node: Node) -> None:
        for value in node.inputs:
            source = value.producer
            if source and source not in nodes and (source.id in copies or _is_folded(source)):
                include(source)
        nodes[node] = None

    for node in (*earlier, *site.members, *twins):
        include(node)
    return list(nodes)


def _is_folded(node: Node, depth: int = 8) -> bool:
    """Whether it computes a constant from harmless ones."""
    return (
        bool(depth and node.inputs)
        and node.graph.formula_of(node) is not None
        and all(
            _harmless(value) is not None
            or (value.producer and _is_folded(value.producer, depth - 1))
            for value in node.inputs
        )
    )


def _harmless(value: Value) -> Any:
    """The data of a setting, or of a constant that is one number repeated. None for the rest."""
    constant = value.constant
    if constant is None or ("float" in constant.dtype and constant.uniform is None):
        return None
    data = constant.read()
    return str(data) if data.dtype.kind == "U" else np.array(data)[()]
