"""Core ML as ONNX, so that onnxruntime's kernels can evaluate it away from macOS.

Every float is computed in float32 and every integer in int64. Only an explicit cast rounds to
float16, so that a difference between two models is theirs and not accumulated rounding.
"""

from explorer.formats.coreml.reference.translating import Translator

__all__ = ["Translator"]
