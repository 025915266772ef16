"""ONNX: read, patch and run the protobuf itself, since a trip through another IR loses things."""

from explorer.formats.onnx.reading import read

__all__ = ["read"]
