"""A region as a function from reals to reals, free of any graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isclose
from typing import Any, NamedTuple

import numpy as np

from explorer.dtypes import Array, epsilon, round_to
from explorer.graph import Formula, Operand, Value
from explorer.recognise.activations import ACTIVATIONS
from explorer.recognise.primitives import PRIMITIVES

INPUT = "x"
NUMBER = "number"
_SYMBOLS = {"add": ("+", 1), "sub": ("-", 1), "mul": ("*", 2), "div": ("/", 2)}
_LONGEST_TEXT = 300


class Step(NamedTuple):
    """`args` are the places of earlier steps. `dtype` is a cast's result or a number's type."""

    op: str
    args: tuple[int, ...] = ()
    number: float = 0.0
    dtype: str | None = None


def number_text(number: float) -> str:
    """The shortest text that reads back as the same float32."""
    single = float(round_to(number, "float32"))
    # A float64 may lie beyond float32's range, at either end.
    if not isclose(single, number, rel_tol=epsilon("float32")):
        return f"{number:.9g}"
    return f"{float(np.format_float_scientific(np.float32(single))):.9g}"


def function_of(op: str) -> Callable[..., Any]:
    return PRIMITIVES.get(op) or ACTIVATIONS[op].function


def function_as_run(op: str) -> Callable[..., Any]:
    return _AS_RUN.get(op) or function_of(op)


@dataclass(frozen=True, slots=True)
class Curve:
    """Step 0 is x, and the last step is the result."""

    steps: tuple[Step, ...]

    @classmethod
    def of(cls, formula: Formula) -> Curve:
        """For a formula that reads a single tensor."""
        places = {Step(INPUT): 0}
        _place(formula, places)
        return cls(tuple(places))

    def __call__(self, x: Array) -> Array:
        """In float64, with casts and quantization taken as exact."""
        return np.broadcast_to(self.trace(x)[-1], np.shape(x))

    def trace(self, x: Array) -> list[Any]:
        """The result of every step."""
        results: list[Any] = [np.asarray(x, dtype=np.float64)]
        with np.errstate(all="ignore"):
            for op, args, number, _ in self.steps[1:]:
                operands = [results[place] for place in args]
                results.append(np.float64(number) if op == NUMBER else function_of(op)(*operands))
        return results

    def rounded(self, x: Array, dtype: str) -> Array:
        """As a machine would compute it that rounds after every op. Returns float64."""
        results = [round_to(x, dtype)]
        dtypes: list[str | None] = [dtype]
        with np.errstate(all="ignore"):
            for op, args, number, own_dtype in self.steps[1:]:
                if op == NUMBER:
                    results.append(np.asarray(number))
                    dtypes.append(None)
                    continue
                operands = [results[place] for place in args]
                data = args[1:] if op == "where" else args
                working = own_dtype or next((dtypes[at] for at in data if dtypes[at]), None)
                exact = function_as_run(op)(*operands)
                results.append(round_to(exact, working or dtype))
                dtypes.append(working)
        return results[-1]

    @property
    def ops(self) -> tuple[str, ...]:
        return tuple(step.op for step in self.steps[1:] if step.op != NUMBER)

    def with_numbers(self, places: Sequence[int], numbers: Sequence[float] | Array) -> Curve:
        steps = list(self.steps)
        for place, number in zip(places, numbers, strict=True):
            steps[place] = steps[place]._replace(number=float(number))
        return Curve(tuple(steps))

    def __str__(self) -> str:
        texts: list[tuple[str, int]] = []
        for op, args, number, dtype in self.steps:
            parts = [texts[place] for place in args]
            if op in _SYMBOLS:
                symbol, rank = _SYMBOLS[op]
                text = f"{_enclosed(parts[0], rank)} {symbol} {_enclosed(parts[1], rank + 1)}"
            elif op == "neg":
                text, rank = f"-{_enclosed(parts[0], 3)}", 2
            elif op in (INPUT, NUMBER):
                text, rank = (op if op == INPUT else number_text(number)), 3
            elif op in ("identity", "fill", "broadcast"):
                text, rank = parts[0]
            else:
                shown = parts[:1] if op in _AS_RUN else parts
                text, rank = f"{dtype or op}({', '.join(part for part, _ in shown)})", 3
            # Shared steps are written out at each use, which could double the text every step.
            texts.append((text, rank) if len(text) <= _LONGEST_TEXT else (f"{op}(…)", 3))
        return texts[-1][0]


def _place(operand: Operand, places: dict[Step, int]) -> int:
    if isinstance(operand, Value):
        return 0
    if isinstance(operand, Formula):
        args = tuple([_place(arg, places) for arg in operand.args])
        return places.setdefault(Step(operand.op, args, 0.0, operand.dtype), len(places))
    return places.setdefault(Step(NUMBER, (), operand), len(places))


def _enclosed(part: tuple[str, int], least_rank: int) -> str:
    text, rank = part
    return text if rank >= least_rank else f"({text})"


def _quantize(x: Array, step: Array, low: Array, high: Array) -> Array:
    return np.asarray(np.clip(np.rint(x / step) * step, low, high))


# What these ops really do; the function that they stand for leaves x as it is.
_AS_RUN: dict[str, Callable[..., Any]] = {"quantized": _quantize, "guarded": np.add}
