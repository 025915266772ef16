"""Running: Apple's runtime on macOS, and a reference evaluation on onnxruntime elsewhere."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime as ort

from explorer.dtypes import Array
from explorer.errors import CannotRunError, ExplorerError
from explorer.formats.base import Runner, SiteKernels
from explorer.formats.coreml.calls import Call, call
from explorer.formats.coreml.emitting import Speller
from explorer.formats.coreml.features import is_image
from explorer.formats.coreml.inputs import fed_inputs
from explorer.formats.coreml.layers import enum_name
from explorer.formats.coreml.program import ProgramGraph
from explorer.formats.coreml.reference import Translator
from explorer.formats.coreml.reference.building import NotCoveredError, computed_as
from explorer.formats.coreml.reference.shaping import Named
from explorer.formats.elementwise import before_and_after, formula_of_curve
from explorer.formats.onnx.sessions import ENGINE, Runs, open_session, refusals
from explorer.graph import Value
from explorer.patch import Edit
from explorer.progress import tracked
from explorer.recognise.curve import Curve
from explorer.recognise.sites import Site

if TYPE_CHECKING:
    from explorer.formats.coreml.model import CoreMLModel, Part

REFERENCE = f"a reference evaluation in float32 on {ENGINE}, not Apple's runtime"
_OUTPUTS = "Adding the outputs"

Run = Callable[[Mapping[str, Array]], dict[str, Array]]


def runner(model: CoreMLModel, probes: Sequence[str]) -> Runner:
    if sys.platform == "darwin":
        from explorer.formats.coreml.predicting import apple_runner

        found = apple_runner(model, probes, reference_runner)
    else:
        found = reference_runner(model, probes)
    classes = _classes(model)
    return replace(found, run=lambda inputs: found.run(inputs) | classes)


def _classes(model: CoreMLModel) -> dict[str, Array]:
    """A classifier's labels, as bytes: the same probabilities mean nothing under other labels."""
    stored = {}
    for graph, part in zip(model.graphs, model.parts, strict=True):
        key = part.output_key("(class labels)")
        if part.is_program:
            classifiers = (graph.call_of(node) for node in graph.nodes if node.op == "classify")
            for labels in (each.args.get("classes") for each in classifiers if each):
                if labels and isinstance(labels.graph, ProgramGraph):
                    stored[key] = labels.graph.stored(labels)
        elif "ClassLabels" in part.native.DESCRIPTOR.oneofs_by_name:
            kind = part.native.WhichOneof("ClassLabels")
            stored[key] = getattr(part.native, kind) if kind else None
    return {
        key: np.frombuffer(each.SerializeToString(deterministic=True), np.uint8)
        for key, each in stored.items()
        if each is not None
    }


def reference_runner(model: CoreMLModel, probes: Sequence[str] = ()) -> Runner:
    """Runs every function. The outputs of those other than the default are `function.name`."""
    translator = Translator()
    try:
        feeds = _enter_inputs(translator, model)
        translator.translate(model.graphs)
        wanted = {
            name: (translator.tensor(value), value.dtype or "float32")
            for name, value in tracked(_results(model, probes).items(), _OUTPUTS)
        }
    except NotCoveredError as cause:
        message = f"the reference evaluation does not work {cause}."
        raise CannotRunError(f"Cannot run {model.name}: {message}") from cause
    except ExplorerError as cause:
        raise CannotRunError(f"Cannot run {model.name}: {cause}") from cause
    return Runner(REFERENCE, _start(translator, feeds, wanted, model.name), stand_in=True)


def _enter_inputs(translator: Translator, model: CoreMLModel) -> dict[str, tuple[str, str]]:
    """Returns the ONNX name and dtype of each input that the caller gives."""
    if model.kind.startswith("pipeline"):
        raise NotCoveredError("on a pipeline")
    fed, feeds = fed_inputs(model), {}
    for graph, part in zip(model.graphs, model.parts, strict=True):
        for value in graph.inputs:
            if value not in fed:
                # A state starts at zero, as it does in Core ML.
                translator.names[value] = translator.zeros(value)
                continue
            name, feature = fed[value]
            if name not in feeds:
                feeds[name] = translator.fresh(), computed_as(value.dtype)
            given = feeds[name][0]
            if not part.is_program:
                given = translator.tensor(_preprocessed(Named(given), part, feature))
            translator.names[value] = given
    return feeds


