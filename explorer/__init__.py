"""See, decide, check and debug activation fusions in ONNX, Core ML and MLIR models."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from explorer.defining import define_activation, forget_activation
from explorer.errors import ExplorerError, ExplorerWarning
from explorer.examples import example
from explorer.loading import load
from explorer.recognise.sites import Reason, Site
from explorer.session import Session

if TYPE_CHECKING:
    from explorer.comparison import compare
    from explorer.playground import Playground
    from explorer.reporting import write_report
    from explorer.widgets import Explorer, GraphView, NumericsPlot, SiteList

# Imported on first use, so that a script pays for no widget.
_LAZY = {
    "compare": "explorer.comparison",
    "Playground": "explorer.playground",
    "write_report": "explorer.reporting",
    **dict.fromkeys(("Explorer", "GraphView", "NumericsPlot", "SiteList"), "explorer.widgets"),
}

__all__ = [
    "Explorer",
    "ExplorerError",
    "ExplorerWarning",
    "GraphView",
    "NumericsPlot",
    "Playground",
    "Reason",
    "Session",
    "Site",
    "SiteList",
    "compare",
    "define_activation",
    "example",
    "explore",
    "forget_activation",
    "load",
    "write_report",
]


def explore(
    source: object, *, target: str | None = None, activations: Iterable[str] | None = None
) -> Explorer:
    """The widget, for a session or for anything that `load` takes."""
    from explorer.progress import shown
    from explorer.widgets import Explorer

    with shown():
        if not isinstance(source, Session):
            source = load(source, target=target, activations=activations)
        elif target:
            source.target = target
        return Explorer(source)


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'explorer' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)


def _prepare_for_a_notebook() -> None:
    """There the widget is what comes next, so its start-up belongs to the import's cell."""
    import onnx

    import_module("explorer.formats.onnx")
    import_module("explorer.widgets")
    # onnx builds its table of ops on the first question.
    onnx.defs.has("Sigmoid")


if "ipykernel" in sys.modules:
    _prepare_for_a_notebook()
