"""Quantized, palettized and pruned weights, expanded once in NumPy."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from explorer.dtypes import Array
from explorer.formats.coreml.calls import Call, call_of
from explorer.formats.coreml.reference.building import NotCoveredError
from explorer.graph import Value


def expand(call: Call) -> Array:
    if call.op not in EXPANSIONS:
        raise NotCoveredError(f"from {call.op}")
    return EXPANSIONS[call.op](**{name: _array(each) for name, each in call.args.items()})


def _array(argument: Any) -> Array:
    constant = argument.constant if isinstance(argument, Value) else argument
    if constant is not None:
        return np.asarray(constant.read())
    nested = call_of(argument.producer)
    assert nested
    return expand(nested)


def _stretched(blocks: Array, shape: tuple[int, ...]) -> Array:
    """One number for each block becomes one for each element, or broadcasts to that."""
    for axis, (count, size) in enumerate(zip(blocks.shape, shape, strict=False)):
        if count not in (1, size):
            blocks = np.repeat(blocks, size // count, axis)
    return blocks


def _affine(quantized_data: Array, zero_point: Array, scale: Array, axis: Array) -> Array:
    shape = [1] * quantized_data.ndim
    shape[int(axis)] = -1
    return _blockwise(quantized_data, scale.reshape(shape), zero_point.reshape(shape))


def _blockwise(data: Array, scale: Array, offset: Array | None = None) -> Array:
    centred = data.astype(np.float32)
    if offset is not None:
        centred -= _stretched(offset, data.shape)
    return np.asarray(centred * _stretched(scale, data.shape), dtype=scale.dtype)


def _unpacked(packed: Array, width: int, shape: Array) -> Array:
    count = prod(shape.tolist())
    bits = np.unpackbits(packed, bitorder="little")[: count * width].reshape(count, width)
    return np.packbits(bits, axis=1, bitorder="little").reshape(shape)


def _palette(
    indices: Array, lut: Array, shape: Array | None = None, vector_axis: Array | None = None
) -> Array:
    if shape is not None:
        # Before iOS 18 there is one table, and the indices are packed into bytes.
        return np.asarray(lut[_unpacked(indices, len(lut).bit_length() - 1, shape)])
    if lut.shape[-1] > 1:
        raise NotCoveredError("with a palette of vectors")
    groups = np.arange(prod(lut.shape[:-2])).reshape(lut.shape[:-2])
    return np.asarray(lut.reshape(groups.size, -1)[_stretched(groups, indices.shape), indices])


def _sparse(nonzero_data: Array, mask: Array, shape: Array | None = None) -> Array:
    kept = mask if shape is None else _unpacked(mask, 1, shape)
    dense = np.zeros(kept.shape, nonzero_data.dtype)
    dense[kept != 0] = nonzero_data
    return dense


EXPANSIONS: dict[str, Callable[..., Array]] = {
    "constexpr_affine_dequantize": _affine,
    "constexpr_blockwise_shift_scale": _blockwise,
    "constexpr_lut_to_dense": _palette,
    "constexpr_sparse_to_dense": _sparse,
    "constexpr_cast": lambda source_val, output_dtype: source_val,
}
