"""What MIL's elementwise ops compute."""

from __future__ import annotations

import math
from collections.abc import Callable

from explorer.dtypes import FLOATS
from explorer.formats.coreml.calls import Call, NotConstantError, call_of
from explorer.formats.elementwise import call as _f
from explorer.graph import Formula, Operand, Value
from explorer.recognise.activations import QUICK_GELU_ALPHA
from explorer.recognise.primitives import REARRANGE

_UNARY = (
    "sigmoid", "softplus", "tanh", "sinh", "cosh", "sin", "cos", "erf", "exp", "sqrt", "abs",
    "sign", "identity",
)  # fmt: skip
_BINARY = ("add", "sub", "mul", "pow", "greater", "greater_equal", "equal")
# MIL's op, then the primitive and the parameters that are its arguments.
PLAIN: dict[str, tuple[str, tuple[str, ...]]] = {
    **{op: (op, ("x",)) for op in _UNARY},
    **{op: (op, ("x", "y")) for op in _BINARY},
    "real_div": ("div", ("x", "y")),
    "minimum": ("min", ("x", "y")),
    "maximum": ("max", ("x", "y")),
    "select": ("where", ("cond", "a", "b")),
    "clip": ("clip", ("x", "alpha", "beta")),
}
GELU_MODES = {"gelu": "EXACT", "gelu_tanh": "TANH_APPROXIMATION", "swish": "SIGMOID_APPROXIMATION"}
CAST_NAMES = {"float16": "fp16", "float32": "fp32"}

_REARRANGING = {"reshape", "transpose", "expand_dims", "squeeze", "tile", "reshape_like"}
TESTS = {"greater", "greater_equal", "less", "less_equal", "equal", "not_equal"}
# The default epsilon of `log`, 1e-45, only keeps log(0) finite.
_NEGLIGIBLE = 1e-30
# An epsilon between these is a visible error that the author did not mean, such as the 1e-4 that
# the converter adds to torch's 1 / x. Any other is part of the function.
_LEAST_GUARD, _GREATEST_GUARD = 1e-9, 2e-3


def _operand(call: Call, name: str) -> Operand:
    argument = call.args.get(name)
    if isinstance(argument, Value):
        return argument
    if isinstance(argument, int | float):
        return float(argument)
    if isinstance(argument, Call) and (nested := formula_of(argument)):
        return nested
    raise NotConstantError(f"its {name} is not elementwise")


def _number(call: Call, name: str, default: float | None = None) -> float:
    number = call.data(name, default)
    if not isinstance(number, int | float):
        raise NotConstantError(f"its {name} is not one number")
    return float(number)


def _guarded(call: Call, x: Operand, default: float) -> Operand:
    epsilon = _number(call, "epsilon", default)
    if abs(epsilon) < _NEGLIGIBLE:
        return x
    return _f("guarded" if _LEAST_GUARD < epsilon < _GREATEST_GUARD else "add", x, epsilon)


def _gelu(call: Call, x: Operand) -> Formula | None:
    mode = call.data("mode", "EXACT")
    if mode == GELU_MODES["swish"]:
        return _f("swish", x, QUICK_GELU_ALPHA)
    return next((_f(name, x) for name, known in GELU_MODES.items() if known == mode), None)


def _leaky(call: Call, x: Operand, default: float | None = None) -> Formula:
    return _f(
        "add", _f("max", x, 0.0), _f("mul", _f("min", x, 0.0), _number(call, "alpha", default))
    )


def _elu(call: Call, x: Operand) -> Formula:
    below = _f("sub", _f("exp", _f("min", x, 0.0)), 1.0)
    return _f("add", _f("max", x, 0.0), _f("mul", below, _number(call, "alpha")))


