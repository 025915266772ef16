"""MIL's products, convolutions, pools, norms and reductions in ONNX."""

from __future__ import annotations

from typing import Any

import numpy as np

from explorer.formats.coreml.calls import Call
from explorer.formats.coreml.reference.building import Builder, NotCoveredError, shape_of
from explorer.formats.coreml.reference.elementwise import Rule
from explorer.formats.coreml.reference.shaping import Named

_REDUCTIONS = {
    "reduce_mean": "ReduceMean", "reduce_sum": "ReduceSum", "reduce_max": "ReduceMax",
    "reduce_min": "ReduceMin", "reduce_prod": "ReduceProd", "reduce_l1_norm": "ReduceL1",
    "reduce_l2_norm": "ReduceL2", "reduce_sum_square": "ReduceSumSquare",
    "reduce_log_sum": "ReduceLogSum", "reduce_log_sum_exp": "ReduceLogSumExp",
}  # fmt: skip
_AUTO_PADS = {"valid": "VALID", "same": "SAME_UPPER", "same_lower": "SAME_LOWER"}


def _swapped(b: Builder, name: str) -> str:
    return b.op("Einsum", name, equation="...ij->...ji")


def _plus(b: Builder, x: str, other: str) -> str:
    return b.op("Add", x, other) if other else x


def _linear(b: Builder, c: Call) -> str:
    product = b.op("MatMul", b.arg(c, "x"), b.op("Transpose", b.arg(c, "weight")))
    return _plus(b, product, b.arg(c, "bias"))


def _inner_product(b: Builder, c: Call) -> str:
    """A NeuralNetwork layer: up to rank 3 it is `linear`, and above that it flattens C, H, W."""
    x, (rows, columns) = b.arg(c, "x"), shape_of(c.args["weight"])
    flat = Named(b.op("Reshape", x, b.ints([-1, columns])))
    shape = b.op("Shape", x)
    consumed = b.op(
        "Where", b.op("Greater", b.op("Size", shape), b.ints(3)), *map(b.ints, ([3], [1]))
    )
    head = b.op("Slice", shape, b.ints([0]), b.op("Neg", consumed))
    tail = b.op("Slice", b.ints([rows, 1, 1]), b.ints([0]), consumed)
    result = _linear(b, Call("linear", {**c.args, "x": flat}))
    return b.op("Reshape", result, b.op("Concat", head, tail, axis=0))


def _matmul(b: Builder, c: Call) -> str:
    x, y = (_swapped(b, b.arg(c, n)) if c.data(f"transpose_{n}") else b.arg(c, n) for n in "xy")
    return b.op("MatMul", x, y)


def _attention(b: Builder, c: Call) -> str:
    query = b.arg(c, "query")
    width = b.op("Sqrt", b.cast(b.op("Shape", query, start=-1), "float32"))
    scores = b.op("Div", b.op("MatMul", query, _swapped(b, b.arg(c, "key"))), width)
    mask = b.arg(c, "attn_mask")
    if mask and c.args["attn_mask"].dtype == "bool":
        mask = b.op("Where", mask, b.data(0.0), b.data(-np.inf))
    return b.op("MatMul", b.op("Softmax", _plus(b, scores, mask), axis=-1), b.arg(c, "value"))


def _window(c: Call, rank: int) -> dict[str, Any]:
    kind = c.data("pad_type", "valid")
    attributes = {"strides": c.data("strides") or [1] * rank}
    if kind in _AUTO_PADS:
        return attributes | {"auto_pad": _AUTO_PADS[kind]}
    pairs = np.reshape(c.data("pad") or [0] * 2 * rank, (-1, 2))
    return attributes | {"pads": pairs.T.ravel().tolist()}


def _conv(b: Builder, c: Call) -> str:
    rank = len(shape_of(c.args["weight"])) - 2
    attributes = _window(c, rank)
    if c.op == "conv_transpose" and c.data("pad_type", "valid").startswith("same"):
        raise NotCoveredError("with same padding")
    return b.op(
        "Conv" if c.op == "conv" else "ConvTranspose",
        *filter(None, (b.arg(c, name) for name in ("x", "weight", "bias"))),
        dilations=c.data("dilations") or [1] * rank,
        group=c.data("groups", 1),
        **attributes,
    )


def _pool(b: Builder, c: Call) -> str:
    kernel = c.data("kernel_sizes")
    attributes = _window(c, len(kernel)) | {"ceil_mode": int(c.data("ceil_mode", False))}
    if c.op == "avg_pool":
        attributes["count_include_pad"] = int(not c.data("exclude_padding_from_average"))
    op = "AveragePool" if c.op == "avg_pool" else "MaxPool"
    return b.op(op, b.arg(c, "x"), kernel_shape=kernel, **attributes)


