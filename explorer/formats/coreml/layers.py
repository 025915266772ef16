"""NeuralNetwork layers as the MIL calls that compute the same."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from explorer.dtypes import Array
from explorer.errors import CannotRunError, ExplorerError
from explorer.formats.coreml.calls import Argument, Call, call
from explorer.graph import Constant, Value

BINARY = {
    "add": "add", "addBroadcastable": "add", "subtractBroadcastable": "sub",
    "multiply": "mul", "multiplyBroadcastable": "mul", "divideBroadcastable": "real_div",
    "powBroadcastable": "pow", "min": "minimum", "minBroadcastable": "minimum",
    "max": "maximum", "maxBroadcastable": "maximum",
}  # fmt: skip
_TESTS = {
    "equal": "equal", "notEqual": "not_equal", "lessThan": "less", "lessEqual": "less_equal",
    "greaterThan": "greater", "greaterEqual": "greater_equal",
}  # fmt: skip
_SAME_NAME = ("erf", "tanh", "sinh", "cosh", "sin", "cos", "sign", "exp2", "floor", "ceil")
_UNARY = {kind: kind for kind in _SAME_NAME} | {"copy": "identity"}
ACTIVATION_KINDS = {
    "linear": "linear_activation", "ReLU": "relu", "leakyReLU": "leaky_relu", "tanh": "tanh",
    "thresholdedReLU": "thresholded_relu", "scaledTanh": "scaled_tanh", "sigmoid": "sigmoid",
    "sigmoidHard": "sigmoid_hard", "ELU": "elu", "softsign": "softsign", "softplus": "softplus",
}  # fmt: skip
_REDUCTIONS = {
    **{f"reduce{name}": f"reduce_{name.lower()}" for name in ("Mean", "Sum", "Max", "Min", "Prod")},
    "reduceL1": "reduce_l1_norm", "reduceL2": "reduce_l2_norm",
    "reduceSumSquare": "reduce_sum_square", "reduceLogSumExp": "reduce_log_sum_exp",
}  # fmt: skip

Reader = Callable[[Any, Sequence[Value]], Call | None]


def enum_name(message: Any, field: str) -> str:
    names = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    number = getattr(message, field)
    return str(names[number].name if number in names else number)


def weights(stored: Any, shape: Sequence[int]) -> Constant:
    def read() -> Array:
        if stored.rawValue or stored.int8RawValue:
            raise CannotRunError("quantized NeuralNetwork weights are not covered.")
        half = stored.float16Value
        data = np.frombuffer(half, np.float16) if half else np.array(stored.floatValue)
        if data.size != prod(shape):
            raise ExplorerError(f"A layer stores {data.size} weights for the shape {list(shape)}.")
        return data.astype(np.float32).reshape(shape)

    return Constant("float32", tuple(shape), read)


def _affine(x: Argument, scale: float, shift: float) -> Argument:
    scaled = x if scale == 1 else call("mul", x=x, y=scale)
    return scaled if shift == 0 else call("add", x=scaled, y=shift)


def _activation(params: Any, inputs: Sequence[Value]) -> Call | None:
    kind = params.WhichOneof("NonlinearityType")
    if kind not in ACTIVATION_KINDS:
        return None
    own = getattr(params, kind)
    if kind == "linear":
        result = _affine(inputs[0], own.alpha, own.beta)
        return result if isinstance(result, Call) else call("identity", x=result)
    numbers = {name: getattr(own, name) for name in own.DESCRIPTOR.fields_by_name}
    return call(ACTIVATION_KINDS[kind], x=inputs[0], **numbers)


def _unary(params: Any, inputs: Sequence[Value]) -> Call | None:
    # Zero stands for the default, of both the scale and epsilon.
    x = _affine(inputs[0], params.scale or 1.0, params.shift)
    kind = enum_name(params, "type").lower()
    if kind == "power":
        return call("pow", x=x, y=params.alpha)
    return call(kind, x=x, alpha=params.alpha, epsilon=params.epsilon or 1e-6)


def _with_bias(params: Any, x: Call, shape: Sequence[int]) -> Call:
    return call("add", x=x, y=weights(params.bias, shape)) if params.hasBias else x


def _window(params: Any) -> dict[str, Argument]:
    borders = params.valid.paddingAmounts.borderAmounts
    pad = [size for each in borders for size in (each.startEdgeSize, each.endEdgeSize)]
    same = "same_lower" if params.same.asymmetryMode else "same"
    return {
        "strides": list(params.stride) or [1, 1],
        "pad_type": same if params.HasField("same") else "custom",
        "pad": pad or [0] * 4,
    }


def _convolution(params: Any, inputs: Sequence[Value]) -> Call | None:
    if params.isDeconvolution or len(inputs) > 1:
        return None
    shape = (params.outputChannels, params.kernelChannels, *(params.kernelSize or (3, 3)))
    result = call(
        "conv",
        x=inputs[0],
        weight=weights(params.weights, shape),
        dilations=list(params.dilationFactor) or [1, 1],
        groups=params.nGroups or 1,
        **_window(params),
    )
    return _with_bias(params, result, (params.outputChannels, 1, 1))


def _pooling(params: Any, inputs: Sequence[Value]) -> Call | None:
    kind = enum_name(params, "type")
    if kind == "L2" or params.HasField("includeLastPixel"):
        return None
    if params.globalPooling:
        op = "reduce_max" if kind == "MAX" else "reduce_mean"
        return call(op, x=inputs[0], axes=[-2, -1], keep_dims=True)
    return call(
        "max_pool" if kind == "MAX" else "avg_pool",
        x=inputs[0],
        kernel_sizes=list(params.kernelSize) or [3, 3],
        exclude_padding_from_average=params.avgPoolExcludePadding,
        **_window(params),
    )


def _inner_product(params: Any, inputs: Sequence[Value]) -> Call:
    rows = params.outputChannels
    weight = weights(params.weights, (rows, params.inputChannels))
    bias = {"bias": weights(params.bias, (rows,))} if params.hasBias else {}
    return call("inner_product", x=inputs[0], weight=weight, **bias)


def _batched_matmul(params: Any, inputs: Sequence[Value]) -> Call:
    if len(inputs) > 1:
        flags = {"transpose_x": params.transposeA, "transpose_y": params.transposeB}
        return call("matmul", x=inputs[0], y=inputs[1], **flags)
    shape = (params.weightMatrixSecondDimension, params.weightMatrixFirstDimension)
    product = call("linear", x=inputs[0], weight=weights(params.weights, shape))
    return _with_bias(params, product, shape[:1])


def _mvn(params: Any, inputs: Sequence[Value]) -> Call | None:
    axes = [-3, -2, -1] if params.acrossChannels else [-2, -1]
    normalized = call("layer_norm", x=inputs[0], axes=axes, epsilon=params.epsilon or 1e-6)
    return normalized if params.normalizeVariance else None


def _layer_normalization(params: Any, inputs: Sequence[Value]) -> Call:
    shape = params.normalizedShape
    stored = {name: weights(getattr(params, name), shape) for name in ("gamma", "beta")}
    axes = list(range(-len(shape), 0))
    return call("layer_norm", x=inputs[0], axes=axes, epsilon=params.eps or 1e-5, **stored)


def _batchnorm(params: Any, inputs: Sequence[Value]) -> Call | None:
    names = ("gamma", "beta", "mean", "variance")
    stored = {name: weights(getattr(params, name), (params.channels,)) for name in names}
    normalized = call("batch_norm", x=inputs[0], epsilon=params.epsilon or 1e-5, **stored)
    return None if params.computeMeanVar else normalized


def _channel_shape(shape: Sequence[int]) -> tuple[int, ...]:
    return (shape[0], 1, 1) if len(shape) == 1 else tuple(shape)


def _scale(params: Any, inputs: Sequence[Value]) -> Call:
    scaled = call("mul", x=inputs[0], y=weights(params.scale, _channel_shape(params.shapeScale)))
    return _with_bias(params, scaled, _channel_shape(params.shapeBias))


def _padding(params: Any, inputs: Sequence[Value]) -> Call | None:
    borders = params.paddingAmounts.borderAmounts
    pad = [size for each in borders for size in (each.startEdgeSize, each.endEdgeSize)]
    modes = {"reflection": "reflect", "replication": "replicate"}
    mode = modes.get(params.WhichOneof("PaddingType"), "constant")
    return call("pad", x=inputs[0], pad=pad, mode=mode, constant_val=params.constant.value)


def _slice(params: Any, inputs: Sequence[Value]) -> Call:
    return call(
        "slice_by_index",
        x=inputs[0],
        begin=list(params.beginIds),
        end=list(params.endIds),
        stride=list(params.strides),
        begin_mask=list(params.beginMasks),
        end_mask=list(params.endMasks),
        squeeze_mask=list(params.squeezeMasks),
    )


def _embedding(params: Any, inputs: Sequence[Value]) -> Call:
    table = weights(params.weights, (params.embeddingSize, params.vocabSize))
    rows = call("transpose", x=table, perm=[1, 0])
    found = call("gather", x=rows, indices=call("squeeze", x=inputs[0], axes=[-1]))
    return _with_bias(params, found, (params.embeddingSize,))


def _position_of(op: str) -> Reader:
    """Blobs hold floats, positions too."""
    return lambda p, i: call(
        "cast", x=call(op, x=i[0], axis=p.axis, keep_dims=not p.removeDim), dtype="fp32"
    )


_READERS: dict[str, Reader] = {
    "argMax": _position_of("reduce_argmax"),
    "argMin": _position_of("reduce_argmin"),
    "gatherND": lambda p, i: call("gather_nd", x=i[0], indices=i[1]),
    "gatherAlongAxis": lambda p, i: call("gather_along_axis", x=i[0], indices=i[1], axis=p.axis),
    "activation": _activation,
    "unary": _unary,
    "gelu": lambda p, i: call("gelu", x=i[0], mode=enum_name(p, "mode")),
    "clip": lambda p, i: call("clip", x=i[0], alpha=p.minVal, beta=p.maxVal),
    "clampedReLU": lambda p, i: call("clamped_relu", x=i[0], alpha=p.alpha, beta=p.beta),
    "whereBroadcastable": lambda p, i: call("select", cond=i[0], a=i[1], b=i[2]),
    "fillLike": lambda p, i: call("fill_like", ref_tensor=i[0], value=p.value),
    "convolution": _convolution,
    "pooling": _pooling,
    "innerProduct": _inner_product,
    "batchedMatmul": _batched_matmul,
    "mvn": _mvn,
    "batchnorm": _batchnorm,
    "scale": _scale,
    "bias": lambda p, i: call("add", x=i[0], y=weights(p.bias, _channel_shape(p.shape))),
    "padding": _padding,
    "constantPad": lambda p, i: (
        None
        if p.padToGivenOutputSizeMode or len(i) > 1
        else call("pad", x=i[0], pad=list(p.padAmounts), constant_val=p.value)
    ),
    "sliceStatic": _slice,
    "slice": lambda p, i: call(
        "slice_axis",
        x=i[0],
        begin=[p.startIndex],
        end=[p.endIndex],
        stride=[p.stride or 1],
        axes=[p.axis - 3],
    ),
    "concat": lambda p, i: call("concat", values=tuple(i), axis=-5 if p.sequenceConcat else -3),
    "layerNormalization": _layer_normalization,
    "embeddingND": _embedding,
    "gather": lambda p, i: call("gather", x=i[0], indices=i[1], axis=p.axis),
    "softmaxND": lambda p, i: call("softmax", x=i[0], axis=p.axis),
    "softmax": lambda p, i: call("softmax", x=i[0], axis=-3),
    "reshapeStatic": lambda p, i: call("reshape", x=i[0], shape=list(p.targetShape)),
    "rankPreservingReshape": lambda p, i: call("reshape", x=i[0], shape=list(p.targetShape)),
    "transpose": lambda p, i: call("transpose", x=i[0], perm=list(p.axes)),
    "expandDims": lambda p, i: call("expand_dims", x=i[0], axes=list(p.axes)),
    "squeeze": lambda p, i: call("squeeze", x=i[0], axes=None if p.squeezeAll else list(p.axes)),
    "flattenTo2D": lambda p, i: call("flatten2d", x=i[0], axis=p.axis),
    "tile": lambda p, i: None if len(i) > 1 else call("tile", x=i[0], reps=list(p.reps)),
    "concatND": lambda p, i: call("concat", values=tuple(i), axis=p.axis, interleave=p.interleave),
    "stack": lambda p, i: call("stack", values=tuple(i), axis=p.axis),
    "splitND": lambda p, i: call(
        "split", x=i[0], axis=p.axis, split_sizes=list(p.splitSizes) or None, num_splits=p.numSplits
    ),
}


def call_of_layer(layer: Any, kind: str, inputs: Sequence[Value]) -> Call | None:
    """None for a kind, or a variant of one, that is not covered."""
    if not inputs or not layer.WhichOneof("layer"):
        return None
    params = getattr(layer, kind)
    if op := BINARY.get(kind) or _TESTS.get(kind):
        if len(inputs) == 1:
            return call(op, x=inputs[0], y=params.alpha) if hasattr(params, "alpha") else None
        first = call(op, x=inputs[0], y=inputs[1])
        return reduce(lambda x, y: call(op, x=x, y=y), inputs[2:], first)
    if kind in _UNARY:
        return call(_UNARY[kind], x=inputs[0])
    if kind in _REDUCTIONS:
        axes = None if params.reduceAll else list(params.axes)
        return call(_REDUCTIONS[kind], x=inputs[0], axes=axes, keep_dims=params.keepDims)
    try:
        return _READERS[kind](params, inputs) if kind in _READERS else None
    except IndexError:
        # The layer has too few inputs.
        return None
