"""onnxruntime's compound ops, spelled in standard ops at the model's own opset."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import helper

from explorer.errors import ExplorerError
from explorer.formats.onnx.emitting import Builder
from explorer.formats.onnx.targets import CONTRIB
from explorer.formats.onnx.view import OnnxGraph
from explorer.graph import Node, Value
from explorer.patch import Edit
from explorer.recognise.activations import BUILT_IN, QUICK_GELU_ALPHA
from explorer.recognise.sites import Site

if TYPE_CHECKING:
    from explorer.formats.onnx.model import OnnxModel


def is_compound(node: Node) -> bool:
    if node.domain != CONTRIB or node.op not in _RULES or node.callee or len(node.outputs) != 1:
        return False
    # With no bias and a known alpha it is a plain activation, which the recogniser reports.
    return node.graph.formula_of(node) is None


def lowering(model: OnnxModel, site: Site) -> Edit:
    compound = _Compound(model, site.root)
    _RULES[site.root.op](compound)
    if compound.unread:
        raise compound.refusal(f"the meaning of its attribute `{min(compound.unread)}` is unknown")
    return compound.finish()


class _Compound(Builder):
    """A builder that also reads the op it replaces, and knows which attributes it has not read."""

    def __init__(self, model: OnnxModel, root: Node) -> None:
        super().__init__(model, root)
        self.unread = {attribute.name: attribute for attribute in root.native.attribute}

    def refusal(self, cause: str) -> ExplorerError:
        return ExplorerError(
            f"{self.root.outputs[0].id}: this {self.root.op} cannot be lowered, because {cause}."
        )

    def inputs(self, required: int, optional: int = 0) -> list[Any]:
        """By position, with None for an optional one that is left out."""
        names = list(self.root.native.input)
        if len(names) < required or not all(names[:required]) or names[required + optional :]:
            raise self.refusal(f"it has the inputs {names}")
        names += [""] * (required + optional - len(names))
        return [self.root.graph.lookup(name) if name else None for name in names]

    def take(self, name: str, kind: type, default: Any = None) -> Any:
        written = self.unread.pop(name, None)
        if written is None:
            return default
        assert isinstance(self.root.graph, OnnxGraph)
        attribute = self.root.graph.resolve(written)
        if attribute is None:
            raise self.refusal(f"the callers of its function do not agree on its `{name}`")
        value = helper.get_attribute_value(attribute)
        value = value.decode(errors="replace") if isinstance(value, bytes) else value
        if not isinstance(value, kind):
            raise self.refusal(f"its `{name}` is not of type {kind.__name__}")
        return value

    def take_all(self, kinds: dict[str, type], prefix: str = "") -> dict[str, Any]:
        taken = {name: self.take(prefix + name, kind) for name, kind in kinds.items()}
        return {name: value for name, value in taken.items() if value not in (None, [])}

    def step(self, op_type: str, *inputs: Value | None, **attributes: Any) -> Value:
        """An op whose result has the shape of the compound's."""
        self.require(op_type, f"lowering this {self.root.op}")
        return self.op(op_type, *inputs, shaped_like=self.root.outputs[0], **attributes)

    def times(self, x: Value, factor: float) -> Value:
        return self.op("Mul", x, self.scalar(factor, x), shaped_like=x)

    def spell(self, activation: str, x: Value, alpha: float | None = None) -> None:
        textbook = BUILT_IN[activation].textbook(x, alpha)
        assert textbook
        self.formula(textbook)


def _present(*inputs: Value | None) -> list[Value]:
    return [value for value in inputs if value]


_CONV_ATTRIBUTES: dict[str, type] = {
    "auto_pad": str,
    "group": int,
    **dict.fromkeys(("dilations", "kernel_shape", "pads", "strides"), list),
}
# What `activation_params` holds, by activation.
_CONV_ACTIVATIONS = {
    **dict.fromkeys(("", "Relu", "Sigmoid", "Tanh", "Silu", "HardSwish"), ()),
    "LeakyRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}
_CLIP_INPUTS_OPSET = 11


def _fused_conv(c: _Compound) -> None:
    x, weights, bias, residual = c.inputs(2, optional=2)
    activation, given = c.take("activation", str, ""), c.take("activation_params", list, [])
    if activation not in _CONV_ACTIVATIONS:
        raise c.refusal(f"its activation {activation!r} is unknown")
    names = _CONV_ACTIVATIONS[activation]
    if names and (len(given) != len(names) or not all(isinstance(n, float) for n in given)):
        raise c.refusal(f"{activation} needs activation_params [{', '.join(names)}], not {given}")
    y = c.step("Conv", *_present(x, weights, bias), **c.take_all(_CONV_ATTRIBUTES))
    if residual:
        y = c.step("Add", y, residual)
    if activation == "Silu":
        c.spell("swish", y, 1.0)
    elif activation == "HardSwish":
        c.spell("hardswish", y)
    elif activation == "Clip" and c.opset >= _CLIP_INPUTS_OPSET:
        # An open end is written as the largest float32, which is infinite in float16.
        with np.errstate(over="ignore"):
            c.step("Clip", y, *(c.scalar(bound, y) for bound in given))
    elif activation:
        c.step(activation, y, **dict(zip(names, given, strict=False)))


_GEMM_ATTRIBUTES: dict[str, type] = {"alpha": float, "beta": float, "transA": int, "transB": int}
# The `activation_*` attributes, by activation.
_GEMM_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "ScaledTanh", "ParametricSoftplus"), ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
}
# Retired from ONNX; each is alpha * f(beta * x).
_SCALED = {"ScaledTanh": "Tanh", "ParametricSoftplus": "Softplus"}
_GEMM_OPTIONAL_BIAS_OPSET = 11


