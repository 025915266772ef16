"""See, decide, check and debug activation fusions in ONNX, Core ML and MLIR models."""

from explorer.errors import ExplorerError, ExplorerWarning
from explorer.loading import load
from explorer.recognise.sites import Reason, Site
from explorer.session import Session

__all__ = ["ExplorerError", "ExplorerWarning", "Reason", "Session", "Site", "load"]
