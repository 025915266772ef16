"""From a formula to ops: an activation becomes one linalg.generic, and a primitive a TOSA op."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from explorer.dtypes import holds
from explorer.errors import ExplorerError
from explorer.formats.elementwise import Shape, broadcast, call
from explorer.formats.mlir.formulas import COMPARISONS, SCALAR_OPS, TOSA_OPS
from explorer.formats.mlir.typenames import ELEMENTS, spell
from explorer.formats.mlir.writing import Typed, Writer, Written, literal
from explorer.graph import Formula, Operand, Value
from explorer.recognise.activations import ACTIVATIONS, UNIT_ALPHA_TOLERANCE
from explorer.recognise.primitives import PRIMITIVES

_TOSA_OP = {primitive: op for op, primitive in TOSA_OPS.items()} | {"cast": "tosa.cast"}
_SCALAR_OP = {primitive: op for op, primitive in reversed(SCALAR_OPS.items())}
_SCALAR_OP |= {"log1p": "math.log1p"} | dict.fromkeys(COMPARISONS, "arith.cmpf")
_PREDICATES = {"equal": "oeq", "greater": "ogt", "greater_equal": "oge"}

Rewrites = dict[str, Callable[..., Operand]]


def _swish(x: Operand, alpha: float) -> Formula:
    gated = x if abs(alpha - 1) <= UNIT_ALPHA_TOLERANCE else call("mul", x, alpha)
    return call("div", x, call("add", call("exp", call("neg", gated)), 1.0))


# Primitives that a dialect has no op for, in terms of others.
_IN_EITHER: Rewrites = {
    "clip": lambda x, low, high: call("min", call("max", x, low), high),
    "hard_sigmoid": lambda x, a, b: call("clip", call("add", call("mul", x, a), b), 0.0, 1.0),
    "fill": lambda constant, like: constant,
}
_IN_TOSA: Rewrites = _IN_EITHER | {
    # tosa.negate has zero points, which each syntax spells in its own way.
    "neg": lambda x: call("mul", x, -1.0),
    "div": lambda a, b: call(
        "mul", a, 1 / b if b and isinstance(b, float) else call("reciprocal", b)
    ),
    "sqrt": lambda x: call("pow", x, 0.5),
    "softplus": lambda x: call("log", call("add", call("exp", x), 1.0)),
}
_IN_SCALARS: Rewrites = _IN_EITHER | {
    "swish": _swish,
    "sigmoid": lambda x: call("reciprocal", call("add", call("exp", call("neg", x)), 1.0)),
    "reciprocal": lambda x: call("div", 1.0, x),
    "softplus": lambda x: call("log1p", call("exp", x)),
    "identity": lambda x: x,
    "broadcast": lambda x: x,
}


def _rewritten(formula: Formula, rewrites: Rewrites) -> Operand:
    if formula.op == "pow" and formula.args[1] in (2.0, 3.0):
        # TOSA leaves the power of a negative number undefined, and products are faster.
        x = formula.args[0]
        return call("mul", x, x) if formula.args[1] == 2 else call("mul", call("mul", x, x), x)
    return rewrites[formula.op](*formula.args) if formula.op in rewrites else formula


def _working_dtype(formula: Formula, operands: Sequence[Typed], otherwise: str) -> str:
    dtypes = (each.dtype for each in operands if each.dtype != "bool")
    return formula.dtype or next(dtypes, otherwise)


class Emitter:
    """Adds to `written`. Without `tosa`, what stands around an activation is a generic too.

    `spellings` are for activations with no textbook one. `shift` is a zero that the function
    already has, for tosa.mul.
    """

    def __init__(
        self,
        writer: Writer,
        typed: Callable[[Value], Typed],
        result: Typed,
        tosa: bool,
        spellings: Rewrites,
        shift: Typed | None = None,
    ) -> None:
        self.written: list[Written] = []
        self.writer = writer
        self.scalar_rewrites = _IN_SCALARS | spellings
        self._typed = typed
        self._result = result
        self._tosa = tosa
        self._shift = shift
        # By identity: equality would walk a formula's shared parts over and over.
        self._done: dict[int, tuple[Formula, Typed]] = {}

    def emit(self, formula: Formula) -> list[Written]:
        """The last of them yields the result."""
        self._tensor(formula, last=True)
        return self.written

    def tensor(self, operand: Value | Formula) -> Typed:
        if isinstance(operand, Value):
            typed = self._typed(operand)
            if typed.dtype not in ELEMENTS:
                raise ExplorerError(f"the text does not give the type of `{operand.name}`")
            return typed
        if id(operand) not in self._done:
            self._done[id(operand)] = operand, self._tensor(operand, last=False)
        return self._done[id(operand)][1]

    def _add(self, written: Written) -> Typed:
        self.written.append(written)
        return written.result

    def _output(
        self, role: str, dtype: str, shape: Shape | None, inputs: Sequence[Typed], last: bool
    ) -> Typed:
        # An operand's own spelling keeps its encoding.
        alike = (each.spelling for each in inputs if (each.dtype, each.shape) == (dtype, shape))
        return self._result if last else self.writer.fresh(role, next(alike, spell(dtype, shape)))

    def _tensor(self, formula: Formula, last: bool) -> Typed:
        if formula.op not in PRIMITIVES or not self._tosa:
            return self._generic(formula, last)
        simpler = _rewritten(formula, _IN_TOSA)
        if simpler is not formula:
            return self._tensor(
                simpler if isinstance(simpler, Formula) else call("identity", simpler), last
            )
        op = "tosa.mul" if formula.op == "broadcast" else _TOSA_OP.get(formula.op)
        given = [self.tensor(arg) for arg in formula.args if isinstance(arg, Value | Formula)]
        shapes = [each.shape for each in given] + ([formula.shape] if formula.shape else [])
        ranks = {len(shape) for shape in shapes if shape is not None}
        if op is None or (len(ranks) > 1 and self.writer.style.shift is None):
            return self._generic(formula, last)
        dtype = _working_dtype(formula, given, self._result.dtype)
        shape = broadcast(shapes) if shapes else (1,) * len(self._result.shape or ())
        inputs = [
            self.tensor(arg)
            if isinstance(arg, Value | Formula)
            else self._add(self.writer.splat("cst", arg, dtype, (1,) * len(shape or ())))
            for arg in formula.args
        ]
        if formula.op == "broadcast":
            inputs.append(self._add(self.writer.splat("ones", 1.0, dtype, formula.shape or ())))
        if op == "tosa.mul" and self.writer.style.shift is None:
            self._shift = self._shift or self._add(self.writer.splat("shift", 0, "int8", (1,)))
            inputs.append(self._shift)
        result = self._output(
            op, "bool" if formula.op in COMPARISONS else dtype, shape, given, last
        )
        return self._add(self.writer.tosa(op, result, inputs))

    def _generic(self, formula: Formula, last: bool) -> Typed:
        body = _Body(self, self._result.dtype)
        yielded = body.whole(formula, self._tosa)
        inputs = list(body.elements)
        shape = broadcast([each.shape for each in inputs] + [formula.shape or ()])
        result = self._output(formula.op, yielded.dtype, shape, inputs, last)
        if shape is None or result.shape is None or len(result.shape) != len(shape):
            raise ExplorerError("a linalg.generic needs tensors of known rank")
        statements, sizes = body.constant_statements, []
        for axis in (at - len(shape) for at, dim in enumerate(result.shape) if dim is None):
            reaching = [each for each in inputs if len(each.shape or ()) >= -axis]
            source = next((e for e in reaching if e.shape and e.shape[axis] == shape[axis]), None)
            if source is None:
                raise ExplorerError(f"no operand gives the dynamic sizes of {result.spelling}")
            size, lines = self.writer.dimension(source, len(source.shape or ()) + axis)
            sizes.append(size)
            statements += lines
        empty = self.writer.fresh("empty", result.spelling)
        operands = [
            (tensor, element, _indices(tensor.shape or (), shape))
            for tensor, element in body.elements.items()
        ]
        operands.append((empty, self.writer.element_of("out", empty), _indices(shape, shape)))
        statements.append(self.writer.empty(empty, sizes))
        statements.append(self.writer.linalg_generic(result, operands, body.lines, yielded))
        shown = {"body": ", ".join(body.ops)}
        return self._add(Written("linalg.generic", result, inputs, statements, shown))


def _indices(operand: Shape, result: Shape) -> list[str]:
    first = len(result) - len(operand)
    return [
        "0" if dim == 1 and result[axis] != 1 else f"d{axis}"
        for axis, dim in enumerate(operand, first)
    ]


class _Body:
    """The scalar ops of one linalg.generic. Its constants stand before it, as MLIR puts them."""

    def __init__(self, emitter: Emitter, dtype: str) -> None:
        self.elements: dict[Typed, Typed] = {}
        self.lines: list[str] = []
        self.ops: list[str] = []
        self.constant_statements: list[str] = []
        self._emitter = emitter
        self._writer = emitter.writer
        self._dtype = dtype
        self._constants: dict[tuple[str, str], Typed] = {}
        self._done: dict[int, tuple[Operand, Typed]] = {}

    def whole(self, formula: Formula, one_op: bool) -> Typed:
        """An activation is a generic of its own, so that it can be told from what surrounds it."""
        if one_op or formula.op not in PRIMITIVES:
            for arg in formula.args:
                if isinstance(arg, Formula):
                    self._done[id(arg)] = arg, self._element(arg)
        return self._computed(formula)

    def _element(self, operand: Value | Formula) -> Typed:
        tensor = self._emitter.tensor(operand)
        if tensor not in self.elements:
            self.elements[tensor] = self._writer.element_of("in", tensor)
        return self.elements[tensor]

    def _scalar(self, operand: Operand, dtype: str) -> Typed:
        if not isinstance(operand, Value | Formula):
            key = literal(operand, dtype), dtype
            if key not in self._constants:
                constant = self._constants[key] = self._writer.fresh("cst", ELEMENTS[dtype])
                self.constant_statements.append(self._writer.scalar_constant(constant, key[0]))
            return self._constants[key]
        if id(operand) not in self._done:
            if isinstance(operand, Value) or operand.op in ACTIVATIONS:
                self._done[id(operand)] = operand, self._element(operand)
            else:
                self._done[id(operand)] = operand, self._computed(operand)
        return self._done[id(operand)][1]

    def _computed(self, formula: Formula) -> Typed:
        simpler = _rewritten(formula, self._emitter.scalar_rewrites)
        if simpler is formula and formula.op in ACTIVATIONS:
            simpler = ACTIVATIONS[formula.op].textbook(formula.args[0]) or formula
        if simpler is not formula:
            return self._scalar(simpler, self._dtype)
        tensors = (arg for arg in formula.args if isinstance(arg, Value | Formula))
        dtype = _working_dtype(formula, [self._scalar(arg, "") for arg in tensors], self._dtype)
        inputs = [self._scalar(arg, dtype) for arg in formula.args]
        if formula.op == "cast":
            return self._converted(inputs[0], dtype)
        if formula.op not in _SCALAR_OP:
            raise ExplorerError(
                f"{formula.op} cannot be written as MLIR here: a linalg.generic needs its "
                "arithmetic as ops, which only a site that computes it exactly can give"
            )
        kind = "bool" if formula.op in COMPARISONS else dtype
        return self._line(_SCALAR_OP[formula.op], kind, inputs, _PREDICATES.get(formula.op, ""))

    def _converted(self, source: Typed, dtype: str) -> Typed:
        if source.dtype == dtype:
            return source
        if holds(dtype, source.dtype):
            return self._line("arith.extf", dtype, [source])
        # Neither of f16 and bf16 holds the other.
        wide = source if holds(source.dtype, dtype) else self._converted(source, "float32")
        return self._line("arith.truncf", dtype, [wide])

    def _line(self, op: str, dtype: str, inputs: Sequence[Typed], predicate: str = "") -> Typed:
        result = self._writer.fresh(op, ELEMENTS[dtype])
        self.ops.append(op)
        self.lines.append(self._writer.scalar(op, result, inputs, predicate))
        return result
