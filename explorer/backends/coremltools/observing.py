"""Runs the installed coremltools' passes on a copy, and finds the sites in what they leave."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from threading import Lock
from typing import Any

from explorer.backends.base import Finding
from explorer.backends.coremltools.rules import faults
from explorer.errors import CannotRunError
from explorer.formats.base import Model
from explorer.formats.coreml.library import coremltools, quietly
from explorer.formats.coreml.model import CoreMLModel
from explorer.formats.coreml.tensors import weights_path
from explorer.graph import Graph, Node
from explorer.progress import awaited, report
from explorer.recognise.sites import Site

_STAGE = "Running coremltools"
_FUSED_OPS = ("silu", "gelu")
_LEFT_OUT = {
    # The program keeps the precision that it was converted with.
    "common::add_fp16_cast",
    "common::add_int16_cast",
    # It only moves casts and transposes, and takes quadratic time.
    "common::topological_reorder",
}
# pymil builds in global state, and a widget may diagnose on a thread.
_PYMIL = Lock()


def observe(model: Model, sites: Mapping[str, Site]) -> dict[str, Finding]:
    assert isinstance(model, CoreMLModel)
    if not all(part.is_program for part in model.parts):
        raise CannotRunError("coremltools cannot load a NeuralNetwork back into MIL")
    if not sites:
        return {}
    model.require_own_weights()
    roots = {site.root: id for id, site in sites.items()}
    outcome = awaited(lambda: _optimize_all(model, roots), stage=_STAGE)
    # A site that left no trace was merged with an equal one, and shares its fate.
    fates = {_work(site): outcome[id] for id, site in sites.items() if id in outcome}
    findings = {}
    for id, site in sites.items():
        op = outcome.get(id) or fates.get(_work(site))
        fused = op in _FUSED_OPS
        findings[id] = Finding(True, op=op, faults=faults(site)) if fused else Finding(False)
    return findings


def _work(site: Site) -> object:
    assert site.match
    return site.match.input, site.activation, site.alpha


def _optimize_all(model: CoreMLModel, roots: Mapping[Node, str]) -> dict[str, str]:
    outcome: dict[str, str] = {}
    with _PYMIL, quietly():
        for graph, part in zip(model.graphs, model.parts, strict=True):
            if any(node in roots for node in graph.walk()):
                outcome |= _optimize(model, graph, part.native, roots)
    return outcome


def _optimize(
    model: CoreMLModel, graph: Graph, function: Any, roots: Mapping[Node, str]
) -> dict[str, str]:
    """The type of the op that stands for each root afterwards.

    Passes rename ops freely, but hand an op's scope on to its replacement. So each root gets one.
    """
    scope = coremltools("converters.mil.mil.scope").ScopeSource.TORCHSCRIPT_MODULE_NAME
    registry = coremltools("converters.mil.mil.passes.pass_registry").PASS_REGISTRY
    pipelines = coremltools().PassPipeline
    names = [*pipelines.DEFAULT.passes, *pipelines.get_pipeline("backend_mlprogram").passes]
    step = "loading it"
    try:
        report(_STAGE, 0.0)
        program = _load(model, function)
        main = program.functions["main"]
        for node, op in _paired(graph, main):
            if node in roots:
                op.scopes[scope] = [roots[node]]
        for done, step in enumerate(name for name in names if name not in _LEFT_OUT):
            report(_STAGE, done / len(names))
            registry[step](program)
    except Exception as error:
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        raise CannotRunError(f"coremltools failed on {model.name} in {step}: {cause}") from error
    outcome: dict[str, str] = {}
    for op in _operations(main):
        for id in op.scopes.get(scope, ()):
            if outcome.get(id) not in _FUSED_OPS:
                outcome[id] = op.op_type
    return outcome


def _load(model: CoreMLModel, function: Any) -> Any:
    """One function as the main one of a pymil program, which is how the passes expect it."""
    proto = coremltools("proto").MIL_pb2.Program(version=1)
    proto.functions["main"].ParseFromString(function.SerializeToString())
    proto.functions["main"].ClearField("attributes")
    folder = next((weights_path(name, model.folder).parent for name in model.weights), "")
    loader = coremltools("converters.mil.frontend.milproto.load")
    return loader.load_mil_proto(proto, model.spec.specificationVersion, str(folder))


def _paired(graph: Graph, block: Any) -> Iterator[tuple[Node, Any]]:
    for op in block.operations:
        value = graph.values.get(op.outputs[0].name) if op.outputs else None
        if value and value.producer and value.producer.op == op.op_type:
            yield value.producer, op
            for body, nested in zip(value.producer.bodies, op.blocks, strict=True):
                yield from _paired(body, nested)


def _operations(block: Any) -> Iterator[Any]:
    for op in block.operations:
        yield op
        for nested in op.blocks:
            yield from _operations(nested)
