"""Does it help? Times a model or a site before and after, in turns, and says how sure that is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import ceil, prod, sqrt
from time import perf_counter
from typing import Any

import numpy as np

from explorer.draft import Draft
from explorer.dtypes import Array
from explorer.errors import CannotRunError, ExplorerError
from explorer.formats.base import Model, Runner, SiteKernels
from explorer.graph import shape_text
from explorer.numerics.inputs import Inputs
from explorer.numerics.observing import Feed
from explorer.numerics.tables import lines, page, table
from explorer.patch import Edit, Patch
from explorer.progress import milestone
from explorer.recognise.sites import Site

_SECONDS = 2.0
_FEWEST_ROUNDS, _MOST_ROUNDS = 9, 200
# Calls shorter than this are timed in batches, so that the clock's own cost is lost in them.
_SHORTEST_BATCH = 5e-4
# Two sessions of one model differ by this much, through where their memory happens to lie.
_SMALLEST_REAL_CHANGE = 0.03
_Z_99 = 2.576
_OPTIMIZER_NOTE = (
    "No optimizer ran. A backend that fuses the original by itself gains nothing more from this; "
    "diagnose() says whether it does."
)


@dataclass(frozen=True, repr=False)
class Timing:
    """`before` and `after` hold seconds per run, one of each from every round."""

    subject: str
    engine: str
    before: tuple[float, ...]
    after: tuple[float, ...]
    notes: tuple[str, ...] = ()

    @cached_property
    def _ratios(self) -> Array:
        # Within a round, so that what else the machine is doing falls on both alike.
        return np.sort(np.divide(self.before, self.after))

    @property
    def speedup(self) -> float:
        """The median of before / after."""
        return float(np.median(self._ratios))

    @property
    def interval(self) -> tuple[float, float]:
        """Holds the true speedup with 99% confidence, by the sign test."""
        count = len(self._ratios)
        rank = max(int((count - _Z_99 * sqrt(count)) / 2), 1) - 1
        return float(self._ratios[rank]), float(self._ratios[-1 - rank])

    @property
    def measurable(self) -> bool:
        low, high = self.interval
        margin = 1 + _SMALLEST_REAL_CHANGE
        return len(self.before) >= _FEWEST_ROUNDS and (low > margin or high < 1 / margin)

    @property
    def summary(self) -> str:
        low, high = self.interval
        if not self.measurable:
            finding = f"no measurable difference (speedup {low:.2f}× to {high:.2f}×)"
        elif self.speedup > 1:
            finding = f"{self.speedup:.2f}× as fast ({low:.2f}× to {high:.2f}×)"
        else:
            finding = f"{1 / self.speedup:.2f}× as slow ({1 / high:.2f}× to {1 / low:.2f}×)"
        before, after = (_duration(np.median(times)) for times in (self.before, self.after))
        return f"{self.subject}: {finding}; {before} before, {after} after."

    def to_record(self) -> dict[str, object]:
        names = ("subject", "engine", "summary", "speedup", "measurable")
        lists = ("interval", "before", "after", "notes")
        record: dict[str, object] = {name: getattr(self, name) for name in names}
        return record | {name: list(getattr(self, name)) for name in lists}

    def _rows(self) -> list[tuple[str, str, str]]:
        rows = []
        for name, times in (("before", self.before), ("after", self.after)):
            low, middle, high = map(_duration, np.percentile(times, [25, 50, 75]))
            rows.append((name, middle, f"{low} to {high}"))
        return rows

    @property
    def _remarks(self) -> list[str]:
        return [
            f"Observed on {self.engine}, in {len(self.before)} interleaved rounds.",
            *self.notes,
        ]

    def __repr__(self) -> str:
        rows = ["  {}: median {}, middle half {}".format(*row) for row in self._rows()]
        return lines(self.summary, *rows, *self._remarks)

    def _repr_html_(self) -> str:
        spread = table(("", "median", "middle half"), self._rows())
        return page(self.summary, [spread], self._remarks)


def measure_model(draft: Draft, inputs: Inputs = None) -> Timing:
    """The original against the decided model."""
    if not draft.patch:
        raise ExplorerError(
            f"No decision changes {draft.model.name}, so there is nothing to time. Apply a site "
            "first, or name one to measure."
        )
    return _measure_whole(draft.model, draft.result, inputs)


def measure_site(draft: Draft, site: Site, edit: Edit, inputs: Inputs = None) -> Timing:
    """The site alone, on its real activations, before and after `edit`."""
    model = draft.model
    if site.match is None:
        timing = _measure_whole(model, model.patched(Patch([edit])), inputs)
        note = f"A {site.root.op} needs its weights, so the whole model was timed."
        return replace(timing, subject=f"{timing.subject}, changed at {site.id}", notes=(note,))
    kernels = model.kernels(site, edit)
    _require_real(kernels, site.id)
    milestone("Finding the site's real activations", 0.0)
    x, shape, notes = _activations(model, site, inputs)
    own = partial(_seconds, kernels.before), partial(_seconds, kernels.after)
    first, second = kernels.timers or own
    before, after = _in_turns(partial(first, x), partial(second, x))
    patch = draft.patch.plus([edit])
    if kept := [f"`{node.id}`" for node in site.members if patch.current(node) == (node,)]:
        notes.append(f"{', '.join(kept)} must stay for other readers, and is not timed after.")
    subject = f"{site.id} on {x.dtype}{shape_text(shape)}"
    return Timing(subject, kernels.engine, before, after, (*notes, _OPTIMIZER_NOTE))


def _measure_whole(old: Model, new: Model, inputs: Inputs) -> Timing:
    feed = Feed(old, inputs, seed=0)
    milestone("Preparing the original", 0.0)
    first = old.runner()
    _require_real(first, old.name)
    milestone("Preparing the changed model", 0.1)
    second = new.runner()
    feed.run(first)
    assert feed.arrays is not None
    one, other = (each.timer or partial(_seconds, each.run) for each in (first, second))
    before, after = _in_turns(partial(one, feed.arrays), partial(other, feed.arrays))
    return Timing(old.name, first.engine, before, after, (f"With {feed}.", _OPTIMIZER_NOTE))


def _require_real(runs: Runner | SiteKernels, subject: str) -> None:
    if runs.stand_in:
        raise CannotRunError(
            f"Cannot time {subject} here: it would run on a stand-in ({runs.engine}), whose speed "
            "says nothing about the real runtime."
        )


def _activations(
    model: Model, site: Site, inputs: Inputs
) -> tuple[Array, Sequence[int], list[str]]:
    """Flat. Random values of the declared shape where the model gives none."""
    assert site.match
    source, dtype = site.match.input, site.dtype or "float32"
    feed, declared = Feed(model, inputs, seed=0), source.type.shape
    shape = [dim for dim in declared or () if isinstance(dim, int)]
    is_static = declared is not None and len(shape) == len(declared)
    try:
        real = feed.run(model.runner([source.id])).get(source.id)
        cause = "The inputs do not reach the site."
    except CannotRunError as error:
        real, cause = None, str(error)
    if real is not None and real.size:
        x = real.astype(dtype).ravel()
        if source.graph is model.graphs[0]:
            return x, real.shape, []
        if is_static:
            return x[: prod(shape)], shape, []
        return x, x.shape, ["The activations of all its calls and iterations were timed as one."]
    if not is_static:
        raise CannotRunError(f"Cannot time {site.id}: its shape is dynamic. {cause}")
    x = np.random.default_rng(0).standard_normal(prod(shape), np.float32).astype(dtype)
    return x, shape, [f"{cause} Random values of the declared shape were used."]


def _in_turns(
    before: Callable[[int], float], after: Callable[[int], float]
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each takes a number of calls to make, and gives the seconds per call."""
    for timer in (before, after):
        milestone("Warming up", 0.2)
        timer(1)
    once = max(before(1), after(1), 1e-7)
    calls = ceil(_SHORTEST_BATCH / once)
    times: tuple[list[float], list[float]] = [], []
    turns = [(before, times[0]), (after, times[1])]
    start, reported = perf_counter(), -1
    for rounds in range(_MOST_ROUNDS):
        spent = max((perf_counter() - start) / _SECONDS, rounds / _MOST_ROUNDS)
        tenths = int(10 * min(spent, rounds / _FEWEST_ROUNDS))
        if tenths >= 10:
            break
        if tenths > reported:
            reported = tenths
            milestone("Timing", 0.2 + 0.08 * tenths)
        for timer, record in turns:
            record.append(timer(calls))
        turns.reverse()
    milestone("Done", 1.0)
    return tuple(times[0]), tuple(times[1])


def _seconds(work: Callable[[Any], object], given: object, calls: int) -> float:
    start = perf_counter()
    for _ in range(calls):
        work(given)
    return (perf_counter() - start) / calls


def _duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} µs"
