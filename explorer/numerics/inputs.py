"""Seeded sample inputs that a model accepts with no help."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike

from explorer.dtypes import FLOATS, Array
from explorer.errors import CannotRunError, ExplorerError
from explorer.formats.base import InputSpec, Model
from explorer.graph import shape_text
from explorer.numerics.dimensions import USUAL_SIZES, Dimensions

Inputs: TypeAlias = Mapping[str, ArrayLike] | str | os.PathLike[str] | None

MOST_ELEMENTS = 2**28
# So few floats on one axis are settings, such as a temperature, and those are positive.
_MOST_SETTINGS = 3


def sample_inputs(model: Model, seed: int = 0) -> dict[str, Array]:
    """What `check` tries first. Raises CannotRunError for an input that it cannot make."""
    return next(candidate_inputs(model.input_specs(), seed))


def candidate_inputs(
    specs: Sequence[InputSpec], seed: int, varied: bool = False
) -> Iterator[dict[str, Array]]:
    """At each of the usual sizes that gives other shapes.

    `varied` samples have a batch of two, padding in their masks, and their flags off.
    """
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ExplorerError(f"The seed must be a whole number from 0 up, not {seed!r}.")
    needed = [spec for spec in specs if not spec.optional]
    tried = []
    for sizes, batch in product(USUAL_SIZES, (2, 1) if varied else (1,)):
        dimensions = Dimensions(needed, replace(sizes, batch=batch))
        if dimensions.shapes not in tried:
            tried.append(dimensions.shapes)
            random = np.random.default_rng(seed)
            yield {spec.name: _sample(spec, dimensions, random, varied) for spec in needed}


def positive(samples: Mapping[str, Array], specs: Sequence[InputSpec]) -> dict[str, Array]:
    """With the values that nothing else dictates moved above zero."""
    free = {spec.name for spec in specs if not (spec.role or spec.bounds)}
    return {
        name: np.asarray(np.where(array == 0, 1, abs(array)), array.dtype)
        if name in free and array.dtype != bool
        else array
        for name, array in samples.items()
    }


def _sample(
    spec: InputSpec, dimensions: Dimensions, random: np.random.Generator, varied: bool
) -> Array:
    dtype, shape = spec.type.dtype, dimensions.shapes[spec.name]
    if dtype is None or not (dtype in (*FLOATS, "bool") or dtype.startswith(("int", "uint"))):
        raise CannotRunError(
            f"No sample can be made for `{spec.name}`, of type {dtype or 'unknown or not a tensor'}"
            ". Give your own inputs."
        )
    if prod(shape) > MOST_ELEMENTS:
        raise CannotRunError(
            f"`{spec.name}` is {shape_text(shape)}, and samples have at most {MOST_ELEMENTS:,} "
            "elements. Give your own inputs."
        )
    if spec.role == "mask" or dtype == "bool":
        return np.array(_flags(spec, shape, varied), dtype)
    return np.array(_values(spec, shape, dimensions, random), dtype)


def _flags(spec: InputSpec, shape: tuple[int, ...], varied: bool) -> Array:
    kept = np.ones(shape, bool)
    if varied and kept.size:
        # The end of the last row. A flag is its own end, and a mask of one token has none.
        end = shape[-1] // 4 if spec.role == "mask" and shape else (kept.size + 1) // 2
        kept.flat[kept.size - end :] = False
    # A padding mask marks what to leave out, and leaving out every token gives NaN.
    return ~kept if "padding" in spec.name.lower() else kept


def _values(
    spec: InputSpec, shape: tuple[int, ...], dimensions: Dimensions, random: np.random.Generator
) -> Array:
    dtype = spec.type.dtype
    if spec.role == "length":
        return np.full(shape, dimensions.past if "past" in spec.name else dimensions.tokens)
    if spec.role == "positions" and shape:
        positions = dimensions.past + np.arange(shape[-1])
        return np.broadcast_to(positions % (spec.bounds[1] + 1 if spec.bounds else 2**31), shape)
    if dtype in FLOATS:
        if spec.bounds or (len(shape) <= 1 and prod(shape) <= _MOST_SETTINGS):
            return random.uniform(*(spec.bounds or (0.5, 1.0)), shape)
        return random.standard_normal(shape, np.float64 if dtype == "float64" else np.float32)
    low, high = spec.bounds or _usual_bounds(str(dtype), shape)
    most = int(ml_dtypes.iinfo(dtype).max)
    return random.integers(int(low), min(int(high), most), shape, endpoint=True)


def _usual_bounds(dtype: str, shape: tuple[int, ...]) -> tuple[int, int]:
    """For integers that reach no table: pixels, a count, or flags such as token types."""
    if dtype in ("uint8", "int8"):
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (3, 3) if prod(shape) == 1 else (0, 1)