def _preprocessed(x: Named, part: Part, feature: Any) -> Named | Call:
    """What a NeuralNetwork does to an input before its first layer."""
    mapping = "imageInputShapeMapping" if is_image(feature) else "arrayInputShapeMapping"
    if enum_name(part.native, mapping).startswith("RANK5"):
        raise NotCoveredError("with the rank-5 shapes of networks made before iOS 13")
    own = [each for each in part.native.preprocessing if each.featureName in ("", feature.name)]
    if not own or not is_image(feature):
        return x
    if not own[0].HasField("scaler"):
        raise NotCoveredError("with a mean image")
    scaler, space = own[0].scaler, enum_name(feature.type.imageType, "colorSpace")
    biases = {"R": scaler.redBias, "G": scaler.greenBias, "B": scaler.blueBias}
    bias = [biases[each] for each in space] if space in ("RGB", "BGR") else [scaler.grayBias]
    scaled = call("mul", x=x, y=scaler.channelScale or 1.0)
    return call("add", x=scaled, y=np.reshape(bias, (-1, 1, 1)))


def _results(model: CoreMLModel, probes: Sequence[str]) -> dict[str, Value]:
    asked = set(probes)
    results: dict[str, Value] = {}
    for graph, part in zip(model.graphs, model.parts, strict=True):
        # A label is text, and the probabilities say all that it does.
        label = part.description.predictedFeatureName if part.is_program else None
        results |= {part.output_key(v.name): v for v in graph.outputs if v.name != label}
        results |= {each.id: each for each in graph.values.values() if each.id in asked}
        states = [graph.values[each.name] for each in part.description.state]
        results |= {part.output_key(value.name): value for value in states}
    return results


def _start(
    translator: Translator,
    feeds: Mapping[str, tuple[str, str]],
    wanted: Mapping[str, tuple[str, str]],
    name: str,
) -> Run:
    """Both mappings give an ONNX name and a dtype for each of the caller's names."""
    outputs = [translator.op("Identity", inner) for inner, _ in tracked(wanted.values(), _OUTPUTS)]
    weights = {key: ort.OrtValue.ortvalue_from_numpy(a) for key, a in translator.large.items()}
    options = ort.SessionOptions()
    if weights:
        options.add_external_initializers(list(weights), list(weights.values()))
    proto = translator.model(list(feeds.values()), outputs)
    session = open_session(proto, name=name, options=options)
    runs = Runs(session)

    def run(inputs: Mapping[str, Array]) -> dict[str, Array]:
        if absent := [key for key in feeds if key not in inputs]:
            raise CannotRunError(f"Cannot run {name}: no value for {', '.join(absent)}.")
        given = {inner: np.asarray(inputs[key], dtype) for key, (inner, dtype) in feeds.items()}
        with refusals(name):
            results = runs(lambda control: session.run(outputs, given, control))
        with np.errstate(over="ignore"):
            pairs = zip(wanted.items(), results, strict=True)
            return {key: result.astype(dtype) for (key, (_, dtype)), result in pairs}

    # onnxruntime reads the weights where they lie.
    run.weights = weights  # type: ignore[attr-defined]
    return run


def kernels(site: Site, edit: Edit) -> SiteKernels:
    """Always the reference: Core ML would compile a site alone differently from the model."""
    before, after = (_kernel(site, curve) for curve in before_and_after(site, edit))
    return SiteKernels(REFERENCE, before, after, stand_in=True)


def _kernel(site: Site, curve: Curve) -> Callable[[Array], Array]:
    assert site.match
    translator = Translator()
    x = translator.names[site.match.input] = translator.fresh()
    try:
        y = translator.tensor(Speller().spell(formula_of_curve(curve, site.match.input)))
    except (ExplorerError, NotCoveredError) as cause:
        raise CannotRunError(f"Cannot run {site.id} alone: {cause}") from cause
    wanted = {"y": (y, site.output.dtype or "float32")}
    run = _start(translator, {"x": (x, "float32")}, wanted, site.id)
    return lambda values: run({"x": values})["y"]
