"""Saving: the new files are written and verified beside the destination, then renamed."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from explorer.errors import ExplorerError
from explorer.formats.coreml.package import MANIFEST, locate, read_spec, write_package
from explorer.formats.coreml.tensors import weights_name, weights_path
from explorer.formats.files import protect_sources, staging
from explorer.progress import report

if TYPE_CHECKING:
    from explorer.formats.coreml.model import CoreMLModel


def save(model: CoreMLModel, path: Path, overwrite: bool) -> None:
    with staging(path) as scratch:
        _refuse_destination(model, path, overwrite)
        staged = scratch / f"new{path.suffix}"
        write(model, staged)
        report("Verifying", 0.0)
        files = locate(staged)
        if read_spec(files.spec) != model.spec:
            raise ExplorerError(f"Cannot write {path}: what was written does not read back.")
        model.check_weights(files.folder)
        # A link to a package stays a link.
        _commit(staged, path.resolve() if path.is_dir() else path, scratch / "old")


def write(model: CoreMLModel, path: Path) -> None:
    model.require_own_weights()
    report("Writing the model", 0.0)
    content = model.spec.SerializeToString(deterministic=True)
    if _is_package(path):
        for name in model.weights:
            weights_path(name, model.folder)
        write_package(path, content, model.files, [weights_name(name) for name in model.weights])
    else:
        path.write_bytes(content)


def _is_package(path: Path) -> bool:
    return path.suffix.lower() == ".mlpackage"


def _refuse_destination(model: CoreMLModel, path: Path, overwrite: bool) -> None:
    needs_package = any(part.is_program for part in model.parts)
    suffixes = [".mlpackage"] if needs_package else [".mlmodel", ".mlpackage"]
    if path.suffix.lower() not in suffixes:
        raise ExplorerError(f"Cannot write {path}: this model is saved as {' or '.join(suffixes)}.")
    if not overwrite:
        protect_sources(path, [model.path])
    if model.files:
        source, target = (model.files.package or model.files.spec).resolve(), path.resolve()
        if target in source.parents or source in target.parents:
            raise ExplorerError(
                f"Cannot write {path}: it overlaps {source}, which this model was read from."
            )
    if not path.exists():
        return
    if _is_package(path):
        replaceable = path.is_dir() and ((path / MANIFEST).is_file() or not any(path.iterdir()))
    else:
        replaceable = path.is_file()
    if not replaceable:
        raise ExplorerError(f"Cannot write {path}: it exists and is not a Core ML model.")
    if not os.access(path, os.W_OK):
        raise ExplorerError(f"Cannot write {path}: it is read-only.")


def _commit(staged: Path, path: Path, aside: Path) -> None:
    if not path.is_dir():
        staged.replace(path)
        return
    # A folder cannot be renamed over another.
    path.rename(aside)
    try:
        staged.rename(path)
    except BaseException:
        aside.rename(path)
        raise
