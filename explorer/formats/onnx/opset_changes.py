"""Each change to a standard op since opset 7 that an older node does not survive as it is.

All other new versions only widen an op: more types, or an option whose default is the old way.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from explorer.errors import ExplorerError
from explorer.graph import Graph, TensorType

NEWEST_KNOWN = 24


class Obstacle(Exception):
    """Completes a sentence that starts with the node's name."""


@dataclass
class Respelling:
    """One node, changed in place, and the nodes that it needs before and after it.

    `view` is the node's scope in the original model, which does not know what a patch added.
    """

    node: onnx.NodeProto
    view: Graph | None
    opset: int
    is_always_given: Callable[[str], bool]
    fresh_name: Callable[[str], str]
    before: list[onnx.NodeProto] = field(default_factory=list)
    after: list[onnx.NodeProto] = field(default_factory=list)
    retyped: dict[str, int] = field(default_factory=dict)

    def type_of(self, name: str) -> TensorType:
        value = self.view.lookup(name) if self.view else None
        return value.type if value else TensorType()

    def find(self, name: str) -> onnx.AttributeProto | None:
        return next((each for each in self.node.attribute if each.name == name), None)

    def get(self, name: str, default: Any = None) -> Any:
        attribute = self.find(name)
        if attribute is not None and attribute.ref_attr_name:
            raise Obstacle(f"changes with its `{name}`, which the function's caller chooses")
        return default if attribute is None else helper.get_attribute_value(attribute)

    def set(self, name: str, value: Any) -> None:
        """None removes the attribute."""
        if (old := self.find(name)) is not None:
            self.node.attribute.remove(old)
        if value is not None:
            self.node.attribute.append(helper.make_attribute(name, value))

    def set_input(self, index: int, name: str) -> None:
        self.node.input.extend([""] * (index + 1 - len(self.node.input)))
        self.node.input[index] = name

    def name_for(self, role: str) -> str:
        return self.fresh_name(f"{self.node.output[0]}_{role}")

    def prepend(self, op: str, inputs: list[str], role: str, **attributes: Any) -> str:
        name = self.name_for(role)
        self.before.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def constant(self, role: str, value: Any, dtype: str) -> str:
        tensor = numpy_helper.from_array(np.asarray(value, dtype))
        return self.prepend("Constant", [], role, value=tensor)

    def move(self, name: str, index: int, dtype: str | None) -> None:
        """Turn an attribute into an input. `dtype` None stands for that of the node's data."""
        attribute = self.find(name)
        if attribute is None:
            return
        data = self.node.input[0]
        wanted = dtype or self.type_of(data).dtype or self.type_of(self.node.output[0]).dtype
        if attribute.ref_attr_name:
            tensor, is_typed = self._referenced(attribute), dtype is not None
        else:
            value = helper.get_attribute_value(attribute)
            with np.errstate(over="ignore"):
                tensor, is_typed = self.constant(name, value, wanted or "float32"), bool(wanted)
        if not is_typed:
            if self.opset < 15:
                raise Obstacle(f"needs its `{name}` in the type of `{data}`, which is unknown")
            tensor = self.prepend("CastLike", [tensor, data], f"{name}_cast")
        self.set(name, None)
        self.set_input(index, tensor)

    def _referenced(self, attribute: onnx.AttributeProto) -> str:
        if not self.is_always_given(attribute.ref_attr_name):
            raise Obstacle(f"needs its `{attribute.name}`, which a caller may leave out")
        name = self.prepend("Constant", [], attribute.name)
        kind = onnx.AttributeProto.AttributeType.Name(attribute.type).lower()
        self.before[-1].attribute.add(
            name=f"value_{kind}", type=attribute.type, ref_attr_name=attribute.ref_attr_name
        )
        return name


def _inputs(*attributes: tuple[str, str | None]) -> Callable[[Respelling], None]:
    """These attributes, with their dtypes, became the inputs that follow the data."""

    def change(r: Respelling) -> None:
        for index, (name, dtype) in enumerate(attributes, start=1):
            r.move(name, index, dtype)

    return change


def _refuse(cause: str) -> Callable[[Respelling], None]:
    def change(_: Respelling) -> None:
        raise Obstacle(cause)

    return change


def _batch_norm_spatial(r: Respelling) -> None:
    if r.get("spatial", 1) == 0:
        raise Obstacle("has spatial=0, which opset 9 removed")
    r.set("spatial", None)


def _batch_norm_outputs(r: Respelling) -> None:
    if any(r.node.output[1:]):
        raise Obstacle("is in training mode, whose outputs opset 14 changed")
    del r.node.output[1:]


def _dropout_mask(r: Respelling) -> None:
    for name in filter(None, r.node.output[1:]):
        mask = r.view.lookup(name) if r.view else None
        if mask is None or mask.consumers or mask.is_output:
            raise Obstacle("has a mask that is used, whose type opset 10 changed")
        r.retyped[name] = onnx.TensorProto.BOOL


def _top_k(r: Respelling) -> None:
    r.set_input(1, r.constant("k", [r.get("k")], "int64"))
    r.set("k", None)


def _resize_as_before(r: Respelling, rounding: str) -> None:
    r.node.op_type = "Resize"
    r.node.input.insert(1, "")
    r.set("coordinate_transformation_mode", "asymmetric")
    if r.get("mode", b"nearest") == b"nearest":
        r.set("nearest_mode", rounding)
    else:
        r.set("mode", "linear")


