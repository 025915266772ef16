"""Raising a model's opset in place. Only the nodes whose spelling changed are touched.

onnx's own converter drops local functions, leaves the IR version alone and copies every weight.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import count
from typing import TYPE_CHECKING

import onnx

from explorer.errors import ExplorerError
from explorer.formats.onnx.opset_changes import CHANGES, NEWEST_KNOWN, Obstacle, Respelling
from explorer.formats.onnx.tensors import all_graphs, all_nodes, bodies_of
from explorer.graph import Graph

if TYPE_CHECKING:
    from explorer.formats.onnx.model import OnnxModel

Scope = onnx.GraphProto | onnx.FunctionProto

_DEFAULT_DOMAIN = ("", "ai.onnx")
# onnxruntime writes these into the default domain, and reads them alike at every opset.
_ONNXRUNTIME_OPS = ("LayerNormalization", "SimplifiedLayerNormalization")


def upgrade_obstacle(model: OnnxModel, opset: int) -> str | None:
    """A sentence on what raising the default domain to `opset` would lose or change, if any."""
    proto = model.native
    outdated = list(_outdated(proto, model, opset))
    if outdated and opset > NEWEST_KNOWN:
        return f"The changes to ops are known only up to opset {NEWEST_KNOWN}."
    if outdated and proto.training_info:
        return "The model has training graphs, which cannot be upgraded."
    for scope, view, version in outdated:
        given = _attributes_always_given(proto, scope)
        for node in view.walk():
            if node.domain or node.callee:
                continue
            cause = _op_obstacle(node.op, version, opset)
            if cause is None and _changes(node.op, version, opset):
                trial = onnx.NodeProto()
                trial.CopyFrom(node.native)
                try:
                    _respell(Respelling(trial, node.graph, opset, given, str), version)
                except Obstacle as obstacle:
                    cause = str(obstacle)
            if cause:
                return f"The opset cannot be raised: `{node.id}` ({node.op}) {cause}."
    return None


def upgrade(proto: onnx.ModelProto, model: OnnxModel, opset: int) -> None:
    """Raise `proto`, a patched copy of `model`, to `opset`. `upgrade_obstacle` must allow it."""
    outdated = list(_outdated(proto, model, opset))
    if not outdated:
        return
    fresh_name = _name_maker(proto)
    for scope, view, version in outdated:
        given = _attributes_always_given(proto, scope)
        try:
            _upgrade_scope(scope, view, version, opset, given, fresh_name)
        except Obstacle as obstacle:
            raise ExplorerError(
                f"{model.name} cannot be raised to opset {opset}: a node {obstacle}."
            ) from obstacle
    for owner in (proto, *proto.functions):
        for entry in owner.opset_import:
            if entry.domain in _DEFAULT_DOMAIN:
                entry.version = max(entry.version, opset)
    if proto.ir_version < 4:
        _hide_initializers(proto)
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    proto.ir_version = max(proto.ir_version, needed)


def _outdated(
    proto: onnx.ModelProto, model: OnnxModel, opset: int
) -> Iterator[tuple[Scope, Graph, int]]:
    """The main graph and the functions that are below `opset`, with their views and versions."""
    scopes: list[Scope] = [proto.graph, *proto.functions]
    for owner, scope, view in zip((proto, *proto.functions), scopes, model.graphs, strict=True):
        versions = (each.version for each in owner.opset_import if each.domain in _DEFAULT_DOMAIN)
        if (version := next(versions, opset)) < opset:
            yield scope, view, version


@cache
def _changes(op: str, old: int, new: int) -> tuple[Callable[[Respelling], None], ...]:
    return tuple(change for since, ops, change in CHANGES if op in ops and old < since <= new)


def _respell(respelling: Respelling, version: int) -> None:
    for change in _changes(respelling.node.op_type, version, respelling.opset):
        change(respelling)


@cache
def _op_obstacle(op: str, old: int, new: int) -> str | None:
    if not onnx.defs.has(op, old):
        if op in _ONNXRUNTIME_OPS:
            return None
        return f"is not an op of opset {old}, so its meaning at opset {new} is unknown"
    before, after = onnx.defs.get_schema(op, old), onnx.defs.get_schema(op, new)
    if before.since_version == after.since_version or after.deprecated:
        return None
    # onnxruntime expands an op that is defined by others.
    if after.has_function or after.has_context_dependent_function:  # type: ignore[attr-defined]
        return None
    if _has_kernel(op, before.since_version) and not _has_kernel(op, after.since_version):
        return f"runs on the installed onnxruntime at opset {old}, but has no kernel at {new}"
    return None


def _has_kernel(op: str, since: int) -> bool:
    # A kernel with an open range serves only the version at which it starts.
    ranges = _kernel_ranges().get(op, ())
    return any(first == since or first < since <= last < 2**30 for first, last in ranges)


@cache
def _kernel_ranges() -> dict[str, list[tuple[int, int]]]:
    from onnxruntime.capi._pybind_state import get_all_opkernel_def

    ranges: dict[str, list[tuple[int, int]]] = {}
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain:
            ranges.setdefault(kernel.op_name, []).append(kernel.version_range)
    return ranges


def _attributes_always_given(proto: onnx.ModelProto, scope: Scope) -> Callable[[str], bool]:
    """Tells whether a function's attribute has a value at every call."""

    @cache
    def is_given(name: str) -> bool:
        if not isinstance(scope, onnx.FunctionProto):
            return False
        callee = (scope.domain, scope.name, scope.overload)
        return any(default.name == name for default in scope.attribute_proto) or all(
            any(each.name == name and not each.ref_attr_name for each in node.attribute)
            for node in all_nodes(proto)
            if (node.domain, node.op_type, node.overload) == callee
        )

    return is_given


