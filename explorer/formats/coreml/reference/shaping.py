"""MIL's ops that move, pick and make elements, in ONNX."""

from __future__ import annotations

import numpy as np

from explorer.formats.coreml.calls import Call
from explorer.formats.coreml.reference.building import Builder, NotCoveredError, shape_of
from explorer.formats.coreml.reference.elementwise import Rule
from explorer.graph import Value

_FAR = 2**62


def _reshape(b: Builder, c: Call) -> str:
    shape = c.args["shape"]
    sizes = c.data("shape") if isinstance(shape, Value) and shape.constant else ()
    # A zero copies a size, and the two formats count its place from opposite ends.
    if 0 in sizes and len(sizes) != len(shape_of(c.args["x"])):
        raise NotCoveredError("with a 0 in a shape of another rank")
    return b.op("Reshape", b.arg(c, "x"), b.arg(c, "shape"))


def _transpose(b: Builder, c: Call) -> str:
    order = c.data("perm")
    return b.op("Transpose", b.arg(c, "x"), perm=[axis % len(order) for axis in order])


def _concat(b: Builder, c: Call) -> str:
    if c.data("interleave"):
        raise NotCoveredError("with interleave")
    parts = (_at_least_1d(b, each) for each in c.args["values"])
    return b.op("Concat", *parts, axis=c.data("axis"))


def _at_least_1d(b: Builder, value: Value) -> str:
    is_scalar = value.type.shape == ()
    return b.op("Reshape", b.tensor(value), b.ints([1])) if is_scalar else b.tensor(value)


def _stack(b: Builder, c: Call) -> str:
    axis = c.data("axis")
    parts = (b.op("Unsqueeze", b.tensor(each), b.ints([axis])) for each in c.args["values"])
    return b.op("Concat", *parts, axis=axis)


def _split(b: Builder, c: Call) -> list[str]:
    x, axis = b.arg(c, "x"), c.data("axis")
    if sizes := c.data("split_sizes"):
        return b.ops("Split", len(sizes), x, b.ints(sizes), axis=axis)
    return b.ops("Split", c.data("num_splits"), x, axis=axis, num_outputs=c.data("num_splits"))


def _squeeze(b: Builder, c: Call) -> str:
    axes, x = c.data("axes"), c.args["x"]
    if axes and isinstance(x, Value) and x.type.shape:
        # MIL passes over an axis whose size is not 1.
        axes = [axis for axis in axes if x.type.shape[axis] in (1, None)]
        if not axes:
            return b.op("Identity", b.tensor(x))
    return b.op("Squeeze", b.tensor(x), *([b.ints(axes)] if axes else []))


def _pad(b: Builder, c: Call) -> str:
    pairs = np.reshape(c.data("pad"), (-1, 2))
    mode = c.data("mode", "constant").replace("replicate", "edge")
    value = b.op("CastLike", b.arg(c, "constant_val", 0.0), b.arg(c, "x"))
    axes = b.ints(range(-len(pairs), 0))
    return b.op("Pad", b.arg(c, "x"), b.ints(pairs.T.ravel()), value, axes, mode=mode)


def _slice_by_index(b: Builder, c: Call) -> str:
    given = c.args["begin"]
    rank = len(given) if isinstance(given, list) else shape_of(given)[0]
    from_start, to_end, squeezed = (
        np.array(c.data(f"{name}_mask") or [False] * rank) for name in ("begin", "end", "squeeze")
    )
    stride = np.where(squeezed, 1, c.data("stride") or [1] * rank)
    far = np.where(stride > 0, _FAR, -_FAR)
    begin = b.op("Where", b.data(from_start), b.ints(-far * (stride < 0)), b.arg(c, "begin"))
    end = b.op("Where", b.data(to_end | squeezed), b.ints(far), b.arg(c, "end"))
    result = b.op("Slice", b.arg(c, "x"), begin, end, b.ints(range(rank)), b.ints(stride))
    for axis in np.flatnonzero(squeezed)[::-1]:
        result = b.op("Gather", result, b.ints(0), axis=int(axis))
    return result


