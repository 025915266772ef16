"""Runs a model once, and keeps its outputs and a little of each site's real activations."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from explorer.dtypes import FLOATS, Array
from explorer.errors import CannotRunError, ExplorerError
from explorer.formats.base import Model, Runner
from explorer.graph import shape_text
from explorer.numerics.given import given_inputs, suspicions
from explorer.numerics.inputs import Inputs, candidate_inputs, positive
from explorer.progress import tracked
from explorer.recognise.sites import Site

_KEPT_ELEMENTS = 512


@dataclass(frozen=True)
class Probes:
    """The ids of the tensors at a site's edges. Those inside it are never looked at."""

    output: str
    input: str | None = None
    multipliers: tuple[str, ...] = ()
    divisors: tuple[str, ...] = ()

    @classmethod
    def of(cls, site: Site) -> Probes:
        if site.match is None:
            return cls(site.id)
        multipliers = tuple(value.id for value in site.match.multipliers)
        divisors = tuple(value.id for value in site.match.divisors)
        return cls(site.id, site.match.input.id, multipliers, divisors)

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.output, self.input, *self.multipliers, *self.divisors)))


@dataclass(frozen=True)
class Activations:
    """Some elements of a site's result `y`, with the `x` and outer `factor` that gave each.

    `seen` is the range of all of x. `x` is None where it cannot be lined up with `y`.
    """

    shape: tuple[int, ...]
    y: Array
    x: Array | None = None
    factor: Array | float = 1.0
    seen: tuple[float, float] | None = None
    input_shape: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Observation:
    """A site that the inputs did not reach is not in `sites`."""

    engine: str
    outputs: Mapping[str, Array]
    sites: Mapping[Probes, Activations]


class Feed:
    """The inputs for all runs of one job: the user's, or the first samples that the model takes."""

    def __init__(self, model: Model, inputs: Inputs, seed: int, varied: bool = False) -> None:
        self._model, self._specs = model, model.input_specs()
        self._seed, self._varied = seed, varied
        self.is_own = inputs is not None
        self.arrays = given_inputs(inputs, self._specs, model.name) if self.is_own else None
        self._settled = False

    def varied(self) -> Feed | None:
        """Other samples, if the model has a batch size, a mask or a flag to vary."""
        if self.is_own:
            return None
        try:
            plain, other = (
                next(candidate_inputs(self._specs, self._seed, varied)) for varied in (False, True)
            )
        except CannotRunError:
            return None
        is_same = all(np.array_equal(plain[name], other[name]) for name in plain)
        return None if is_same else Feed(self._model, None, self._seed, varied=True)

    def run(self, runner: Runner) -> dict[str, Array]:
        if self.arrays is None:
            return self._try_samples(runner)
        try:
            results = runner.run(self.arrays)
        except CannotRunError as error:
            likely = suspicions(self.arrays, self._specs)
            if self._settled or not (likely or self._runs_on_samples(runner)):
                raise
            causes = " ".join([*likely, str(error)])
            raise ExplorerError(f"The model does not accept these inputs. {causes}") from error
        self._settled = True
        return results

    def _runs_on_samples(self, runner: Runner) -> bool:
        """Tells inputs that are wrong from a model that cannot run on any."""
        try:
            runner.run(next(candidate_inputs(self._specs, self._seed)))
        except CannotRunError:
            return False
        return True

    def _try_samples(self, runner: Runner) -> dict[str, Array]:
        failures = []
        for usual in candidate_inputs(self._specs, self._seed, self._varied):
            # A divisor, a size or the input of a logarithm must be above zero.
            for arrays in (usual, positive(usual, self._specs)):
                try:
                    results = runner.run(arrays)
                except CannotRunError as error:
                    listed = _listed(arrays)
                    failures.append(f"{error} The samples were {listed}; give your own inputs.")
                    continue
                if arrays is not usual or self._are_telling(results):
                    self.arrays, self._settled = arrays, True
                    return results
        raise CannotRunError(failures[0])

    def _are_telling(self, results: Mapping[str, Array]) -> bool:
        """False if an output has no finite value, or all are empty."""
        outputs = [results[v.id] for v in self._model.graphs[0].outputs if v.id in results]
        floats = (each for each in outputs if each.size and each.dtype.name in FLOATS)
        is_empty = outputs and not any(each.size for each in outputs)
        return not is_empty and all(np.isfinite(each).any() for each in floats)

    def __str__(self) -> str:
        origin = "your inputs" if self.is_own else f"sample inputs from seed {self._seed}"
        return f"{origin}: {_listed(self.arrays)}" if self.arrays else "no inputs"


def _listed(arrays: Mapping[str, Array]) -> str:
    shown = [f"{name} {shape_text(array.shape)}" for name, array in arrays.items()]
    return ", ".join(shown[:4]) + f" and {len(shown) - 4} more" * (len(shown) > 4)


def observe(
    model: Model,
    sites: Sequence[Probes],
    output_ids: Sequence[str],
    run: Callable[[Runner], dict[str, Array]],
) -> Observation:
    """`output_ids` tells the outputs from the probes. Raises CannotRunError."""
    wanted = dict.fromkeys(tensor for site in sites for tensor in site.ids)
    # Always some probe, so that both models of a check are run in the same way.
    runner = model.runner(list(wanted) or output_ids[:1])
    results = run(runner)
    probes_only = wanted.keys() - set(output_ids)
    outputs = {name: array for name, array in results.items() if name not in probes_only}
    reached = [site for site in sites if site.output in results and results[site.output].size]
    kept = {site: _reduce(site, results) for site in tracked(reached, "Sampling the activations")}
    return Observation(runner.engine, outputs, kept)


def _reduce(site: Probes, results: Mapping[str, Array]) -> Activations:
    whole = results[site.output]
    places = _places(whole.size)

    def some(tensor: str) -> Array:
        array = results[tensor]
        spread = array if array.size == whole.size else np.broadcast_to(array, whole.shape)
        return np.asarray(spread.flat[places], np.float64)

    y = some(site.output)
    if site.input is None or site.input not in results or not results[site.input].size:
        return Activations(whole.shape, y)
    seen, shape = _finite_range(results[site.input]), results[site.input].shape
    try:
        factor: Array | float = 1.0
        with np.errstate(all="ignore"):
            for tensor in site.multipliers:
                factor = factor * some(tensor)
            for tensor in site.divisors:
                factor = factor / some(tensor)
        return Activations(whole.shape, y, some(site.input), factor, seen, shape)
    except (KeyError, ValueError):
        # Probes from a body come back flat, and then no longer broadcast.
        return Activations(whole.shape, y, seen=seen, input_shape=shape)


@lru_cache(maxsize=256)
def _places(size: int) -> Array:
    """Spread by the golden ratio, since an even stride could meet one channel only."""
    if size <= _KEPT_ELEMENTS:
        return np.arange(size)
    return np.sort((np.arange(_KEPT_ELEMENTS) * 0.6180339887498949 % 1 * size).astype(np.intp))


def _finite_range(array: Array) -> tuple[float, float] | None:
    array = array.astype(np.float32) if array.itemsize < 4 else array
    low, high = float(array.min()), float(array.max())
    if np.isfinite(low) and np.isfinite(high):
        return low, high
    finite = array[np.isfinite(array)]
    return _finite_range(finite) if finite.size else None
