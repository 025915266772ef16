"""Core ML's files: a lone .mlmodel, or an .mlpackage folder with a manifest and weights."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from google.protobuf.message import DecodeError

from explorer.errors import ExplorerError, file_errors
from explorer.formats.coreml.library import schema
from explorer.formats.coreml.tensors import leaves_folder
from explorer.formats.files import copy_file

MANIFEST = "Manifest.json"
_AUTHOR = "com.apple.CoreML"
_USUAL_SPEC = Path("Data", _AUTHOR, "model.mlmodel")


@dataclass(frozen=True)
class Files:
    """Where a model's parts are. `keeper` is an object that removes them when it is collected."""

    spec: Path
    package: Path | None = None
    keeper: object = None

    @property
    def folder(self) -> Path:
        """What `@model_path` stands for."""
        return self.spec.parent


def locate(path: Path) -> Files:
    if path.suffix.lower() == ".mlmodelc" or (path / "coremldata.bin").exists():
        raise ExplorerError(
            f"{path} is a compiled model, which cannot be edited. Open the .mlpackage or .mlmodel "
            "that it was compiled from."
        )
    if not path.is_dir():
        return Files(path)
    manifest = path / MANIFEST
    if not manifest.is_file():
        raise ExplorerError(f"{path} is not a whole package: {MANIFEST} is missing.")
    try:
        with file_errors("read", manifest):
            content = json.loads(manifest.read_text(encoding="utf-8-sig"))
        name = content["itemInfoEntries"][content["rootModelIdentifier"]]["path"]
        outside = leaves_folder(name)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ExplorerError(f"{manifest} is damaged: it does not name the model.") from error
    if outside:
        raise ExplorerError(f"{manifest} names a model outside the package: {name!r}.")
    spec = path / "Data" / name
    if not spec.is_file():
        raise ExplorerError(f"{path} is not a whole package: Data/{name} is missing.")
    return Files(spec, path)


def read_spec(path: Path) -> Any:
    with file_errors("read", path):
        content = path.read_bytes()
    try:
        return schema("Model").Model.FromString(content)
    except DecodeError as error:
        raise ExplorerError(
            f"{path} is not a Core ML model, or is cut short, or nests blocks more than 40 deep."
        ) from error


def write_package(
    package: Path, content: bytes, source: Files | None, weights: Iterable[PurePosixPath]
) -> None:
    """A new folder with `content` as its model, and the source's other files as they are."""
    if source and source.package:
        spec = package / source.spec.relative_to(source.package)
        own = {source.spec, source.package / MANIFEST, *(source.folder / each for each in weights)}
        _copy_folder(source.package, package, own)
    else:
        spec = package / _USUAL_SPEC
        (spec.parent / "weights").mkdir(parents=True)
        (package / MANIFEST).write_text(_new_manifest(), encoding="utf-8")
        for name in weights:
            assert source
            _copy_file(source.folder / name, spec.parent / name)
    spec.write_bytes(content)


def _copy_folder(source: Path, destination: Path, own: set[Path]) -> None:
    """Without permissions, since the source may be read-only.

    Links to the model's `own` files are followed, as download caches need. Other links stay
    links, so that nothing foreign is drawn into a package that will be shared.
    """
    destination.mkdir()
    for entry in source.iterdir():
        target = destination / entry.name
        needed = [each for each in own if each.is_relative_to(entry)]
        if not entry.is_symlink():
            _copy_folder(entry, target, own) if entry.is_dir() else _copy_file(entry, target)
        elif not needed:
            target.symlink_to(entry.readlink())
        else:
            for file in needed:
                _copy_file(file, target / file.relative_to(entry))


def _copy_file(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    status = source.stat()
    if not source.is_file():
        raise ExplorerError(f"Cannot copy {source}: it is not a regular file.")
    copy_file(source, destination)
    # With its time, so that sessions still know their weights after a save over the source.
    os.utime(destination, ns=(status.st_atime_ns, status.st_mtime_ns))


def _new_manifest() -> str:
    items = {
        str(uuid.uuid5(uuid.NAMESPACE_URL, name)): {
            "author": _AUTHOR,
            "description": description,
            "name": name,
            "path": f"{_AUTHOR}/{name}",
        }
        for name, description in (
            (_USUAL_SPEC.name, "CoreML Model Specification"),
            ("weights", "CoreML Model Weights"),
        )
    }
    manifest = {
        "fileFormatVersion": "1.0.0",
        "itemInfoEntries": items,
        "rootModelIdentifier": next(iter(items)),
    }
    return json.dumps(manifest, indent=4)
