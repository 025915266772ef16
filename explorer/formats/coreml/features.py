"""A model's described inputs: arrays and images, with their flexible shapes."""

from __future__ import annotations

from typing import Any

from explorer.formats.coreml.layers import enum_name
from explorer.graph import TensorType


def is_image(feature: Any) -> bool:
    return bool(feature.type.HasField("imageType"))


def default_shape(feature: Any) -> tuple[int, ...] | None:
    """An image is a batch of one, channels first."""
    if not is_image(feature):
        return tuple(feature.type.multiArrayType.shape) or None
    image = feature.type.imageType
    channels = 1 if enum_name(image, "colorSpace").startswith("GRAYSCALE") else 3
    return 1, channels, image.height, image.width


def feature_type(feature: Any) -> TensorType:
    """As a NeuralNetwork's layers see it: always float32, with flexible sizes left open."""
    shape = default_shape(feature)
    if shape is None:
        return TensorType("float32")
    if is_image(feature):
        flexible = feature.type.imageType.WhichOneof("SizeFlexibility")
        return TensorType("float32", (*shape[:2], None, None) if flexible else shape)
    array = feature.type.multiArrayType
    others = [tuple(each.shape) for each in array.enumeratedShapes.shapes]
    if ranges := array.shapeRange.sizeRanges:
        others += zip(*((each.lowerBound, each.upperBound) for each in ranges), strict=True)
    if any(len(other) != len(shape) for other in others):
        return TensorType("float32")
    sizes = zip(shape, *others, strict=True)
    return TensorType("float32", tuple(each[0] if len(set(each)) == 1 else None for each in sizes))
