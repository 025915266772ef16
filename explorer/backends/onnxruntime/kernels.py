"""What onnxruntime makes of one op: a kernel from its own registry, or the op's definition."""

from functools import cache

from onnxruntime.capi._pybind_state import get_all_opkernel_def

from explorer.formats.onnx.view import OnnxGraph
from explorer.graph import Node

COMMUTING = ("Add", "Mul")
_TYPE_NAMES = {"float32": "float", "float64": "double"}


@cache
def _types_by_op() -> dict[tuple[str, str], set[str]]:
    types: dict[tuple[str, str], set[str]] = {}
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            held = types.setdefault((kernel.domain, kernel.op_name), set())
            held.update(*kernel.type_constraints.values())
    return types


def has_kernel(node: Node, dtype: str) -> bool:
    held = _types_by_op().get((node.domain, node.op), ())
    return f"tensor({_TYPE_NAMES.get(dtype, dtype)})" in held


def is_expanded_early(node: Node) -> bool:
    """Whether an op with no kernel, such as Swish, gives way to its definition before the fusions.

    That happens in the pass that inlines functions, which runs only if the model has any.
    """
    assert isinstance(node.graph, OnnxGraph)
    return bool(node.graph.model.native.functions)


def is_cast(node: Node) -> bool:
    op = unwrapped(node).op
    return op == "Cast" or (op == "CastLike" and is_expanded_early(node))


def unwrapped(node: Node) -> Node:
    """The op inside a function that only wraps it, as an exported nn.Sigmoid does; or the node."""
    function = node.callee
    if function is None or len(function.nodes) != 1 or len(node.inputs) != len(function.inputs):
        return node
    (inner,) = function.nodes
    orders = [inner.inputs, inner.inputs[::-1]] if inner.op in COMMUTING else [inner.inputs]
    is_direct = tuple(function.inputs) in orders and inner.outputs == tuple(function.outputs)
    return unwrapped(inner) if is_direct else node