def _upgrade_scope(
    scope: Scope,
    view: Graph | None,
    version: int,
    opset: int,
    given: Callable[[str], bool],
    fresh_name: Callable[[str], str],
) -> None:
    ordered: list[onnx.NodeProto] = []
    nodes = list(scope.node)
    for node in nodes:
        for index, (_, body) in enumerate(bodies_of(node)):
            _upgrade_scope(body, _body_view(view, node, index), version, opset, given, fresh_name)
        if node.domain not in _DEFAULT_DOMAIN or not _changes(node.op_type, version, opset):
            ordered.append(node)
            continue
        respelling = Respelling(node, view, opset, given, fresh_name)
        _respell(respelling, version)
        ordered += [*_appended(scope, respelling.before), node, *_appended(scope, respelling.after)]
        for info in scope.value_info if respelling.retyped else ():
            if info.name in respelling.retyped:
                info.type.tensor_type.elem_type = respelling.retyped[info.name]
    if len(ordered) > len(nodes):
        # Sorting moves pointers, where building a new list would copy every Constant's weights.
        places = {id(node): place for place, node in enumerate(ordered)}
        scope.node.sort(key=lambda node: places[id(node)])


def _appended(scope: Scope, nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        scope.node.append(node)
        yield scope.node[-1]


def _body_view(view: Graph | None, node: onnx.NodeProto, index: int) -> Graph | None:
    result = view.lookup(next(filter(None, node.output), "")) if view else None
    return result.producer.bodies[index] if result and result.producer else None


def _name_maker(proto: onnx.ModelProto) -> Callable[[str], str]:
    @cache
    def taken() -> set[str]:
        names = {name for node in all_nodes(proto) for name in (node.name, *node.output)}
        names.update(name for function in proto.functions for name in function.input)
        for graph in all_graphs(proto):
            names.update(each.name for each in (*graph.input, *graph.initializer))
            names.update(each.name for each in graph.value_info)
            names.update(sparse.values.name for sparse in graph.sparse_initializer)
        return names

    def fresh_name(wanted: str) -> str:
        candidates = (f"{wanted}_{number}" if number else wanted for number in count())
        name = next(name for name in candidates if name not in taken())
        taken().add(name)
        return name

    return fresh_name


def _hide_initializers(proto: onnx.ModelProto) -> None:
    """IR 3 lists every initializer as an input. From IR 4 on, that would make it overridable."""
    for graph in all_graphs(proto):
        constants = {tensor.name for tensor in graph.initializer}
        for index in reversed(range(len(graph.input))):
            if graph.input[index].name in constants:
                del graph.input[index]
