"""For coremltools' users: a graph pass that fuses QuickGELU, and MIL made from an ONNX site.

coremltools is imported by the first call, not by this module.
"""

from __future__ import annotations

from typing import Any

from explorer.errors import ExplorerError
from explorer.formats.coreml import live
from explorer.formats.coreml.emitting import Speller, edit_for, op_alpha
from explorer.formats.coreml.formulas import CAST_NAMES
from explorer.formats.coreml.library import coremltools
from explorer.formats.coreml.objects import identifier
from explorer.patch import Patch
from explorer.planning import with_useful
from explorer.recognise import find_sites
from explorer.recognise.activations import QUICK_GELU_ALPHA, SWISH
from explorer.recognise.sites import Site

__all__ = [
    "PASS_NAME",
    "fuse_gelu_sigmoid_approximation",
    "pass_pipeline",
    "provider_program",
    "register_pass",
]

PASS_NAME = "fusion_explorer::fuse_gelu_sigmoid_approximation"
_RUNS_AFTER = "common::fuse_gelu_exact"
_HIGHEST_RANK = 5


def register_pass() -> str:
    """Put the pass in coremltools' registry and return its name. Calling it again is harmless."""
    base = coremltools("converters.mil.mil.passes.graph_pass").AbstractGraphPass
    namespace, name = PASS_NAME.split("::")
    graph_pass = type(name, (base,), {"apply": staticmethod(_fuse)})
    registry = coremltools("converters.mil.mil.passes.pass_registry")
    registry.register_pass(namespace, override=True)(graph_pass)
    return PASS_NAME


def pass_pipeline(base: Any = None) -> Any:
    """A copy of `base`, by default coremltools' default pipeline, with the pass in it.

    The pass follows `common::fuse_gelu_exact`, or comes first in a pipeline without that.
    """
    pipelines = coremltools().PassPipeline
    base = pipelines.DEFAULT if base is None else base
    if not isinstance(base, pipelines):
        raise ExplorerError(f"Give a coremltools PassPipeline, not a {type(base).__name__}.")
    pipeline = pipelines(list(base.passes), base.pipeline_name)
    pipeline.set_options_by_another_pipeline(base)
    names = pipeline.passes
    if register_pass() not in names:
        pipeline.insert_pass(names.index(_RUNS_AFTER) + 1 if _RUNS_AFTER in names else 0, PASS_NAME)
    return pipeline


def fuse_gelu_sigmoid_approximation(program: Any) -> None:
    """Run the pass on a pymil Program, in place.

    It fuses the sites with alpha 1.702 that `Session.apply_all` would: any spelling, no
    approximate one, and none that would save no work.
    """
    if not isinstance(program, coremltools("converters.mil").Program):
        raise ExplorerError(f"Give a MIL Program, not a {type(program).__name__}.")
    registry = coremltools("converters.mil.mil.passes.pass_registry").PASS_REGISTRY
    registry[register_pass()](program)


def _fuse(program: Any) -> None:
    for function in program.functions.values():
        graph = live.LiveGraph(function)
        edits = {
            site: edit_for(site, SWISH.fused(site.operand, QUICK_GELU_ALPHA))
            for site in find_sites(graph.walk(), [SWISH])
            if site.verdict in ("textbook", "disguised")
            and site.alpha is not None
            and op_alpha(site.alpha, site.dtype) == QUICK_GELU_ALPHA
        }
        graph.rewrite(with_useful(Patch(), edits))


def provider_program(site: Site) -> Any:
    """The MIL Program that onnxruntime's CoreML provider builds for a QuickGelu node.

    That is mul, sigmoid, mul, without the first mul at alpha 1. For a swish site that is not yet
    fused, it is the program for the QuickGelu that it would become. `explorer.load` opens it.
    """
    if not isinstance(site, Site):
        raise ExplorerError(f"Give one of a session's sites, not a {type(site).__name__}.")
    if site.match is None or site.match.activation is not SWISH:
        raise ExplorerError(f"{site.id} is a {site.label}, not a QuickGelu.")
    x = site.match.input
    shape = x.type.shape
    if x.dtype not in CAST_NAMES or shape is None or len(shape) > _HIGHEST_RANK:
        raise ExplorerError(
            f"{site.id}: the CoreML provider takes float32 and float16 of a known rank up to "
            f"{_HIGHEST_RANK}, and `{x.name}` is {x.type}. It leaves this node to the CPU."
        )
    formula = SWISH.textbook(x, site.alpha)
    assert formula
    name = identifier(x.name)
    with live.new_function({name: live.placeholder(x.type)}) as function:
        variables = {x: function.inputs[name]}
        call = Speller().spell(formula)
        function.set_outputs([live.build(call, variables, x.dtype, name=identifier(site.id))])
    return live.program_of(function)
