"""Which ops the installed onnxruntime can run on this CPU, from its own registry."""

from functools import cache

from onnxruntime.capi._pybind_state import get_all_opkernel_def

from explorer.graph import Node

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
