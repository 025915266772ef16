"""The words and signs on boxes: an op's kind, its constants, a site's state."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache

from explorer.drawing.markup import shorten
from explorer.errors import ExplorerError
from explorer.graph import Constant, Dim, Node
from explorer.recognise.sites import Site

# Each state has its own sign, so that none is told by colour alone.
SIGNS: Mapping[str, str] = {
    "textbook": "●",
    "disguised": "◆",
    "approximate": "≈",
    "lookalike": "≠",
    "fused": "■",
    "applied": "✓",
    "rejected": "✕",
    "repaired": "↻",
    "lowered": "↓",
    "substituted": "⇄",
}

# Matched against the op's name in lower case, without its dialect and underscores.
_KINDS = {
    "control": "if|loop|scan|cond|while.*|for|call|condif",
    "quantize": "(de|dynamic)?quantize.*|rescale|cast.*",
    "norm": ".*norm.*|lrn",
    "pool": ".*pool.*|reduce.*|argm(ax|in)|topk",
    "layer": ".*conv(?!ert).*|.*matmul.*|gemm|linear|innerproduct|fullyconnected|einsum|lstm|gru"
    "|rnn|.*attention.*|generic",
    "activation": ".*(sigmoid|elu|swish|softmax).*|silu|mish|tanh|erf|softplus|softsign|clip|clamp",
    "layout": "reshape|transpose|(un)?squeeze|flatten.*|expand.*|tile|pad|shape|size|identity",
    "data": "concat|split|slice.*|gather.*|scatter.*|resize|upsample.*|where|select|const.*|range",
}
_LARGEST_SHOWN = 6
# Exporters and shape inference number the dimensions that they cannot name.
_MADE_UP_DIM = re.compile(r"unk__\d+|.*_dim_\d+")


@cache
def kind_of(op: str) -> str:
    name = op.rpartition(".")[2].lower().replace("_", "")
    return next((kind for kind, ops in _KINDS.items() if re.fullmatch(ops, name)), "math")


def verdict_text(verdict: str) -> str:
    return "look-alike" if verdict == "lookalike" else verdict


def state_of(site: Site) -> str:
    return site.decision or site.verdict


def site_title(site: Site) -> str:
    state = verdict_text(state_of(site))
    words = state if state == site.label else f"{site.label} · {state}"
    return f"{SIGNS[state_of(site)]} {words}"


def dims_text(shape: tuple[Dim, ...] | None) -> str:
    if shape is None:
        return ""
    return "×".join(map(_dim_text, shape)) or "scalar"


def _dim_text(dim: Dim) -> str:
    return "?" if dim is None or _MADE_UP_DIM.fullmatch(str(dim)) else shorten(str(dim), 12)


def value_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(value_text, value[:64]))}{', …' * (len(value) > 64)}]"
    return str(value)


def elements(constant: Constant, limit: int) -> list[object] | None:
    """None if there are more than `limit`, or if they are in a file that cannot be read."""
    if constant.size > limit:
        return None
    try:
        return list(constant.read().ravel().tolist())
    except ExplorerError:
        return None


def constant_text(constant: Constant, limit: int = _LARGEST_SHOWN) -> str:
    values = elements(constant, limit)
    if values is None:
        return f"‹{dims_text(constant.shape)}›"
    rank = len(constant.shape)
    if len(values) == 1:
        return "[" * rank + value_text(values[0]) + "]" * rank
    return value_text(values) + (f" ‹{dims_text(constant.shape)}›" if rank > 1 else "")


def input_name(node: Node, place: int) -> str:
    names = node.graph.input_names_of(node)
    return shorten(names[place], 14) if place < len(names) else f"in{place}"


def attributes_of(node: Node) -> Mapping[str, object]:
    try:
        return node.attributes
    except ExplorerError as error:
        return {"unreadable": str(error)}