def _fused_gemm(c: _Compound) -> None:
    a, b, bias = c.inputs(2, optional=1)
    activation = c.take("activation", str, "")
    if activation and activation not in _GEMM_ACTIVATIONS:
        raise c.refusal(f"its activation {activation!r} is unknown")
    if bias is None and c.opset < _GEMM_OPTIONAL_BIAS_OPSET:
        bias = c.scalar(0.0, a)
    y = c.step("Gemm", *_present(a, b, bias), **c.take_all(_GEMM_ATTRIBUTES))
    names = _GEMM_ACTIVATIONS.get(activation, ())
    given = c.take_all(dict.fromkeys(names, float), prefix="activation_")
    if activation in _SCALED:
        if len(given) < len(names):
            raise c.refusal(f"{activation} needs activation_alpha and activation_beta")
        c.times(c.step(_SCALED[activation], c.times(y, given["beta"])), given["alpha"])
    elif activation:
        c.step(activation, y, **given)


def _biased(activation: str) -> Callable[[_Compound], None]:
    return lambda c: c.spell(activation, c.step("Add", *c.inputs(2)))


def _fused_matmul(c: _Compound) -> None:
    operands, alpha = c.inputs(2), c.take("alpha", float, 1.0)
    flags = [(c.take(f"transBatch{side}", int), c.take(f"trans{side}", int)) for side in "AB"]
    ranks = [_rank(operand) if any(map(any, flags)) else None for operand in operands]
    if any(batch for batch, _ in flags):
        known = {rank for rank in (*ranks, _rank(c.root.outputs[0])) if rank is not None}
        if len(known) > 1 or min(known, default=3) < 3:
            raise c.refusal("transBatch needs two operands of one rank, which is at least 3")
        ranks = [min(known, default=None)] * 2
    a, b = (
        _transposed(c, operand, rank, bool(batch), bool(swap))
        for operand, rank, (batch, swap) in zip(operands, ranks, flags, strict=True)
    )
    # The kernel scales before it rounds. In float16, the product alone could overflow.
    if abs(alpha) < 1 and a.dtype == "float16":
        a, alpha = c.times(a, alpha), 1.0
    y = c.step("MatMul", a, b)
    if alpha != 1:
        c.times(y, alpha)


def _rank(value: Value, steps: int = 4) -> int | None:
    """Inference stops at an op that it does not know, but the last few ops may fix the rank."""
    shape, node = value.type.shape, value.producer
    if shape is not None:
        return len(shape)
    if node is None or node.domain or not steps:
        return None
    if node.op == "Transpose":
        return next((len(each.ints) or None for each in node.native.attribute), None)
    if node.op == "Reshape" and (dims := node.inputs[-1].type.shape):
        return dims[0] if isinstance(dims[0], int) else None
    if node.op in ("Add", "Sub", "Mul", "Div", "Cast", "Softmax"):
        ranks = [_rank(each, steps - 1) for each in node.inputs]
        return None if None in ranks else max(filter(None, ranks), default=0)
    return None


_END = 2**62
_SLICE_INPUTS_OPSET = 10
_ALLOW_ZERO_OPSET = 14


def _transposed(c: _Compound, x: Value, rank: int | None, batch: bool, swap: bool) -> Value:
    """Every case cuts the axes into three runs and reorders those. A vector stays as it is."""
    if not (batch or swap):
        return x
    cut = 1 if batch else -2
    runs = ((0, cut), (cut, -1), (-1, _END))
    order = ((1, 2, 0) if swap else (1, 0, 2)) if batch else (0, 2, 1)
    if rank is not None:
        perm = [axis for run in order for axis in range(rank)[slice(*runs[run])]]
        return x if perm == sorted(perm) else c.op("Transpose", x, perm=perm)
    # Transpose needs the rank, so each run becomes one axis for the while.
    shape = c.op("Shape", x, dtype="int64")
    dims = [_sliced(c, shape, *run) for run in runs]
    sizes = [c.op("ReduceProd", each) for each in dims]
    literal: dict[str, Any] = {"allowzero": 1} if c.opset >= _ALLOW_ZERO_OPSET else {}
    cube = c.op("Reshape", x, c.op("Concat", *sizes, axis=0), **literal)
    turned = c.op("Transpose", cube, perm=order)
    return c.op("Reshape", turned, c.op("Concat", *(dims[run] for run in order), axis=0), **literal)


def _sliced(c: _Compound, vector: Value, start: int, end: int) -> Value:
    if c.opset < _SLICE_INPUTS_OPSET:
        return c.op("Slice", vector, starts=[start], ends=[end])
    return c.op("Slice", vector, *(c.constant(np.array([n], np.int64)) for n in (start, end)))


def _quick_gelu(compound: _Compound) -> None:
    (x,) = compound.inputs(1)
    compound.spell("swish", x, compound.take("alpha", float, QUICK_GELU_ALPHA))


_RULES: dict[str, Callable[[_Compound], None]] = {
    "FusedConv": _fused_conv,
    "FusedGemm": _fused_gemm,
    "FusedMatMul": _fused_matmul,
    # FusedMatMul's earlier name.
    "TransposeMatMul": _fused_matmul,
    "QuickGelu": _quick_gelu,
    "BiasGelu": _biased("gelu"),
    "FastGelu": _biased("gelu_tanh"),
}
