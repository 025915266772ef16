"""Writes a `Patch` into a copy of the protobuf, touching nothing else."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from onnx import FunctionProto, GraphProto, ModelProto, defs, helper

from explorer.formats.onnx.targets import first_opset
from explorer.formats.onnx.tensors import all_nodes, bodies_of
from explorer.formats.onnx.view import OnnxGraph
from explorer.formats.repeated import keep_only
from explorer.graph import Graph, Node
from explorer.patch import Edit, Patch
from explorer.recognise.activations import ACTIVATIONS

if TYPE_CHECKING:
    from explorer.formats.onnx.model import OnnxModel


def patched_proto(model: OnnxModel, patch: Patch) -> ModelProto:
    proto = ModelProto()
    proto.CopyFrom(model.native)
    added: dict[Graph, list[Node]] = {}
    for edit in patch.edits.values():
        assert isinstance(edit.root.graph, OnnxGraph)
        added.setdefault(edit.root.graph.top, []).extend(edit.nodes)
    lost = _lost_names(patch)
    copies: list[GraphProto | FunctionProto] = [proto.graph, *proto.functions]
    for graph, copy in zip(model.graphs, copies, strict=True):
        if graph in lost:
            _rewrite(graph, copy, patch, lost)
        domains = {node.domain for node in added.get(graph, ())}
        _import(proto, domains, model)
        if isinstance(copy, FunctionProto):
            _import(copy, domains, model)
    _drop_unused_imports(proto, {node.domain for node in patch.edits} - {""})
    needed = max(map(_opset_needed, patch.edits.values()), default=0)
    if needed > (model.opset or 0):
        from explorer.formats.onnx.upgrading import upgrade

        upgrade(proto, model, needed)
    return proto


def _opset_needed(edit: Edit) -> int:
    """Only a fused op can be newer than the model."""
    if edit.formula is None or edit.formula.op not in ACTIVATIONS:
        return 0
    fused = next(node for node in edit.nodes if node.op != "Cast")
    return 0 if fused.domain else first_opset(fused.op, fused.inputs[0].dtype) or 0


def _lost_names(patch: Patch) -> dict[Graph, set[str]]:
    """For each graph that is touched, the tensors that it no longer has."""
    touched = _with_enclosing({node.graph for node in (*patch.edits, *patch.removed)})
    lost: dict[Graph, set[str]] = {graph: set() for graph in touched}
    for node in patch.removed:
        lost[node.graph].update([value.name for value in node.outputs])
    # An initializer that is also an input stays, since the inputs must.
    inputs = {value for graph in touched for value in graph.inputs}
    for value in patch.unused - inputs:
        if not value.producer:
            lost[value.graph].add(value.name)
    return lost


def _with_enclosing(graphs: set[Graph]) -> set[Graph]:
    outer = {graph.owner.graph for graph in graphs if graph.owner}
    return graphs | _with_enclosing(outer) if outer else graphs


def _rewrite(
    graph: Graph, copy: GraphProto | FunctionProto, patch: Patch, lost: dict[Graph, set[str]]
) -> None:
    nodes = list(patch.nodes(graph))
    del copy.node[:]
    copy.node.extend([node.native for node in nodes])
    for place, node in enumerate(nodes):
        if node.bodies:
            for body, (_, body_copy) in zip(node.bodies, bodies_of(copy.node[place]), strict=True):
                if body in lost:
                    _rewrite(body, body_copy, patch, lost)
    gone = lost[graph]
    _discard(copy.value_info, [info.name in gone for info in copy.value_info])
    if isinstance(copy, GraphProto):
        _discard(copy.initializer, [each.name in gone for each in copy.initializer])
        sparse, notes = copy.sparse_initializer, copy.quantization_annotation
        _discard(sparse, [each.values.name in gone for each in sparse])
        _discard(notes, [each.tensor_name in gone for each in notes])


def _discard(items: Any, unwanted: list[bool]) -> None:
    if any(unwanted):
        keep_only(items, [item for item, flag in zip(items, unwanted, strict=True) if not flag])


def _import(owner: ModelProto | FunctionProto, domains: set[str], model: OnnxModel) -> None:
    present = {"" if each.domain == "ai.onnx" else each.domain for each in owner.opset_import}
    for domain in sorted(domains - present):
        version = 1 if domain else model.opset or defs.onnx_opset_version()
        owner.opset_import.append(helper.make_opsetid(domain, version))


def _drop_unused_imports(proto: ModelProto, candidates: set[str]) -> None:
    unused = candidates and candidates - {node.domain for node in all_nodes(proto)}
    for imports in (proto.opset_import, *(each.opset_import for each in proto.functions)):
        _discard(imports, [each.domain in unused for each in imports])
