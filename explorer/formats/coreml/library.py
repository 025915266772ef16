"""coremltools at two prices: its protobuf classes in milliseconds, or all of it in seconds."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module, metadata
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any

from explorer.errors import ExplorerError, warnings_heard

_ALIAS = "_explorer_coreml_proto"


def installed_folder() -> Path:
    found = find_spec("coremltools")
    if found is None or found.origin is None:
        raise ExplorerError("Core ML models need coremltools: pip install coremltools")
    return Path(found.origin).parent


@cache
def version() -> str:
    return metadata.version("coremltools")


@cache
def schema(name: str) -> Any:
    """The classes of `<name>.proto`, without running coremltools' `__init__`.

    Its `proto` folder is imported as a package of another name. protobuf accepts the same file
    twice, so coremltools itself can be imported before or after.
    """
    if _ALIAS not in sys.modules:
        package = ModuleSpec(_ALIAS, None, is_package=True)
        package.submodule_search_locations = [str(installed_folder() / "proto")]
        sys.modules[_ALIAS] = module_from_spec(package)
    return import_module(f"{_ALIAS}.{name}_pb2")


@contextmanager
def quietly() -> Iterator[None]:
    """Without coremltools' warnings about versions and missing parts."""
    logger = logging.getLogger("coremltools")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings_heard():
            yield
    finally:
        logger.setLevel(level)


@cache
def coremltools(submodule: str = "") -> Any:
    installed_folder()
    with quietly():
        return import_module(f"coremltools.{submodule}".rstrip("."))