def _standardized(b: Builder, c: Call, axes: list[int]) -> str:
    x, over = b.arg(c, "x"), b.ints(axes)
    centred = b.op("Sub", x, b.op("ReduceMean", x, over))
    variance = b.op("ReduceMean", b.op("Mul", centred, centred), over)
    return b.op("Div", centred, b.op("Sqrt", b.op("Add", variance, b.arg(c, "epsilon", 1e-5))))


def _affine(b: Builder, c: Call, x: str, axes: list[int]) -> str:
    """With gamma and beta, which span `axes`. Those are counted from the end."""
    between = [axis for axis in range(min(axes), 0) if axis not in axes]
    for op, name in (("Mul", "gamma"), ("Add", "beta")):
        if given := b.arg(c, name):
            x = b.op(op, x, b.op("Unsqueeze", given, b.ints(between)) if between else given)
    return x


def _layer_norm(b: Builder, c: Call) -> str:
    axes = c.data("axes") or range(len(shape_of(c.args["x"])))
    axes = [axis if axis < 0 else axis - len(shape_of(c.args["x"])) for axis in axes]
    return _affine(b, c, _standardized(b, c, axes), axes)


def _instance_norm(b: Builder, c: Call) -> str:
    channel = 1 - len(shape_of(c.args["x"]))
    return _affine(b, c, _standardized(b, c, list(range(channel + 1, 0))), [channel])


def _batch_norm(b: Builder, c: Call) -> str:
    channels = shape_of(c.args["mean"])
    gamma, beta = b.arg(c, "gamma", np.ones(channels)), b.arg(c, "beta", np.zeros(channels))
    inputs = b.arg(c, "x"), gamma, beta, b.arg(c, "mean"), b.arg(c, "variance")
    return b.op("BatchNormalization", *inputs, epsilon=c.data("epsilon", 1e-5))


def _reduce(b: Builder, c: Call) -> str:
    keep = int(c.data("keep_dims", False))
    return b.op(_REDUCTIONS[c.op], b.arg(c, "x"), b.arg(c, "axes"), keepdims=keep)


def _arg_reduce(b: Builder, c: Call) -> str:
    op = "ArgMax" if c.op == "reduce_argmax" else "ArgMin"
    return b.op(op, b.arg(c, "x"), axis=c.data("axis", -1), keepdims=int(c.data("keep_dims", 0)))


def _topk(b: Builder, c: Call) -> list[str]:
    x, count = b.arg(c, "x"), b.op("Reshape", b.arg(c, "k", 1), b.ints([1]))
    largest = int(not c.data("ascending"))
    both = b.ops("TopK", 2, x, count, axis=c.data("axis", -1), largest=largest)
    return both if c.data("return_indices", True) else both[:1]


def _upsample(b: Builder, c: Call) -> str:
    scales = b.data([float(c.data(f"scale_factor_{name}", 1)) for name in ("height", "width")])
    mode = {"mode": "nearest", "nearest_mode": "floor"}
    coordinates = "asymmetric"
    if c.op == "upsample_bilinear":
        aligned = c.data("align_corners", True)
        if c.data("half_pixel_centers", not aligned) == aligned:
            raise NotCoveredError("with half_pixel_centers equal to align_corners")
        mode, coordinates = {"mode": "linear"}, "align_corners" if aligned else "half_pixel"
    rank = len(shape_of(c.args["x"]))
    scales = b.op("Concat", b.data(np.ones(rank - 2)), scales, axis=0)
    attributes = mode | {"coordinate_transformation_mode": coordinates}
    return b.op("Resize", b.arg(c, "x"), "", scales, **attributes)


def _prelu(b: Builder, c: Call) -> str:
    shape = [-1] + [1] * (len(shape_of(c.args["x"])) - 2)
    return b.op("PRelu", b.arg(c, "x"), b.op("Reshape", b.arg(c, "alpha"), b.ints(shape)))


RULES: dict[str, Rule] = {
    "linear": _linear,
    "inner_product": _inner_product,
    "matmul": _matmul,
    "scaled_dot_product_attention": _attention,
    "softmax": lambda b, c: b.op("Softmax", b.arg(c, "x"), axis=c.data("axis", -1)),
    **dict.fromkeys(("conv", "conv_transpose"), _conv),
    **dict.fromkeys(("avg_pool", "max_pool"), _pool),
    "layer_norm": _layer_norm,
    "instance_norm": _instance_norm,
    "batch_norm": _batch_norm,
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(("reduce_argmax", "reduce_argmin"), _arg_reduce),
    **dict.fromkeys(("upsample_nearest_neighbor", "upsample_bilinear"), _upsample),
    "topk": _topk,
    "prelu": _prelu,
}