def _resize(r: Respelling) -> None:
    """Opset 10's nearest mode rounds down where it enlarges and up where it shrinks."""
    if r.get("mode", b"nearest") != b"nearest":
        return _resize_as_before(r, "floor")
    value = r.view.lookup(r.node.input[1]) if r.view else None
    constant = value.constant if value else None
    try:
        scales = constant.read() if constant and not constant.overridable else None
    except ExplorerError:
        scales = None
    if scales is None or scales.min() < 1 < scales.max():
        raise Obstacle("may both enlarge and shrink, and opset 11 has no rounding that does both")
    return _resize_as_before(r, "floor" if scales.min() >= 1 else "ceil")


def _resize_inputs(r: Respelling) -> None:
    if r.get("coordinate_transformation_mode") == b"tf_half_pixel_for_nn":
        raise Obstacle("uses tf_half_pixel_for_nn, which opset 13 removed")
    # With sizes, the scales had to be an empty tensor, and now have to be left out.
    if any(r.node.input[3:]):
        r.set_input(2, "")


def _scatter(r: Respelling) -> None:
    r.node.op_type = "ScatterElements"


def _erf(r: Respelling) -> None:
    if "int" in (r.type_of(r.node.input[0]).dtype or ""):
        raise Obstacle("works on integers, which opset 13 removed")


def _softmax(r: Respelling) -> None:
    """It used to work on all the axes from `axis` on, taken as one."""
    axis, data = r.get("axis", 1), r.node.input[0]
    if axis == -1:
        return
    shape = r.type_of(data).shape
    if shape is None or axis != len(shape) - 1:
        original_shape = r.prepend("Shape", [data], "shape")
        r.node.input[0] = r.prepend("Flatten", [data], "rows", axis=axis)
        flat, result = r.name_for("flat"), r.node.output[0]
        name = r.name_for("unflatten")
        r.after.append(
            helper.make_node("Reshape", [flat, original_shape], [result], name, allowzero=1)
        )
        r.node.output[0] = flat
    r.set("axis", -1)


def _split_evenly(r: Respelling) -> None:
    if not any(r.node.input[1:]):
        del r.node.input[1:]
        r.set("num_outputs", len(r.node.output))


def _roi_align(r: Respelling) -> None:
    r.set("coordinate_transformation_mode", "output_half_pixel")


def _dft(r: Respelling) -> None:
    if r.find("axis") is None:
        r.set("axis", 1)
    r.move("axis", 2, "int64")


def _grid_sample(r: Respelling) -> None:
    if mode := r.get("mode"):
        r.set("mode", mode.removeprefix(b"bi"))


def _pool_in_padding(r: Respelling) -> None:
    if not r.get("ceil_mode") or r.get("auto_pad", b"").startswith(b"SAME"):
        return
    kernel = r.get("kernel_shape", [])
    ones, shape = [1] * len(kernel), r.type_of(r.node.input[0]).shape
    pads = r.get("pads", [0] * 2 * len(kernel))
    for size, width, stride, dilation, before, after in zip(
        shape[2:] if shape else [None] * len(kernel),
        kernel,
        r.get("strides", ones),
        r.get("dilations", ones),
        pads,
        pads[len(kernel) :],
        strict=False,
    ):
        span = (width - 1) * dilation + 1
        overhang = (span - size - before - after) % stride if isinstance(size, int) else stride - 1
        if after + overhang >= span:
            raise Obstacle("may have a last window in its padding, which opset 22 drops")


_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
_AXES = _inputs(("axes", "int64"))

# The opset that made the change, its ops, and the remedy; in order. A remedy may spell its result
# as opset 14 does, since nothing is raised to less.
CHANGES: tuple[tuple[int, tuple[str, ...], Callable[[Respelling], None]], ...] = (
    (9, ("BatchNormalization",), _batch_norm_spatial),
    (9, ("Scan",), _refuse("has a batch axis, which opset 9 removed")),
    (9, ("Upsample",), _inputs(("scales", "float32"))),
    (10, ("Dropout",), _dropout_mask),
    (10, ("Slice",), _inputs(("starts", "int64"), ("ends", "int64"), ("axes", "int64"))),
    (10, ("TopK",), _top_k),
    (10, ("Upsample",), lambda r: _resize_as_before(r, "floor")),
    (11, ("Clip",), _inputs(("min", None), ("max", None))),
    (11, ("Pad",), _inputs(("pads", "int64"), ("value", None))),
    (11, ("Resize",), _resize),
    (11, ("Scatter",), _scatter),
    (12, ("Dropout",), _inputs(("ratio", "float32"))),
    (13, ("Erf",), _erf),
    (13, ("Hardmax", "LogSoftmax", "Softmax"), _softmax),
    (13, ("ReduceSum", "Squeeze", "Unsqueeze"), _AXES),
    (13, ("Resize",), _resize_inputs),
    (13, ("Split",), _inputs(("split", "int64"))),
    (14, ("BatchNormalization",), _batch_norm_outputs),
    (16, ("RoiAlign",), _roi_align),
    (18, tuple(f"Reduce{kind}" for kind in _REDUCTIONS), _AXES),
    (18, ("Split",), _split_evenly),
    (20, ("DFT",), _dft),
    (20, ("GridSample",), _grid_sample),
    (21, ("GroupNormalization",), _refuse("scales by group, and from opset 21 on by channel")),
    (22, ("AveragePool", "LpPool", "MaxPool"), _pool_in_padding),
)
