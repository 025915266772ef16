"""Judges one site, by its sweep and by its real activations in both models.

On real activations each model's result is held against the function of that model's own x, so
that rounding which piled up in earlier layers is not blamed on this site.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from explorer.dtypes import Array
from explorer.graph import shape_text
from explorer.numerics.differences import compare_tensors
from explorer.numerics.observing import Activations, Probes
from explorer.numerics.results import OutputCheck, SiteCheck
from explorer.numerics.sweeps import Sweep
from explorer.numerics.tolerances import AT_SITE
from explorer.recognise.sites import Site


@dataclass(frozen=True, eq=False)
class Subject:
    """A site to check. `counterpart` is what stands for it in another model, if anything does.

    With no `sweep`, all that can be compared is the tensor that has the site's id. Then a `fault`
    fails it, a `doubt` keeps it from passing, and `may_vanish` lets it pass without that tensor.
    """

    site: Site
    change: str
    sweep: Sweep | None = None
    counterpart: Site | None = None
    fault: str = ""
    doubt: str = ""
    may_vanish: bool = False

    @cached_property
    def old(self) -> Probes:
        return Probes.of(self.site)

    @cached_property
    def new(self) -> Probes:
        counterpart = self.counterpart
        return Probes.of(counterpart) if counterpart and counterpart.match else self.old

    @property
    def needs_both(self) -> bool:
        """Whether the original must be probed too. A probe can change where float16 is rounded."""
        sweep = self.sweep
        if sweep is None or self.counterpart or self.site.dtype not in ("float32", "float64"):
            return True
        return sweep.old.approximate or not sweep.agrees

    def drift(self, old: Activations, new: Activations, precision: str | None) -> OutputCheck:
        """The site's result judged as if it were an output."""
        return compare_tensors(self.site.id, old.y, new.y, precision)

    def has_drifted(self, old: Activations, new: Activations, precision: str | None) -> bool:
        if old.x is None or new.x is None:
            return self.drift(old, new, precision).status == "failed"
        if old.shape != new.shape:
            return _fed_otherwise(old, new)
        return compare_tensors(self.site.id, old.x, new.x, precision).status == "failed"


def judge_by_sweep(
    subject: Subject, old: Activations | None, new: Activations | None, first_to_differ: bool
) -> SiteCheck:
    site, sweep = subject.site, subject.sweep
    assert sweep
    result = replace(blank(subject, old or new), detail=sweep.summary, sweep=sweep)
    if old and new and subject.new == subject.old and _is_reshaped(old, new):
        shapes = f"was {shape_text(old.shape)} and is now {shape_text(new.shape)}"
        return replace(result, status="failed", detail=f"Its result {shapes}.")
    error, fault = _on_real_activations(site, sweep, old, new) if new else (None, None)
    result = replace(result, error=error)
    if not sweep.agrees:
        # A function's site sees the values of all its calls, and an inlined one those of one.
        is_alike = subject.counterpart and subject.counterpart.graph.kind == site.graph.kind
        if first_to_differ and is_alike and _fed_otherwise(old, new):
            detail = (
                f"The nearest site in the second model, `{subject.new.output}`, is "
                f"{sweep.new.label} and gets other values, so the two cannot be compared."
            )
            return replace(result, detail=detail, error=None)
        is_asked = subject.change == "substituted" or (
            subject.counterpart is None and site.verdict == "approximate"
        )
        asked = " This approximation was asked for." if is_asked else ""
        return replace(result, status="failed", detail=sweep.summary + asked)
    if fault:
        return replace(result, status="failed", detail=fault)
    if sweep.observed or error is not None:
        return replace(result, status="passed")
    return replace(result, detail=f"{sweep.cause} {sweep.summary}")


def blank(subject: Subject, old: Activations | None) -> SiteCheck:
    site, counterpart = subject.site, subject.counterpart
    return SiteCheck(
        site.id,
        site.label,
        subject.change,
        "not checked",
        "",
        seen=old.seen if old else None,
        counterpart=counterpart.id if counterpart else None,
    )


def _is_reshaped(old: Activations, new: Activations) -> bool:
    return old.input_shape == new.input_shape and old.shape != new.shape


def _fed_otherwise(old: Activations | None, new: Activations | None) -> bool:
    """By the range, which another memory layout leaves as it is."""
    if not (old and new and old.seen and new.seen):
        return False
    return not np.allclose(old.seen, new.seen, rtol=0, atol=0.02 * max(map(abs, old.seen)))


def _on_real_activations(
    site: Site, sweep: Sweep, old: Activations | None, new: Activations
) -> tuple[float | None, str | None]:
    """The largest error that arises at this site, and the fault if that is not rounding."""
    if new.x is None:
        return None, None
    with np.errstate(all="ignore"):
        exact = sweep.old.exact(new.x)
        expected = exact * new.factor
        residual = new.y * sweep.unit - expected
        gaps = np.abs(residual)
        if old and old.x is not None and old.shape == new.shape:
            is_same = np.array_equal(old.x, new.x)
            own = old.y - (exact if is_same else sweep.old.exact(old.x)) * old.factor
            gaps = np.where(np.isfinite(own), np.abs(residual - own), gaps)
        # Twice: a probe rounds x, and the kernel may have been handed it unrounded.
        allowed = 2 * sweep.allowance(new.x, exact) * np.maximum(np.abs(new.factor), 1e-30)
        allowed += sweep.allowance(np.zeros(1), np.zeros(1))
        if site.dtype is None:
            allowed *= AT_SITE["float16"] / sweep.tolerance
        judged = np.isfinite(new.x) & np.isfinite(expected) & ~sweep.is_huge(expected)
        if old and old.shape == new.shape:
            judged &= np.isfinite(old.y) | np.isfinite(new.y)
        wrong: Array = judged & ~(np.fmin(gaps, np.abs(residual)) <= allowed)
    gaps = gaps if sweep.old.approximate else np.abs(residual)
    measured = gaps[judged & np.isfinite(gaps)]
    error = float(measured.max()) if measured.size else None
    if not wrong.any():
        return error, None
    at = int(np.where(wrong, np.nan_to_num(gaps, nan=np.inf), -1).argmax())
    return error, (
        f"On real activations it gives {new.y[at] * sweep.unit:.6g} for {expected[at]:.6g}, at "
        f"x = {new.x[at]:.3g} (observed)."
    )
