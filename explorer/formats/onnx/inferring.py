"""Runs onnx's shape inference, which holds the interpreter's lock and cannot be stopped."""

import subprocess
import sys

import onnx
from onnx import ModelProto

from explorer.formats.onnx.tensors import CONTROL_FLOW
from explorer.progress import awaited

STAGE = "Inferring the shapes"
# Work is counted in copied table entries, and this many take about half a second.
_MOST_WORK_IN_PROCESS = 10_000_000
_WORK_PER_NODE = 50
_CHILD = """
import onnx, sys
model = onnx.shape_inference.infer_shapes(sys.stdin.buffer.read(), data_prop=True)
sys.stdout.buffer.write(model.SerializeToString())
"""


def inferred(light: ModelProto) -> ModelProto:
    """A model that inference rejects comes back as it is, with its declared types."""
    nodes = light.graph.node
    # For each body and each call, onnx copies a table as large as the model.
    scopes = len(light.functions) + sum(node.op_type in CONTROL_FLOW for node in nodes)
    if len(nodes) * (_WORK_PER_NODE + scopes) > _MOST_WORK_IN_PROCESS:
        return _in_child(light)
    try:
        return onnx.shape_inference.infer_shapes(light, data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return light


def _in_child(light: ModelProto) -> ModelProto:
    # -P keeps the working folder off the module path, where its files could hide onnx.
    command, pipe = [sys.executable, "-P", "-c", _CHILD], subprocess.PIPE
    content = light.SerializeToString()
    child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
    answer, _ = awaited(lambda: child.communicate(content), child.kill, STAGE)
    result: ModelProto = light if child.returncode else ModelProto.FromString(answer)
    return result
