"""Which op each target has for an activation."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from onnx import TensorProto, defs

from explorer.errors import ExplorerError
from explorer.formats.onnx.tensors import dtype_code
from explorer.graph import Formula, Node
from explorer.recognise.activations import ACTIVATIONS, CustomOp

if TYPE_CHECKING:
    from explorer.formats.onnx.model import OnnxModel

CONTRIB = "com.microsoft"

_STANDARD = {
    "swish": CustomOp("Swish"),
    "gelu": CustomOp("Gelu"),
    "gelu_tanh": CustomOp("Gelu", attributes={"approximate": "tanh"}),
    "hardswish": CustomOp("HardSwish"),
    "mish": CustomOp("Mish"),
}
_CONTRIB = {
    "swish": CustomOp("QuickGelu", CONTRIB),
    "gelu": CustomOp("Gelu", CONTRIB),
    "gelu_tanh": CustomOp("FastGelu", CONTRIB),
}


def fused_op(
    model: OnnxModel, root: Node, formula: Formula, dtype: str | None, target: str
) -> CustomOp:
    """Target "onnx" may raise the opset; target "onnxruntime" never does."""
    activation = ACTIVATIONS[formula.op]
    where = root.outputs[0].id
    op = activation.op or _STANDARD[activation.name]
    if op.domain:
        return op
    needed = first_opset(op.name, dtype)
    available = needed is not None and needed <= (model.opset or 0)
    # onnxruntime has a kernel for QuickGelu, and runs Swish as three ops again.
    prefers_contrib = activation.name == "swish" or not available
    if target == "onnxruntime" and activation.name in _CONTRIB and prefers_contrib:
        op = _CONTRIB[activation.name]
    elif needed is None:
        raise ExplorerError(f"{where}: ONNX has no {op.name} op for {dtype or 'this dtype'}.")
    elif not available and target == "onnxruntime":
        raise ExplorerError(
            f"{where}: onnxruntime has no {op.name} op at opset {model.opset}. The target "
            f'"onnx" raises the opset to {needed}, which has one.'
        )
    elif not available and (obstacle := model.upgrade_obstacle(needed)):
        raise ExplorerError(f"{where}: {op.name} needs opset {needed}. {obstacle}")
    alpha = {"alpha": formula.args[1]} if len(formula.args) > 1 else {}
    return CustomOp(op.name, op.domain, {**op.attributes, **alpha})


@cache
def first_opset(op: str, dtype: str | None) -> int | None:
    """The oldest opset whose `op` yields `dtype`."""
    wanted = f"tensor({TensorProto.DataType.Name(dtype_code(dtype or 'float32')).lower()})"
    for opset in range(1, defs.onnx_opset_version() + 1):
        if defs.has(op, opset) and wanted in defs.get_schema(op, opset).outputs[0].types:
            return opset
    return None
