"""MLIR text: read with our own parser, patched in place, and run on torch-mlir."""

from explorer.formats.mlir.model import MlirModel, read

__all__ = ["MlirModel", "read"]
