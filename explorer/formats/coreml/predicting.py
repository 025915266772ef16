"""Apple's runtime, through `MLModel.predict`. It exists on macOS only."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from explorer.dtypes import Array
from explorer.errors import CannotRunError
from explorer.formats.base import Runner
from explorer.formats.coreml.features import is_image
from explorer.formats.coreml.inputs import fed_inputs
from explorer.formats.coreml.layers import enum_name
from explorer.formats.coreml.library import coremltools, version
from explorer.formats.coreml.model import CoreMLModel
from explorer.formats.coreml.objects import mlmodel_of


def apple_runner(
    model: CoreMLModel,
    probes: Sequence[str],
    reference: Callable[[CoreMLModel, Sequence[str]], Runner],
) -> Runner:
    """Probes come from the reference: making them outputs would change what Core ML compiles."""
    engine = f"Core ML on the CPU, through coremltools {version()}"
    inner = None
    if probes:
        with suppress(CannotRunError):
            inner = reference(model, probes)
            engine += f" (inner tensors: {inner.engine})"
    functions = [_Function(model, at) for at in range(len(model.spec.description.functions) or 1)]

    def run(inputs: Mapping[str, Array]) -> dict[str, Array]:
        probed = inner.run(inputs) if inner else {}
        results = {name: probed[name] for name in probes if name in probed}
        for function in functions:
            results |= function.predict(inputs)
        return results

    return Runner(engine, run)


class _Function:
    def __init__(self, model: CoreMLModel, index: int) -> None:
        self._name = model.name
        self._description = model.spec.description
        self._part = model.parts[index]
        options = {"compute_units": coremltools().ComputeUnit.CPU_ONLY}
        self._keys = {each.name: each.name for each in self._description.input}
        self._is_function = bool(self._description.functions)
        if self._is_function:
            graph, self._description = model.graphs[index], self._part.description
            options["function_name"] = self._description.name
            fed = fed_inputs(model)
            self._keys = {value.name: fed[value][0] for value in graph.inputs if value in fed}
        with self._refusals():
            self._mlmodel = mlmodel_of(model, **options)

    def predict(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with self._refusals():
            given = {
                each.name: _feature(inputs[self._keys[each.name]], each)
                for each in self._description.input
            }
            state = [self._mlmodel.make_state()] if self._description.state else []
            results = self._mlmodel.predict(given, *state)
        label = self._description.predictedFeatureName
        # A pipeline's outputs are its own, whichever stage comes first.
        key = self._part.output_key if self._is_function else str
        return {key(name): _array(each) for name, each in results.items() if name != label}

    @contextmanager
    def _refusals(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise CannotRunError(f"Cannot run {self._name}: Core ML says: {error}") from error


def _feature(array: Array, feature: Any) -> Any:
    if not is_image(feature):
        return array
    from PIL import Image

    space = enum_name(feature.type.imageType, "colorSpace")
    if space == "GRAYSCALE_FLOAT16":
        return Image.fromarray(array[0, 0].astype(np.float32))
    channels = array[0, ::-1] if space == "BGR" else array[0]
    pixels = np.moveaxis(channels, 0, -1) if len(channels) > 1 else channels[0]
    return Image.fromarray(np.clip(np.rint(pixels), 0, 255).astype(np.uint8))


def _array(result: Any) -> Array:
    """A classifier's dictionary becomes its probabilities, in the order of their labels."""
    if isinstance(result, dict):
        return np.array([result[label] for label in sorted(result)], np.float32)
    return np.asarray(result)
