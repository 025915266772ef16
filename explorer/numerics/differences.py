"""Compares what two models declare, and then one tensor with another."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from explorer.dtypes import FLOATS, Array
from explorer.formats.base import Model
from explorer.graph import Dim, TensorType
from explorer.numerics.results import OutputCheck
from explorer.numerics.tolerances import AT_OUTPUT, coarsest

_MEDIAN_OF = 4096


def interface_faults(before: Model, after: Model) -> Iterator[str]:
    """Differences in the declared inputs and outputs, which need no run to be seen."""
    old, new = before.input_specs(), after.input_specs()
    # An optimizer may fold an input that has a default, or list its weights as such inputs.
    optional = {spec.name for spec in (*old, *new) if spec.optional}
    one, other = ({s.name: s.type for s in specs if s.name not in optional} for specs in (old, new))
    yield from _faults("input", one, other)
    for name, kind in one.items():
        if name in other and _is_frozen(kind, other[name]):
            yield f"The input `{name}` was {kind} and now takes only {other[name]}."
    one, other = ({v.name: v.type for v in model.graphs[0].outputs} for model in (before, after))
    yield from _faults("output", one, other)
    if one.keys() == other.keys() and list(one) != list(other):
        was, now = next(pair for pair in zip(one, other, strict=True) if pair[0] != pair[1])
        yield f"The outputs are in another order: `{now}` has the place of `{was}`."


def _is_frozen(old: TensorType, new: TensorType) -> bool:
    def is_fixed(dim: Dim) -> bool:
        return isinstance(dim, int) and dim >= 0

    pairs = zip(old.shape or (), new.shape or (), strict=False)
    return not _conflict(old, new) and any(is_fixed(b) and not is_fixed(a) for a, b in pairs)


def _faults(
    kind: str, old: Mapping[str, TensorType], new: Mapping[str, TensorType]
) -> Iterator[str]:
    for name in {**old, **new}:
        if name not in old or name not in new:
            yield f"The {kind} `{name}` is {'new' if name in new else 'gone'}."
        elif _conflict(old[name], new[name]):
            yield f"The {kind} `{name}` was {old[name]} and is now {new[name]}."


def _conflict(old: TensorType, new: TensorType) -> bool:
    if old.dtype and new.dtype and old.dtype != new.dtype:
        return True
    if old.shape is None or new.shape is None:
        return False
    return len(old.shape) != len(new.shape) or any(
        isinstance(one, int) and isinstance(other, int) and one != other
        for one, other in zip(old.shape, new.shape, strict=True)
    )


def compare_outputs(
    before: Mapping[str, Array], after: Mapping[str, Array], precision: str | None, may_heal: bool
) -> list[OutputCheck]:
    checks = []
    for name in {**before, **after}:
        if name in before and name in after:
            checks.append(compare_tensors(name, before[name], after[name], precision, may_heal))
        else:
            checks.append(
                OutputCheck(name, "failed", f"It is {'new' if name in after else 'gone'}.")
            )
    return checks


def compare_tensors(
    name: str, before: Array, after: Array, precision: str | None, may_heal: bool = True
) -> OutputCheck:
    """`precision` is the coarsest dtype that the values went through on their way.

    `may_heal` allows a number where the original has NaN or Inf.
    """
    old, new = (str(TensorType(array.dtype.name, array.shape)) for array in (before, after))
    if old != new:
        return OutputCheck(name, "failed", f"It was {old} and is now {new}.", old)
    if before.dtype.name not in FLOATS:
        return _compare_exactly(
            OutputCheck(name, "passed", "Identical.", old, 0, 0, 0), before, after
        )
    tolerance = AT_OUTPUT[coarsest([before.dtype.name, precision])]
    result = OutputCheck(name, "passed", "Identical.", old, 0.0, 0.0, tolerance)
    with np.errstate(all="ignore"):
        if np.isfinite(before).all() and np.array_equal(before, after):
            return result
        return _compare_floats(
            result, before.astype(np.float64), after.astype(np.float64), may_heal
        )


def _compare_exactly(result: OutputCheck, before: Array, after: Array) -> OutputCheck:
    changed = np.count_nonzero(before != after)
    if not changed:
        return result
    is_number = before.dtype.kind not in "OSUc"
    gap = float(np.abs(before.astype(float) - after.astype(float)).max()) if is_number else None
    detail = f"{changed:,} of {before.size:,} elements differ."
    share = float(changed / before.size)
    return replace(result, status="failed", detail=detail, absolute=gap, relative=share)


def _compare_floats(
    result: OutputCheck, before: Array, after: Array, may_heal: bool
) -> OutputCheck:
    both = np.isfinite(before) & np.isfinite(after)
    remark = ""
    if not both.all():
        nans = int(np.isnan(before).sum()), int(np.isnan(after).sum())
        infs = int(np.isinf(before).sum()), int(np.isinf(after).sum())
        result = replace(result, nans=nans, infs=infs)
        # An original may overflow where the fused op does not. The reverse is a fault.
        spoilt = np.count_nonzero(~np.isfinite(after) & ~np.isnan(before) & (after != before))
        unmeasured = replace(result, absolute=None, relative=None)
        if spoilt:
            return replace(
                unmeasured, status="failed", detail=f"{spoilt:,} elements became NaN or Inf."
            )
        healed = np.count_nonzero(~both & (after != before) & ~np.isnan(after))
        if healed and not may_heal:
            detail = f"{healed:,} elements were NaN or Inf and no longer are."
            return replace(unmeasured, status="failed", detail=detail)
        if not both.any():
            detail = "The original has no finite value to compare. Give inputs that suit it."
            return replace(unmeasured, status="not checked", detail=detail)
        remark = f" {both.size - both.sum():,} are NaN or Inf in the original, and left out."
        before, after = before[both], after[both]
    gaps, sizes = np.abs(after - before).ravel(), np.abs(before).ravel()
    absolute = float(gaps.max())
    if not absolute:
        return replace(result, detail=f"Identical.{remark}")
    relative = float((gaps / (sizes + (_typical(sizes) or absolute))).max())
    assert result.tolerance is not None
    return replace(
        result,
        status="passed" if relative <= result.tolerance else "failed",
        detail=f"Absolute error {absolute:.3g}, relative {relative:.3g} against a tolerance of "
        f"{result.tolerance:g}.{remark}",
        absolute=absolute,
        relative=relative,
    )


def _typical(sizes: Array) -> float:
    """The size of the terms whose rounding shows in the small elements.

    Tied to the median, since masked logits are huge and say nothing about the others.
    """
    sizes = sizes[(sizes > 0) & (sizes < 1e30)]
    if not sizes.size:
        return 0.0
    median, large = np.percentile(sizes[:: sizes.size // _MEDIAN_OF + 1], [50, 95])
    return float(min(large, 10 * median))
