"""Which activation a curve is, if any.

Constants such as root 2 are never stored exactly. So a curve is an activation if moving each
constant by no more than its own rounding makes the two equal: rounding to the dtype for an exact
match, and rounding to the digits that were written (1.41) for a coarse one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from explorer.dtypes import Array, epsilon, round_to
from explorer.recognise.activations import Activation
from explorer.recognise.curve import NUMBER, Curve
from explorer.recognise.equality import equal_everywhere

_HALF = np.linspace(0.1371, 6.93, 24)
_CORE = np.concatenate([-_HALF, _HALF])
_LADDER = np.geomspace(1e-12, 1e12, 81)
_SAME = 1e-10
_COARSEST = 0.025
_NEWTON_STEPS = 6


@dataclass(frozen=True, slots=True)
class Fit:
    """`coarse` pairs each constant that is too rough with the value that it stands for."""

    activation: Activation
    alpha: float | None
    scale: float
    coarse: tuple[tuple[float, float], ...] = ()


@lru_cache(maxsize=4096)
def fit(curve: Curve, dtype: str, activations: tuple[Activation, ...]) -> Fit | None:
    with np.errstate(all="ignore"):
        sample = curve(_CORE)
        near = [each for row in activations if (each := _Trial(curve, row, sample)).is_near()]
        for free_scale in (False, True):
            for allowance in (None, _rounding_allowance, _written_allowance):
                for trial in near:
                    if found := trial.attempt(dtype, free_scale, allowance):
                        return found
    return _without_bend(curve, dtype, activations)


def _without_bend(curve: Curve, dtype: str, activations: tuple[Activation, ...]) -> Fit | None:
    """An alpha of 0, or a huge one, leaves no bend to measure. It may be the only constant."""
    numbers = [step.number for step in curve.steps if step.op == NUMBER]
    if len(numbers) != 1 or not math.isfinite(alpha := numbers[0]):
        return None
    if _LADDER[1] < abs(alpha) < _LADDER[-2]:
        return None
    families = (row for row in activations if row.solve_alpha)
    equal = (row for row in families if equal_everywhere(curve, partial(row, alpha=alpha), dtype))
    return next((Fit(row, alpha, 1.0) for row in equal), None)


class _Trial:
    """One curve against one activation."""

    def __init__(self, curve: Curve, activation: Activation, sample: Array) -> None:
        self.curve = curve
        self.activation = activation
        self.anchor = self._find_anchor() if activation.solve_alpha else 1.0
        self.x = _CORE * self.anchor
        self.sample = curve(self.x) if activation.solve_alpha else sample
        self.scale, self.alpha = self._estimate(self.sample)

    def _find_anchor(self) -> float:
        """A size of x at which the curve bends, whatever its alpha."""
        right, left = np.split(self.curve(np.concatenate([_LADDER, -_LADDER])), 2)
        bend = np.abs(self._alphas(_LADDER, right, left) * _LADDER)
        distance = np.nan_to_num(np.abs(np.log(bend)), nan=np.inf)
        return float(_LADDER[distance.argmin()]) if distance.min() < 1 else math.nan

    def _alphas(self, x: Array, right: Array, left: Array) -> Array:
        # x * gate(x) - (-x) * gate(-x) is x for a symmetric gate, which separates the scale.
        assert self.activation.solve_alpha
        return self.activation.solve_alpha(x, right / ((right - left) / x))

    def _estimate(self, y: Array) -> tuple[float, float | None]:
        alpha = None
        if self.activation.solve_alpha:
            left, right = np.split(y, 2)
            alpha = float(self._alphas(self.x[_HALF.size :], right, left)[3])
        expected = self.activation(self.x, alpha)
        known = np.isfinite(expected)
        return float(y[known] @ expected[known] / (expected[known] @ expected[known])), alpha

    def _residual(self, y: Array, free_scale: bool) -> Array:
        scale, alpha = self._estimate(y)
        expected = self.activation(self.x, alpha) * (scale if free_scale else 1)
        known = np.isfinite(expected) if alpha is None else slice(None)
        return np.asarray((y - expected)[known] / np.abs(expected[known]).max(initial=0))

    def is_near(self) -> bool:
        plausible = math.isfinite(self.scale) and self.scale != 0
        return plausible and bool(np.abs(self._residual(self.sample, True)).max() < _COARSEST)

    def attempt(
        self, dtype: str, free_scale: bool, allowance: Callable[[float, str], float] | None
    ) -> Fit | None:
        error = np.abs(self._residual(self.sample, free_scale)).max()
        # Constants that cancel, as in (x + 1000.3) - 1000.1, must not hide behind their rounding.
        if error > (8 * epsilon(dtype) if allowance is _rounding_allowance else _COARSEST):
            return None
        ideal = self._idealise(dtype, free_scale, allowance) if allowance else self.curve
        if ideal is None or not np.abs(self._residual(ideal(self.x), free_scale)).max() < _SAME:
            return None
        scale, alpha = self._estimate(ideal(self.x))
        scale = scale if free_scale else 1.0
        # A user's function, such as log(1 + exp(x)), need not be accurate where it is tiny.
        noise = 1e-14 if self.activation.op else 0.0
        if not equal_everywhere(ideal, lambda x: scale * self.activation(x, alpha), dtype, noise):
            return None
        moved = [
            (written.number, meant.number)
            for written, meant in zip(self.curve.steps, ideal.steps, strict=True)
            if abs(written.number - meant.number) > _rounding_allowance(written.number, dtype)
        ]
        own_alpha = None if self.alpha is None else _tidy(self.alpha)
        return Fit(self.activation, own_alpha, _tidy(scale), tuple(moved))

    def _idealise(
        self, dtype: str, free_scale: bool, allowance: Callable[[float, str], float]
    ) -> Curve | None:
        """Gauss-Newton on the constants, each measured in units of how far it may move."""
        steps = self.curve.steps
        places = [
            at for at, step in enumerate(steps) if step.op == NUMBER and _is_rounded(step.number)
        ]
        if not places:
            return None
        written = np.array([steps[place].number for place in places])
        room = np.array([allowance(number, dtype) for number in written])

        def residual(numbers: Array) -> Array:
            return self._residual(self.curve.with_numbers(places, numbers)(self.x), free_scale)

        numbers = written
        for _ in range(_NEWTON_STEPS):
            nudges = np.diag(np.abs(numbers) * 1e-6)
            slopes = np.array([residual(numbers + n) - residual(numbers - n) for n in nudges])
            jacobian = slopes.T * (room / (2 * nudges.diagonal()))
            if not np.isfinite(jacobian).all():
                return None
            numbers = numbers - room * np.linalg.lstsq(jacobian, residual(numbers), rcond=1e-7)[0]
            if not (np.abs(numbers - written) <= 4 * _COARSEST * np.abs(written)).all():
                return None
            if np.abs(residual(numbers)).max() < 1e-15:
                break
        within = (np.abs(numbers - written) <= room).all()
        return self.curve.with_numbers(places, numbers) if within else None


def _is_rounded(number: float) -> bool:
    """False for 0.5, 1, 3 and the like, which mean just what they say."""
    return math.isfinite(number) and not (math.frexp(number)[0] * 16).is_integer()


def _rounding_allowance(number: float, dtype: str) -> float:
    # A little over half a unit in the last place, and under one, so that 1 + eps is not 1.
    return abs(number) * max(0.75 * epsilon(dtype), 1e-11)


def _written_allowance(number: float, dtype: str) -> float:
    """Under one unit of the last decimal that was written, or the rounding of a 16-bit float."""
    stored = round_to(number, dtype)
    digits = next(d for d in range(1, 18) if round_to(float(f"{number:.{d}g}"), dtype) == stored)
    rooms = [0.99 * 10.0 ** (math.floor(math.log10(abs(number))) - digits + 1), 1e-5 * abs(number)]
    for each in ("float16", "bfloat16", dtype):
        if each == dtype or round_to(number, each) == number:
            rooms.append(_rounding_allowance(number, each))
    return min(max(rooms), _COARSEST * abs(number))


def _tidy(number: float) -> float:
    """Remove the noise of the fit: a model's own constant comes back bit for bit."""
    for nearby in (float(round_to(number, "float32")), float(f"{number:.10g}")):
        if math.isclose(nearby, number, rel_tol=1e-12):
            return nearby
    return number