_COMPOSITE: dict[str, Callable[[Call, Operand], Formula | None]] = {
    "silu": lambda c, x: _f("swish", x, 1.0),
    "gelu": _gelu,
    "less": lambda c, x: _f("greater", _operand(c, "y"), x),
    "less_equal": lambda c, x: _f("greater_equal", _operand(c, "y"), x),
    "not_equal": lambda c, x: _f("equal", _f("equal", x, _operand(c, "y")), 0.0),
    "inverse": lambda c, x: _f("reciprocal", _guarded(c, x, 1e-4)),
    "rsqrt": lambda c, x: _f("reciprocal", _f("sqrt", _guarded(c, x, 1e-12))),
    "log": lambda c, x: _f("log", _guarded(c, x, 0.0)),
    "exp2": lambda c, x: _f("exp", _f("mul", x, math.log(2))),
    "square": lambda c, x: _f("mul", x, x),
    "relu": lambda c, x: _f("max", x, 0.0),
    "relu6": lambda c, x: _f("clip", x, 0.0, 6.0),
    "threshold": lambda c, x: _f("max", x, _number(c, "alpha")),
    "leaky_relu": lambda c, x: _leaky(c, x, 0.01),
    "clamped_relu": lambda c, x: _f("min", _leaky(c, x), _number(c, "beta")),
    "elu": _elu,
    "softsign": lambda c, x: _f("div", x, _f("add", _f("abs", x), 1.0)),
    "thresholded_relu": lambda c, x: _f(
        "where", _f("greater_equal", x, _number(c, "alpha")), x, 0.0
    ),
    "sigmoid_hard": lambda c, x: _f("hard_sigmoid", x, _number(c, "alpha"), _number(c, "beta")),
    "linear_activation": lambda c, x: _f(
        "add", _f("mul", x, _number(c, "alpha")), _number(c, "beta", 0.0)
    ),
    "scaled_tanh": lambda c, x: _f(
        "mul", _f("tanh", _f("mul", x, _number(c, "beta", 1.0))), _number(c, "alpha", 1.0)
    ),
}


def _source(call: Call, name: str, op: str) -> Call | None:
    """The call that yields an argument, if it is an `op`."""
    argument = call.args.get(name)
    producer = argument.producer if isinstance(argument, Value) else None
    return call_of(producer) if producer and producer.op == op else None


def _fill(call: Call) -> Formula:
    number = _number(call, "value", 0.0)
    if call.op == "fill_like":
        return _f("fill", number, _operand(call, "ref_tensor"))
    shape = _source(call, "shape", "shape")
    return _f("fill", number, _operand(shape, "x")) if shape else _f(REARRANGE, number)


def _dequantize(call: Call) -> Formula | None:
    quantize = _source(call, "input", "quantize")
    if quantize is None:
        return None
    grids = {(_number(c, "scale"), _number(c, "zero_point", 0)) for c in (call, quantize)}
    if len(grids) > 1:
        return None
    step, zero = grids.pop()
    least = -128 if quantize.data("output_dtype") == "int8" else 0
    low, high = (least - zero) * step, (least + 255 - zero) * step
    return _f("quantized", _operand(quantize, "input"), step, low, high)


_WITHOUT_X = {"fill": _fill, "fill_like": _fill, "dequantize": _dequantize}

ELEMENTWISE = frozenset({*PLAIN, *_COMPOSITE, *_REARRANGING, *_WITHOUT_X, "cast"})


def formula_of(call: Call, dtype: str | None = "float32") -> Formula | None:
    """`dtype` is that of the result. Integer arithmetic has no formula, since it truncates."""
    op = call.op
    if dtype not in FLOATS and op not in TESTS:
        return None
    try:
        if op in PLAIN:
            primitive, parameters = PLAIN[op]
            return Formula(primitive, tuple(_operand(call, name) for name in parameters))
        if op in _COMPOSITE:
            return _COMPOSITE[op](call, _operand(call, "x"))
        if op in _REARRANGING:
            return _f(REARRANGE, _operand(call, "x"))
        if op == "cast":
            return Formula("cast", (_operand(call, "x"),), dtype=dtype)
        if op in _WITHOUT_X:
            return _WITHOUT_X[op](call)
    except NotConstantError:
        pass
    return None
