"""One site before and after, over everything that its dtype can hold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import ml_dtypes
import numpy as np

from explorer.dtypes import Array, largest, round_to
from explorer.errors import CannotRunError
from explorer.formats.base import SiteKernels
from explorer.numerics.tables import figure, lines, page, table
from explorer.numerics.tolerances import AT_SITE, alpha_rounding, coarsest
from explorer.recognise.activations import BUILT_IN
from explorer.recognise.curve import Curve
from explorer.recognise.sites import Site

# Errors are quoted and plotted for |x| up to this, which takes in both tails.
WINDOW = 20.0
# An op may overflow on its way to a result this close to the largest number, as 2x / 2 does.
_HEADROOM = 8


@dataclass(frozen=True)
class Side:
    """One spelling, and `ideal`, the function that it stands for. It holds on to no model."""

    label: str
    spelling: Curve
    ideal: Curve
    dtype: str
    approximate: bool = False

    def exact(self, x: Array) -> Array:
        """The spelling in float64, or the function where even float64 overflows."""
        y = self.spelling(x)
        return y if np.isfinite(y).all() else np.where(np.isfinite(y), y, self.ideal(x))


class Sweep:
    """`before` and `after` are a site's results at each `x`, and `reference` is float64's.

    They are `observed` on real kernels, or else predicted by rounding after each op. Sites of the
    same structure share one sweep. `unit` is what `after` is multiplied by to be comparable.
    """

    def __init__(
        self,
        site: Site,
        old: Side,
        new: Side,
        kernels: Callable[[], SiteKernels],
        unit: float = 1.0,
    ) -> None:
        assert site.match
        self.old, self.new, self.unit = old, new, unit
        self.dtype = coarsest([old.dtype, new.dtype])
        self.tolerance = AT_SITE[coarsest([self.dtype, site.output.dtype])]
        self.x = _grid(self.dtype)
        self._activation, self._alpha = site.match.activation, site.alpha
        self._scale = site.match.scale
        self.observed, self.cause, self._stand_in = True, "", False
        try:
            made = kernels()
            self.engine, self._stand_in = made.engine, made.stand_in
            self.before = self._run(made.before, old)
            self.after = self._run(made.after, new) * unit
        except CannotRunError as error:
            self.observed, self.cause = False, str(error)
            self.engine = "predicted, with rounding after each op"
            self.before, self.after = self.rounded_before, self.rounded_after

    def _run(self, kernel: Callable[[Array], Array], side: Side) -> Array:
        with np.errstate(all="ignore"):
            return kernel(self.x.astype(side.dtype)).astype(np.float64)

    @property
    def is_exhaustive(self) -> bool:
        return np.dtype(self.dtype).itemsize == 2

    @cached_property
    def reference(self) -> Array:
        return self.old.ideal(self.x)

    @cached_property
    def rounded_before(self) -> Array:
        """Predicted for a machine that rounds after each op, as accelerators may."""
        return self.old.spelling.rounded(self.x, self.old.dtype)

    @cached_property
    def rounded_after(self) -> Array:
        return self.new.spelling.rounded(self.x, self.new.dtype) * self.unit

    def allowance(self, x: Array, y: Array) -> Array:
        """How far from `y` a result at `x` may be by rounding."""
        # A user's function may, like exp(x) - 1, carry the rounding of 1 down to the smallest x.
        floor = 0.0 if self._activation.name in BUILT_IN else 1.0
        scale = abs(self._scale)
        size = np.fmax(np.maximum(np.abs(x), floor) * scale, np.where(np.isinf(y), 0, np.abs(y)))
        return np.asarray(self.tolerance * size + _underflow(self.dtype) * max(scale, 1))

    def _near(self, one: Array, other: Array, at: Array | slice = slice(None)) -> Array:
        with np.errstate(all="ignore"):
            close = np.abs(one - other) <= self.allowance(self.x[at], other)
        return np.asarray(close | (one == other) | (np.isnan(one) & np.isnan(other)))

    @cached_property
    def same_function(self) -> bool:
        """In float64, so it sees what float16 results hide: tanh GELU is not GELU."""
        x = _ordinary_points()
        old, new = self.old.ideal(x), self.new.ideal(x) * self.unit
        share = alpha_rounding(self.dtype)
        with np.errstate(all="ignore"):
            slack = np.abs(old) * (share if self._scale != 1 else 1e-9) + 1e-9 * np.abs(x)
            if self._alpha is not None:
                slack += np.abs(self._scale * self._activation(x, self._alpha * (1 + share)) - old)
            return not (np.abs(new - old) > slack).any()

    @cached_property
    def diverging(self) -> Array:
        """The places in `x` where rounding does not explain the difference."""
        at = np.flatnonzero(~self._near(self.after, self.before))
        if at.size:
            x, after = self.x[at], self.after[at]
            exact = self.old.exact(x)
            right = self._near(after, exact, at)
            if not self.new.approximate and self.same_function:
                rounded = self.new.spelling.rounded(x, self.new.dtype) * self.unit
                right |= np.isfinite(after) & self._near(after, rounded, at)
            if self.old.approximate:
                right &= ~np.isfinite(self.before[at])
            # Where the original and float64 both overflow, a point is no evidence.
            right |= ~np.isfinite(exact) & ~np.isfinite(self.before[at])
            at = at[~(right | (np.isinf(after) & self.is_huge(exact)))]
        if self.old.approximate or self.new.approximate:
            # A CPU may skip a narrowing cast that other machines carry out.
            lossy = ~self._near(self.rounded_after, self.rounded_before)
            finite = np.isfinite(self.rounded_after) & np.isfinite(self.rounded_before)
            at = np.union1d(at, np.flatnonzero(lossy & finite))
        return at

    def overflows_in(self, seen: tuple[float, float] | None) -> bool:
        """Whether the original gives NaN or Inf in this range of x, or at the next points."""
        low, high = np.searchsorted(self.x, seen or (-np.inf, np.inf))
        return not np.isfinite(self.before[max(low - 1, 0) : high + 1]).all()

    def is_huge(self, y: Array) -> Array:
        return np.asarray(np.abs(y) > largest(self.dtype) / _HEADROOM)

    @property
    def agrees(self) -> bool:
        return self.same_function and not self.diverging.size

    @cached_property
    def window(self) -> slice:
        """The part of the arrays for |x| up to `WINDOW`."""
        return slice(np.searchsorted(self.x, -WINDOW), np.searchsorted(self.x, WINDOW, "right"))

    def _largest_gap(self, one: Array, other: Array) -> tuple[float, float]:
        with np.errstate(invalid="ignore"):
            gaps = np.abs(one[self.window] - other[self.window])
        gaps[~np.isfinite(gaps)] = 0
        return float(gaps.max()), float(self.x[self.window][gaps.argmax()])

    @cached_property
    def max_error(self) -> float:
        """The largest |after - before| in the window."""
        return self._largest_gap(self.after, self.before)[0]

    @cached_property
    def summary(self) -> str:
        how = "observed" if self.observed else "predicted"
        gap, at = self._largest_gap(self.after, self.before)
        size = f"by up to {gap:.3g}, at x = {at:.3g} ({how})"
        if self.agrees:
            if gap or not np.array_equal(self.before, self.after, equal_nan=True):
                return f"Equal up to rounding: within {gap:.3g} for |x| ≤ {WINDOW:g} ({how})."
            return f"Identical at all {self.x.size:,} {self.dtype} points ({how})."
        if not self.same_function:
            return f"{self.old.label} became {self.new.label}: values differ {size}."
        worst = self._worst_divergence()
        if np.abs(self.x[worst]) <= WINDOW and self._near(self.after, self.before)[worst]:
            gap, at = self._largest_gap(self.rounded_after, self.rounded_before)
            return f"With rounding after each op, values differ by up to {gap:.3g} (predicted)."
        return (
            f"Values differ by more than rounding: at x = {self.x[worst]:.3g}, "
            f"{self.before[worst]:.6g} became {self.after[worst]:.6g} ({how})."
        )

    def _worst_divergence(self) -> int:
        """In the window if there is one there, or else the nearest to it."""
        at = self.diverging
        with np.errstate(invalid="ignore"):
            gaps = np.abs(self.after[at] - self.before[at])
        return int(at[np.lexsort((-gaps, np.maximum(np.abs(self.x[at]), WINDOW)))[0]])

    @cached_property
    def notes(self) -> tuple[str, ...]:
        notes = [self.cause] if self.cause else []
        if self.observed and self._stand_in:
            notes.append(f"Ran on a stand-in: {self.engine}.")
        for name, own, other in (
            ("original", self.before, self.after),
            ("replacement", self.after, self.before),
        ):
            broken = self.x[~np.isfinite(own) & np.isfinite(other)]
            if broken.size:
                first = broken[np.abs(broken).argmin()]
                notes.append(f"Only the {name} overflows to NaN or Inf, from x = {first:.3g}.")
        if self.is_exhaustive and self.observed:
            old, new = self.rounded_before, self.rounded_after
            count = np.count_nonzero((old != new) & ~(np.isnan(old) & np.isnan(new)))
            notes.append(
                f"Where each op rounds to {self.dtype}, as accelerators may, {count:,} of the "
                f"{self.x.size:,} finite values differ, by up to "
                f"{self._largest_gap(new, old)[0]:.3g} for |x| ≤ {WINDOW:g} (predicted)."
            )
        return tuple(notes)

    def errors(self) -> dict[str, Array]:
        """Each way to compute the site, minus the reference."""
        curves = {"before": self.before, "after": self.after}
        if self.observed and (self.is_exhaustive or self.old.approximate):
            curves["before, rounding each op (predicted)"] = self.rounded_before
        with np.errstate(invalid="ignore"):
            return {name: curve - self.reference for name, curve in curves.items()}

    def __repr__(self) -> str:
        return lines(f"{self.old.label}, {self.dtype}. {self.summary}", *self.notes)

    def _repr_html_(self) -> str:
        zero = np.zeros_like(self.x)
        rows = [(n, *map(figure, self._largest_gap(e, zero))) for n, e in self.errors().items()]
        heads = (self.old.label, f"largest error against float64, |x| ≤ {WINDOW:g}", "at x")
        return page(self.summary, [table(heads, rows)], [*self.notes, f"Engine: {self.engine}."])


def _underflow(dtype: str) -> float:
    """Kernels may flush what is below the smallest normal number to zero."""
    return float(ml_dtypes.finfo(dtype).smallest_normal)


@cache
def _ordinary_points() -> Array:
    far = np.geomspace(1e-3, 1e4, 150)
    return np.concatenate([-far, np.linspace(-8, 8, 321), far])


@cache
def _grid(dtype: str) -> Array:
    """Every finite value of a 16-bit type. For others, dense in the window and sparse beyond."""
    if np.dtype(dtype).itemsize == 2:
        with np.errstate(invalid="ignore"):
            x = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float64)
        x = np.sort(x[np.isfinite(x)])
    else:
        # Up to 1e100, so that the reference can cube x.
        far = np.geomspace(1e-37, min(largest(dtype), 1e100), 400)
        side = np.concatenate([np.linspace(0, WINDOW, 1601), np.linspace(WINDOW, 120, 101), far])
        x = np.unique(round_to(np.concatenate([-side, side]), dtype))
    x.flags.writeable = False
    return x
