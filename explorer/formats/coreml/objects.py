"""To and from coremltools' own objects."""

from __future__ import annotations

import re
import shutil
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from explorer.errors import ExplorerError, file_errors
from explorer.formats.coreml.library import coremltools, quietly, schema
from explorer.formats.coreml.model import CoreMLModel
from explorer.formats.coreml.package import Files, locate
from explorer.formats.coreml.saving import write

_FIRST_WITH_PROGRAMS = 6
_FIRST_WITH_FLOAT16_FEATURES = 7
_FIRST_WITH_FUNCTIONS = 9


class _Scratch:
    """A temporary folder that lasts as long as this object."""

    def __init__(self) -> None:
        with file_errors("make", "a temporary folder"):
            self.path = Path(mkdtemp(prefix="fusion-explorer-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def model_of(source: Any) -> CoreMLModel:
    """The source is copied, so that later changes to it do not reach the session."""
    if hasattr(source, "SerializeToString") and hasattr(source, "specificationVersion"):
        return CoreMLModel(_copy(source), "the Core ML specification")
    if isinstance(source, coremltools("models").MLModel):
        return _from_mlmodel(source)
    if isinstance(source, coremltools("converters.mil").Program):
        return _from_program(source)
    raise ExplorerError(
        f"Cannot open a {type(source).__name__}. Give an MLModel, a MIL Program, or the path of an "
        ".mlpackage or .mlmodel."
    )


def _copy(spec: Any) -> Any:
    return schema("Model").Model.FromString(spec.SerializeToString())


def _from_mlmodel(source: Any) -> CoreMLModel:
    # Its specification in memory may be newer than the one in its package.
    spec = _copy(source.get_spec())
    if not source.package_path:
        return CoreMLModel(spec, "the MLModel")
    package = Path(source.package_path)
    files = replace(locate(package), keeper=source)
    if source.is_temp_package:
        return CoreMLModel(spec, "the MLModel", files)
    return CoreMLModel(spec, package.name, files, package)


def _from_program(program: Any) -> CoreMLModel:
    """Exported as it stands: `ct.convert` would fuse SiLU even with an empty pipeline."""
    scratch = _Scratch()
    files = Files(scratch.path / "model.mlmodel", keeper=scratch)
    (files.folder / "weights").mkdir()
    exporter = coremltools("converters.mil.backend.mil.load")
    try:
        program = _with_entry_point(program)
        with quietly(), _with_valid_names(program):
            spec = exporter.load(
                program, str(files.folder / "weights"), specification_version=_version(program)
            )
    except Exception as error:
        raise ExplorerError(f"coremltools cannot export the MIL program: {error}") from error
    return CoreMLModel(_copy(spec), "the MIL program", files)


def _with_entry_point(program: Any) -> Any:
    """A shallow copy whose description will cover its functions, whatever they are called."""
    program, names = copy(program), list(program.functions)
    if program.default_function_name not in names:
        program.default_function_name = names[0]
    if names != ["main"]:
        program.export_as_multifunction = True
    return program


def _version(program: Any) -> int:
    functions = program.functions.values()
    features = [var for each in functions for var in (*each.inputs.values(), *each.outputs)]
    half = any(var.dtype is coremltools("converters.mil.mil.types").fp16 for var in features)
    least = _FIRST_WITH_FLOAT16_FEATURES if half else _FIRST_WITH_PROGRAMS
    if program.export_as_multifunction:
        least = _FIRST_WITH_FUNCTIONS
    return max(least, *(int(each.opset_version or 0) for each in functions))


def identifier(name: str) -> str:
    return re.sub(r"^(?=\d)", "var_", re.sub(r"\W", "_", name, flags=re.ASCII))


def _defined_in(block: Any) -> Iterator[Any]:
    """Every variable that a pymil block defines, at any depth."""
    for op in block.operations:
        for body in op.blocks:
            yield from body.inputs
            yield from _defined_in(body)
        yield from op.outputs


@contextmanager
def _with_valid_names(program: Any) -> Iterator[None]:
    """pymil allows any name, and any name twice. A saved program needs distinct identifiers."""
    before: dict[Any, str] = {}
    for function in program.functions.values():
        taken = set(function.inputs)
        numbers: dict[str, Iterator[int]] = {}
        # The outputs come first, so that they are the ones to keep their names.
        for var in dict.fromkeys([*(v for v in function.outputs if v.op), *_defined_in(function)]):
            stem = identifier(var.name)
            names = (f"{stem}_{n}" if n else stem for n in numbers.setdefault(stem, count()))
            before[var], var.name = var.name, next(name for name in names if name not in taken)
            taken.add(var.name)
    try:
        yield
    finally:
        for var, name in before.items():
            var.name = name


def mlmodel_of(model: CoreMLModel, **options: Any) -> Any:
    """`options` go to MLModel."""
    mlmodel = coremltools("models").MLModel
    if not any(part.is_program for part in model.parts):
        spec = coremltools("proto").Model_pb2.Model.FromString(model.spec.SerializeToString())
        with quietly():
            return mlmodel(spec, **options)
    scratch = _Scratch()
    package = scratch.path / "model.mlpackage"
    with file_errors("write", package):
        write(model, package)
    with quietly():
        result = mlmodel(str(package), is_temp_package=True, **options)
    result._explorer_scratch = scratch
    return result
