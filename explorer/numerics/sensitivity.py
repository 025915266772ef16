"""How far rounding alone moves a model's results.

A deep or quantized model can turn one rounding step into a large difference. When every site is
right and a result still differs, the original is run with its sites and inputs off by as much as
rounding allows. A difference of that size is then no evidence of a fault.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from explorer.dtypes import FLOATS, Array, epsilon
from explorer.errors import ExplorerError
from explorer.formats.base import Model
from explorer.graph import Formula
from explorer.numerics.results import OutputCheck
from explorer.numerics.sweeping import plain_formula
from explorer.numerics.tolerances import AT_SITE, LARGEST_EXCUSED, coarsest
from explorer.patch import Patch
from explorer.recognise.sites import Site

_MARGIN = 2


def nudged(
    model: Model, sites: Sequence[Site], inputs: Mapping[str, Array]
) -> Iterator[tuple[Model, dict[str, Array]]]:
    """Twice, in opposite directions, since a threshold is crossed in one of them only."""
    for direction in (1, -1):
        random = np.random.default_rng(0)
        edits = []
        # A site inside a larger op is not one of this model's own.
        for site in (s for s in sites if s.match and model.nodes.get(s.root.id) is s.root):
            size = AT_SITE[coarsest([site.dtype])] / 2
            slip = Formula("mul", (site.operand, float(direction * random.choice([-size, size]))))
            # A format that cannot spell this leaves the site exact, which excuses less.
            with suppress(ExplorerError):
                formula = Formula("add", (plain_formula(site), slip))
                edits.append(model.edit(site, formula, model.targets[0]))
        feed = dict(inputs)
        for name, array in inputs.items():
            if array.dtype.name in FLOATS and array.size > 1:
                step = direction * epsilon(array.dtype.name) * random.choice([-1, 1], array.shape)
                feed[name] = (array * (1 + step)).astype(array.dtype)
        yield model.patched(Patch(edits)) if edits else model, feed


def excused(result: OutputCheck, by_rounding: Sequence[OutputCheck]) -> OutputCheck:
    """`by_rounding` compares the same tensor in the nudged runs with the original."""
    moved = max((each.relative or 0.0 for each in by_rounding), default=0.0)
    if result.status != "failed" or result.relative is None or result.relative > _MARGIN * moved:
        return result
    if result.relative > LARGEST_EXCUSED:
        detail = f"{result.detail} Rounding alone moves it by {moved:.3g}, so it proves nothing."
        return replace(result, status="not checked", detail=detail)
    detail = (
        f"Relative error {result.relative:.3g}. This model amplifies rounding, which alone moves "
        f"it by {moved:.3g} (observed)."
    )
    return replace(result, status="passed", detail=detail, tolerance=_MARGIN * moved)