def _slice_by_size(b: Builder, c: Call) -> str:
    x, begin, size = (b.arg(c, name) for name in ("x", "begin", "size"))
    begin = b.op(
        "Where", b.op("Less", begin, b.ints(0)), b.op("Add", begin, b.op("Shape", x)), begin
    )
    end = b.op("Where", b.op("Less", size, b.ints(0)), b.ints(_FAR), b.op("Add", begin, size))
    return b.op("Slice", x, begin, end)


def _slice_update(b: Builder, c: Call) -> str:
    """Slices the positions of x as `slice_by_index` would, and writes to those."""
    x, flat = b.arg(c, "x"), b.ints([-1])
    shape = b.op("Shape", x)
    every = b.op("Reshape", b.op("Range", b.ints(0), b.op("Size", x), b.ints(1)), shape)
    chosen = _slice_by_index(b, Call(c.op, {**c.args, "x": Named(every)}))
    parts = (b.op("Reshape", each, flat) for each in (x, chosen, b.arg(c, "update")))
    return b.op("Reshape", b.op("ScatterElements", *parts), shape)


class Named(str):
    """An argument that is already an ONNX tensor."""


def _indices(b: Builder, c: Call) -> str:
    return b.cast(b.arg(c, "indices"), "int64")


def _gather(b: Builder, c: Call) -> str:
    if c.data("batch_dims"):
        raise NotCoveredError("with batch_dims")
    return b.op("Gather", b.arg(c, "x"), _indices(b, c), axis=c.data("axis", 0))


def _band_part(b: Builder, c: Call) -> str:
    result, lower, upper = b.arg(c, "x"), c.data("lower", -1), c.data("upper", -1)
    if lower >= 0:
        result = b.op("Trilu", result, b.ints(-lower), upper=1)
    return b.op("Trilu", result, b.ints(upper), upper=0) if upper >= 0 else result


def _cumsum(b: Builder, c: Call) -> str:
    flags = {name: int(c.data(name, False)) for name in ("exclusive", "reverse")}
    return b.op("CumSum", b.arg(c, "x"), b.ints(c.data("axis", 0)), **flags)


RULES: dict[str, Rule] = {
    "reshape": _reshape,
    "transpose": _transpose,
    "expand_dims": lambda b, c: b.op("Unsqueeze", b.arg(c, "x"), b.arg(c, "axes")),
    "squeeze": _squeeze,
    "flatten2d": lambda b, c: b.op("Flatten", b.arg(c, "x"), axis=c.data("axis", 1)),
    "concat": _concat,
    "stack": _stack,
    "split": _split,
    "tile": lambda b, c: b.op("Tile", b.arg(c, "x"), b.arg(c, "reps")),
    "pad": _pad,
    "slice_by_index": _slice_by_index,
    "slice_by_size": _slice_by_size,
    # A NeuralNetwork layer, which MIL has no op for without knowing the rank.
    "slice_axis": lambda b, c: b.op(
        "Slice", *(b.arg(c, name) for name in ("x", "begin", "end", "axes", "stride"))
    ),
    "slice_update": _slice_update,
    "gather": _gather,
    "gather_along_axis": lambda b, c: b.op(
        "GatherElements", b.arg(c, "x"), _indices(b, c), axis=c.data("axis", 0)
    ),
    "gather_nd": lambda b, c: b.op(
        "GatherND", b.arg(c, "x"), _indices(b, c), batch_dims=c.data("batch_dims", 0)
    ),
    "shape": lambda b, c: b.op("Shape", b.arg(c, "x")),
    "range_1d": lambda b, c: b.op("Range", *(b.arg(c, name) for name in ("start", "end", "step"))),
    "fill": lambda b, c: b.op("Expand", b.arg(c, "value", 0.0), b.arg(c, "shape")),
    "fill_like": lambda b, c: b.op(
        "Expand", b.arg(c, "value", 0.0), b.op("Shape", b.arg(c, "ref_tensor"))
    ),
    "band_part": _band_part,
    "cumsum": _cumsum,
}
