"""Whether a curve is a given function everywhere that its dtype reaches.

Analytic functions that agree on an interval agree everywhere, so the danger lies in piecewise ops.
Each of their pieces is found, and gets probe points of its own.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from explorer.dtypes import Array, largest
from explorer.recognise.curve import NUMBER, Curve, function_of
from explorer.recognise.primitives import SWITCHES

_RELATIVE_TOLERANCE = 1e-9
_OP_ROUNDING = 4e-16
# Constants that were fitted to their ideal values are no more accurate than this.
_NUMBER_ERROR = 1e-13
_UNDERFLOW = 1e-290
_EXACT_OPS = frozenset({"greater", "greater_equal", "equal", "sign"})
_BISECTIONS = 80
_REFINEMENTS = 3
# A narrow bump, such as exp(-100 * (x - 20)^2), sits where a sum passes through zero.
_LANDMARKS = {**SWITCHES, "add": lambda a, b: (a + b,), "sub": lambda a, b: (a - b,)}


def equal_everywhere(
    curve: Curve, reference: Callable[[Array], Array], dtype: str, reference_noise: float = 0.0
) -> bool:
    with np.errstate(all="ignore"):
        x = _probe_points(curve, dtype)
        results = curve.trace(x)
        expected = reference(x)
        tolerance = (
            _RELATIVE_TOLERANCE * np.abs(expected)
            + _rounding_noise(curve, results)
            + reference_noise
            + _UNDERFLOW * np.maximum(1, np.abs(x))
        )
        difference = np.abs(results[-1] - expected)
        agrees = np.isfinite(difference) & (difference <= tolerance)
        agrees |= results[-1] == expected
        agrees |= np.isnan(results[-1]) & np.isnan(expected)
        if agrees.all():
            return True
        # Where float64 overflows, as in exp(x) / (1 + exp(x)), a point proves nothing. It is
        # excused if another point vouches for the same piece of the function.
        overflows = np.any([np.isinf(each + 0 * x) for each in _computed(curve, results)], axis=0)
        overflows |= ~np.isfinite(expected)
        pieces = [tuple(column) for column in np.sign(np.nan_to_num(_switches(curve, x))).T]
    vouched = {piece for piece, good in zip(pieces, agrees, strict=True) if good}
    return all(overflows[at] and x[at] and pieces[at] in vouched for at in np.flatnonzero(~agrees))


def _computed(curve: Curve, results: list[Any]) -> list[Any]:
    return [each for step, each in zip(curve.steps, results, strict=True) if step.op != NUMBER]


@cache
def _grid(dtype: str) -> Array:
    # The products of two numbers stay finite, so that the reference itself can be trusted.
    reach = min(largest(dtype), 1e100)
    side = np.concatenate([np.geomspace(1e-12, reach, 160), np.linspace(0.0137, 12.3, 70)])
    return np.concatenate([-side, [0.0], side])


def _probe_points(curve: Curve, dtype: str) -> Array:
    numbers = np.array([*{1.0, *(step.number for step in curve.steps if step.op == NUMBER)}])
    own = np.concatenate([np.divide.outer(numbers, numbers), np.multiply.outer(numbers, numbers)])
    near = np.multiply.outer(own.ravel(), [1, -1, 1.001, -1.001, 2, -2]).ravel()
    x = np.concatenate([_grid(dtype), near])
    x = np.sort(x[np.abs(x) <= largest(dtype)])
    for _ in range(_REFINEMENTS):
        kinks = _kinks(curve, x)
        if not kinks.size:
            break
        x = np.sort(np.concatenate([x, kinks]))
        x = np.sort(np.concatenate([x, x[:-1] / 2 + x[1:] / 2]))
    return x


def _switches(curve: Curve, x: Array, table: Mapping[str, Callable[..., Any]] = SWITCHES) -> Array:
    """One row per boundary between pieces; it changes sign there."""
    results = curve.trace(x)
    rows = [
        np.broadcast_to(row, x.shape)
        for step in curve.steps
        if step.op in table
        for row in table[step.op](*(results[place] for place in step.args))
    ]
    return np.array(rows).reshape(len(rows), x.size)


def _kinks(curve: Curve, x: Array) -> Array:
    """Both sides of each boundary that lies between two of the points."""
    signs = np.sign(_switches(curve, x, _LANDMARKS))
    crossed = (signs[:, :-1] * signs[:, 1:] < 0) & (np.nextafter(x[:-1], np.inf) < x[1:])
    rows, places = np.nonzero(crossed)
    low, high, low_sign = x[places], x[places + 1], signs[rows, places]
    for _ in range(_BISECTIONS if rows.size else 0):
        middle = low / 2 + high / 2
        if ((middle == low) | (middle == high)).all():
            break
        below = (
            np.sign(_switches(curve, middle, _LANDMARKS)[rows, np.arange(rows.size)]) == low_sign
        )
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return np.concatenate([low, high])


def _rounding_noise(curve: Curve, results: list[Any]) -> Any:
    """How far float64 itself may be off: 1 + tanh(x) has no correct digit at x = -30."""
    errors: list[Any] = [0.0]
    for (op, args, number, _), result in zip(curve.steps[1:], results[1:], strict=True):
        if op == NUMBER or op in _EXACT_OPS:
            errors.append(abs(number) * _NUMBER_ERROR if np.isfinite(number) else 0.0)
            continue
        error = _OP_ROUNDING * np.abs(result)
        for position, place in enumerate(args):
            if op == "where" and position == 0:
                continue
            moves = []
            for shift in (errors[place], -errors[place]):
                operands = [results[each] for each in args]
                operands[position] = operands[position] + shift
                moves.append(np.abs(function_of(op)(*operands) - result))
            error = error + np.nan_to_num(np.fmax(*moves))
        errors.append(np.where(np.isfinite(result), error, 0.0))
    return errors[-1]
