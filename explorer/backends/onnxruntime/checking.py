"""Whether onnxruntime's fusion keeps a site's shape and values: it runs with and without."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import suppress

import numpy as np
import onnx

from explorer.backends.onnxruntime.codes import CODES
from explorer.backends.onnxruntime.excerpts import Excerpt
from explorer.backends.onnxruntime.observing import ORT_LEVELS, quiet_options
from explorer.backends.onnxruntime.simplified import Simplified
from explorer.backends.onnxruntime.standing import Standing
from explorer.dtypes import Array, epsilon
from explorer.errors import CannotRunError
from explorer.formats.onnx.sessions import open_session, refusals
from explorer.formats.onnx.shapes import tensor_type
from explorer.graph import TensorType, Value, shape_text
from explorer.recognise.sites import Reason

_SIDE = np.geomspace(1e-3, 60, 128)
_POINTS = np.concatenate([_SIDE, -_SIDE])
_OPEN_DIMENSION = 8
_LONGEST_DIMENSION = 16
# A fused kernel approximates its sigmoid or erf a little otherwise than the separate one does.
_KERNEL_ERROR = 2e-5
_ROUNDINGS = 4


class Checker:
    """Of the sites that have the same ops, dtype and shapes, the first is run."""

    def __init__(self, view: Simplified, level: str) -> None:
        self._view = view
        self._level = level
        self._changes: dict[Hashable, list[tuple[str, str]]] = {}

    def faults(self, place: Standing) -> tuple[Reason, ...]:
        """For a site that onnxruntime has fused."""
        constants = self._view.constants
        operands = [v for node in place.nodes for v in node.inputs if constants.is_static(v)]
        shapes = tuple(map(constants.shape, operands))
        # The real shape takes inference, and matters only to a Conv or to a shaped constant.
        needs_shape = place.activation == "hardswish" or any(shapes)
        root, match = place.nodes[-1], place.site.match
        rank = len(place.x.type.shape or ()) if needs_shape and place.x else None
        ops = tuple(node.op for node in place.nodes)
        key = None if match else root, ops, place.site.dtype, shapes, rank
        if key not in self._changes:
            excerpt = Excerpt(self._view, place, (), _real_type if needs_shape else _vector)
            self._changes[key] = []
            # The whole model was loaded, so an excerpt that is refused says nothing of the fusion.
            with suppress(CannotRunError):
                self._changes[key] += self._run_both(excerpt.build(second_round=True))
        return tuple(
            CODES.reason(code, f"Once onnxruntime has fused `{root.id}`, {change}.", root.id)
            for code, change in self._changes[key]
        )

    def _run_both(self, model: onnx.ModelProto) -> Iterator[tuple[str, str]]:
        stored = {tensor.name for tensor in model.graph.initializer}
        inputs = {info.name: _sample(info) for info in model.graph.input if info.name not in stored}
        results = []
        for level in ("disable", self._level):
            session = open_session(model, None, ORT_LEVELS[level], options=quiet_options())
            with refusals("the site"):
                results.append(session.run(None, inputs)[0])
        return changes(*results)


def changes(before: Array, after: Array) -> Iterator[tuple[str, str]]:
    """Each as a reason code and its words."""
    if before.shape != after.shape:
        shapes = shape_text(after.shape), shape_text(before.shape)
        yield "backend-changes-shape", "its result has shape {}, and not {}".format(*shapes)
    if before.size == after.size:
        tolerance = max(_KERNEL_ERROR, _ROUNDINGS * epsilon(before.dtype.name))
        old, new = (each.astype(np.float64).ravel() for each in (before, after))
        wrong = ~np.isclose(new, old, rtol=tolerance, atol=tolerance, equal_nan=True)
        if wrong.any():
            worst = np.argmax(np.where(wrong, np.abs(new - old), 0))
            yield "backend-changes-value", f"it gives {new[worst]:.7g} in place of {old[worst]:.7g}"


def _real_type(value: Value) -> TensorType:
    """Its rank and its channels, which a Conv's weights must fit, but no more than a sample."""
    shape = value.type.shape
    if value.constant or not shape or len(shape) == 1:
        return value.type
    dims = [min(dim, _LONGEST_DIMENSION) if isinstance(dim, int) else dim for dim in shape]
    return TensorType(value.dtype, (dims[0], shape[1], *dims[2:]))


def _vector(value: Value) -> TensorType:
    return value.type if value.constant else TensorType(value.dtype, _POINTS.shape)


def _sample(info: onnx.ValueInfoProto) -> Array:
    declared = tensor_type(info)
    shape = [dim if isinstance(dim, int) else _OPEN_DIMENSION for dim in declared.shape or ()]
    points = np.random.default_rng(0).permutation(_POINTS)
    return np.resize(points, shape).astype(declared.dtype)
