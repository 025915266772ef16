"""Floating-point types, by their NumPy names."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

FLOATS = ("float16", "bfloat16", "float32", "float64")


@cache
def epsilon(dtype: str) -> float:
    return float(ml_dtypes.finfo(dtype).eps)


@cache
def largest(dtype: str) -> float:
    return float(ml_dtypes.finfo(dtype).max)


def holds(wide: str, narrow: str) -> bool:
    """Whether every value of `narrow` is also a value of `wide`."""
    return epsilon(wide) <= epsilon(narrow) and largest(wide) >= largest(narrow)


def round_to(values: ArrayLike, dtype: str) -> Array:
    """The nearest values that `dtype` has, as float64."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(values).astype(dtype).astype(np.float64)
