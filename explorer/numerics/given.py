"""The user's own inputs: read without unpickling, and held against what the model declares."""

from __future__ import annotations

import os
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from explorer.dtypes import FLOATS, Array
from explorer.errors import ExplorerError, file_errors
from explorer.formats.base import InputSpec
from explorer.formats.files import full_path
from explorer.graph import shape_text


def given_inputs(inputs: object, specs: Sequence[InputSpec], model: str) -> dict[str, Array]:
    """In the model's dtypes."""
    if isinstance(inputs, str | os.PathLike):
        path = full_path(inputs)
        source, arrays = str(path), _read_archive(path)
    elif isinstance(inputs, Mapping):
        source, arrays = "inputs", inputs
    else:
        raise ExplorerError(
            f"inputs must be a dict of arrays by name or the path of a .npz file, not a "
            f"{type(inputs).__name__}. {_expected(specs, model)}"
        )
    by_name = {spec.name: spec for spec in specs}
    faults = [f"there is no input `{name}`" for name in arrays if name not in by_name]
    faults += [f"`{s.name}` is missing" for s in specs if s.name not in arrays and not s.optional]
    if faults:
        raise ExplorerError(f"{source}: {'; '.join(faults[:6])}. {_expected(specs, model)}")
    converted = {}
    for name, value in arrays.items():
        try:
            converted[name] = _converted(value, by_name[name])
        except (ValueError, TypeError, RuntimeError) as error:
            raise ExplorerError(f"{source}: `{name}` does not suit {model}: {error}.") from error
    return converted


def _expected(specs: Sequence[InputSpec], model: str) -> str:
    listed = [f"`{spec.name}` {spec.type}" for spec in specs if not spec.optional]
    return f"{model} takes {', '.join(listed[:8]) or 'no inputs'}{', …' * (len(listed) > 8)}."


def _read_archive(path: Path) -> Mapping[str, Any]:
    with file_errors("read", path), path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return dict(archive)
        except (BadZipFile, zlib.error, EOFError) as error:
            raise ExplorerError(
                f"{path} is not a whole .npz file. Write one with numpy.savez(path, name=array)."
            ) from error
        except (ValueError, MemoryError) as error:
            cause = "it holds Python objects, which are never unpickled"
            raise ExplorerError(
                f"Cannot read {path}: {cause if 'pickle' in str(error) else error}."
            ) from error


def _converted(value: Any, spec: InputSpec) -> Array:
    array, dtype = np.asarray(value), spec.type.dtype
    _require_shape(array, spec)
    if dtype == "string":
        return array.astype(str).astype(object)
    # A .npz file keeps the bytes of bfloat16, and not its name.
    if dtype == "bfloat16" and array.dtype == np.dtype("V2"):
        array = array.view("bfloat16")
    if array.dtype.kind not in "biuf" and array.dtype.name not in (dtype, *FLOATS):
        raise ValueError(f"it holds {array.dtype}, and {dtype or 'a number'} is needed")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype or array.dtype, order="C", copy=False)
    if dtype in FLOATS and (np.isinf(converted) & np.isfinite(array)).any():
        raise ValueError(f"it has values too large for {dtype}")
    if converted.dtype.kind in "biu" and not np.array_equal(converted, array):
        raise ValueError(f"it has values that {dtype} cannot hold")
    return converted


def _require_shape(array: Array, spec: InputSpec) -> None:
    wanted = spec.type.shape
    if wanted is not None and (
        len(wanted) != array.ndim
        or any(
            isinstance(dim, int) and 0 <= dim != size
            for dim, size in zip(wanted, array.shape, strict=True)
        )
    ):
        raise ValueError(f"its shape is {shape_text(array.shape)}, not {shape_text(wanted)}")


def suspicions(inputs: Mapping[str, Array], specs: Sequence[InputSpec]) -> list[str]:
    """Likely causes once a run has failed. Models that work declare such things loosely."""
    found = []
    sizes: dict[object, tuple[str, int]] = {}
    for spec in specs:
        array = inputs.get(spec.name)
        if array is None:
            continue
        if spec.bounds and array.size:
            (low, high), least, most = spec.bounds, array.min(), array.max()
            if least < low or most > high:
                found.append(
                    f"`{spec.name}` has values from {least} to {most}, and the model takes "
                    f"{low} to {high}."
                )
        for dim, size in zip(spec.type.shape or (), array.shape, strict=False):
            name, first = sizes.setdefault(dim, (spec.name, size))
            if isinstance(dim, str) and first != size:
                found.append(f"`{dim}` is {first} in `{name}` and {size} in `{spec.name}`.")
    return found
