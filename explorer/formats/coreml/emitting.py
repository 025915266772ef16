"""From a formula to MIL ops."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import count

import numpy as np

from explorer.dtypes import round_to
from explorer.errors import ExplorerError
from explorer.formats.coreml.calls import Argument, Call, CallGraph, call
from explorer.formats.coreml.formulas import CAST_NAMES, GELU_MODES, PLAIN
from explorer.formats.elementwise import broadcast
from explorer.graph import Constant, Formula, Node, Operand, TensorType, Value
from explorer.patch import Edit, NewValue
from explorer.recognise.activations import (
    ACTIVATIONS,
    QUICK_GELU_ALPHA,
    UNIT_ALPHA_TOLERANCE,
    CustomOp,
)
from explorer.recognise.sites import Site

_OPS = {primitive: (op, parameters) for op, (primitive, parameters) in PLAIN.items()} | {
    "hard_sigmoid": ("sigmoid_hard", ("x", "alpha", "beta")),
    "guarded": ("add", ("x", "y")),
}
# What a user's activation may name, with the attributes that each needs.
ACTIVATION_OPS = {
    **dict.fromkeys(("relu", "relu6", "sigmoid", "silu", "softplus", "softsign", "tanh"), ()),
    **dict.fromkeys(("elu", "leaky_relu", "thresholded_relu"), ("alpha",)),
    **dict.fromkeys(("clamped_relu", "scaled_tanh", "sigmoid_hard"), ("alpha", "beta")),
}


def op_alpha(alpha: float, dtype: str | None) -> float | None:
    """1 or 1.702 if alpha counts as that, so that `silu` or `gelu` computes the same function."""
    if abs(alpha - 1) <= UNIT_ALPHA_TOLERANCE:
        return 1.0
    given, wanted = round_to([alpha, QUICK_GELU_ALPHA], dtype or "float32")
    # An alpha that is a product or a quotient of float32 constants can be one step off.
    return QUICK_GELU_ALPHA if math.isclose(given, wanted, rel_tol=1.5e-7) else None


def held_alpha(site: Site) -> float | None:
    alpha = site.alpha
    if alpha is None or op_alpha(alpha, site.dtype):
        return alpha
    return min(1.0, QUICK_GELU_ALPHA, key=lambda held: abs(held - alpha))


def edit_for(site: Site, formula: Formula) -> Edit:
    graph = site.graph
    assert isinstance(graph, CallGraph)
    try:
        formula = _as_the_op_computes(formula, site.dtype)
        emitter = _Emitter(site.root, graph)
        emitter.finish(Speller().spell(site.around(formula)))
        return graph.native_edit(Edit(site.root, tuple(emitter.nodes), formula))
    except ExplorerError as refusal:
        raise ExplorerError(f"{site.id}: {refusal}") from None


def _as_the_op_computes(formula: Formula, dtype: str | None) -> Formula:
    if formula.op != "swish":
        return formula
    x, alpha = formula.args
    assert isinstance(alpha, int | float)
    held = op_alpha(alpha, dtype)
    if held is None:
        raise ExplorerError(f"Core ML has fused ops for alpha 1 and 1.702 only, not {alpha:.7g}.")
    return Formula("swish", (x, held))


class Speller:
    """Formulas as nested calls. A formula that is used twice becomes one call."""

    def __init__(self) -> None:
        self._calls: dict[int, tuple[Formula, Call]] = {}

    def spell(self, formula: Formula) -> Call:
        if id(formula) not in self._calls:
            self._calls[id(formula)] = (formula, self._spell(formula))
        return self._calls[id(formula)][1]

    def _argument(self, operand: Operand) -> Argument:
        if isinstance(operand, Formula):
            return self.spell(operand)
        return operand if isinstance(operand, Value) else float(operand)

    def _spell(self, formula: Formula) -> Call:
        op = formula.op
        args = [self._argument(operand) for operand in formula.args]
        x = args[0]
        if op in _OPS:
            name, parameters = _OPS[op]
            return Call(name, dict(zip(parameters, args, strict=True)))
        if op == "swish" and args[1] == 1:
            return call("silu", x=x)
        if op in GELU_MODES:
            return call("gelu", x=x, mode=GELU_MODES[op])
        if op == "neg":
            return call("mul", x=x, y=-1.0)
        if op == "reciprocal":
            return call("real_div", x=1.0, y=x)
        if op == "log":
            return call("log", x=x, epsilon=1e-45)
        if op == "cast" and formula.dtype in CAST_NAMES:
            return call("cast", x=x, dtype=CAST_NAMES[formula.dtype])
        if op == "broadcast":
            return call("mul", x=x, y=np.ones(formula.shape or ()))
        if op == "fill":
            return call("add", x=call("mul", x=args[1], y=0.0), y=x)
        activation = ACTIVATIONS.get(op)
        if activation and activation.op:
            return _custom_call(activation.op, x)
        title = activation.title if activation else op
        raise ExplorerError(f"Core ML has no {title} op, so this stays as it is spelled.")


def _custom_call(custom: CustomOp, x: Argument) -> Call:
    spellings = {name.replace("_", ""): name for name in ACTIVATION_OPS}
    op = None if custom.domain else spellings.get(custom.name.lower().replace("_", ""))
    if op is None:
        name = ".".join(filter(None, (custom.domain, custom.name)))
        raise ExplorerError(
            f"Core ML has no op {name}. Its activations are {', '.join(sorted(ACTIVATION_OPS))}."
        )
    needed = ACTIVATION_OPS[op]
    numbers = {k: float(v) for k, v in custom.attributes.items() if isinstance(v, int | float)}
    if not set(needed) == set(numbers) == set(custom.attributes):
        raise ExplorerError(f"Core ML's {op} takes the numbers: {', '.join(needed) or 'none'}.")
    return call(op, x=x, **numbers)


class _Emitter:
    """Flattens nested calls into nodes. Data becomes const ops, as the converter writes it."""

    def __init__(self, root: Node, graph: CallGraph) -> None:
        self.nodes: list[Node] = []
        self._root = root
        self._graph = graph
        self._numbers = count(1)
        self._emitted: dict[Call, Value] = {}
        self._types: dict[Value, TensorType] = {}

    def finish(self, whole: Call) -> None:
        output = self._root.outputs[0]
        node = self._node(self._root.id, Call(whole.op, self._flat_args(whole), output.type))
        node.outputs = (output,)

    def _type(self, value: Value) -> TensorType:
        return self._types.get(value) or value.type

    def _flat_args(self, nested: Call) -> dict[str, Value]:
        tensors = {
            name: self._emit(argument) if isinstance(argument, Call) else argument
            for name, argument in nested.args.items()
            if isinstance(argument, Call | Value)
        }
        dtype = self._working_dtype(tensors.values())
        return {
            name: self._matched(tensors[name], dtype)
            if name in tensors
            else self._data(data, dtype)
            for name, data in nested.args.items()
        }

    def _working_dtype(self, tensors: Iterable[Value]) -> str:
        return next((each.dtype for each in tensors if each.dtype in CAST_NAMES), "float32")

    def _matched(self, value: Value, dtype: str) -> Value:
        """MIL promotes nothing, and a factor may come from the other side of a cast."""
        if value.dtype == dtype or value.dtype not in CAST_NAMES:
            return value
        return self._emit(call("cast", x=value, dtype=CAST_NAMES[dtype]))

    def _emit(self, nested: Call) -> Value:
        if nested not in self._emitted:
            args = self._flat_args(nested)
            dtypes = {name: dtype for dtype, name in CAST_NAMES.items()}
            dtype = dtypes.get(nested.args.get("dtype", "")) or self._working_dtype(args.values())
            shape = broadcast(self._type(value).shape for value in args.values())
            candidates = (each for each in args.values() if self._type(each).shape == shape)
            flat = Call(nested.op, args, TensorType(dtype, shape))
            self._emitted[nested] = self._new_value(flat, shaped_like=next(candidates, None))
        return self._emitted[nested]

    def _data(self, given: Argument, dtype: str) -> Value:
        dtype = "str" if isinstance(given, str) else dtype
        data = np.asarray(given, dtype=dtype)
        flat = Call("const", {"val": data}, TensorType(dtype, data.shape))
        return self._new_value(flat, constant=Constant(dtype, data.shape, lambda: data))

    def _new_value(
        self, flat: Call, shaped_like: Value | None = None, constant: Constant | None = None
    ) -> Value:
        assert flat.type
        # The number comes between the two names, so that no two sites can make the same name.
        names = (f"{self._root.outputs[0].name}_{n}_{flat.op}" for n in self._numbers)
        name = next(name for name in names if not self._graph.is_taken(name))
        node = self._node(self._graph.qualify(name), flat)
        value = NewValue(name, node, flat.type.dtype, shaped_like, constant)
        node.outputs = (value,)
        self._types[value] = flat.type
        return value

    def _node(self, id: str, flat: Call) -> Node:
        node = Node(id, flat.op, self._graph, self._root.index, flat)
        node.inputs = tuple(flat.values())
        self.nodes.append(node)
        return node
