"""Runs two models on the same inputs, and holds the second against the first."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from explorer.draft import Draft
from explorer.dtypes import Array
from explorer.errors import CannotRunError, ExplorerError
from explorer.formats.base import Model, Runner
from explorer.numerics.differences import compare_outputs, compare_tensors, interface_faults
from explorer.numerics.inputs import Inputs
from explorer.numerics.observing import Feed, Observation, observe
from explorer.numerics.results import Check, OutputCheck, SiteCheck
from explorer.numerics.sensitivity import excused, nudged
from explorer.numerics.site_checks import Subject, blank, judge_by_sweep
from explorer.numerics.subjects import subjects_between
from explorer.numerics.sweeping import sweep
from explorer.numerics.tolerances import coarsest
from explorer.progress import Progress, milestone, report, shown, tracked

_NOT_RUN = Observation("", {}, {})


def check(draft: Draft, inputs: Inputs = None, *, seed: int = 0) -> Check:
    """The decided model against the original, at each changed site and at the outputs."""
    feed = Feed(draft.model, inputs, seed)
    milestone("Sweeping the sites", 0.0)
    subjects = []
    for site in tracked(draft.sites, "Sweeping the sites"):
        # A site whose result nothing reads any more has gone with the edit that enclosed it.
        if (edit := draft.edits.get(site.id)) and site.root in draft.patch.edits:
            swept = sweep(draft.model, site, edit) if site.match else None
            subjects.append(Subject(site, draft.decisions[site.id], swept))
    result = _Comparison(draft.model, draft.result, subjects, feed, milestone).run()
    milestone("Done", 1.0)
    return replace(result, unchanged=not subjects)


@shown()
def check_models(before: Model, after: Model, inputs: Inputs = None, seed: int = 0) -> Check:
    """Any two models, such as an original and what another optimizer made of it."""
    if before.format != after.format:
        raise ExplorerError(
            f"Cannot compare {before.name} ({before.format}) with {after.name} ({after.format}): "
            "both must have the same format."
        )
    after = after.named_like(before)
    feed = Feed(before, inputs, seed)
    milestone("Pairing the sites", 0.0)
    if faults := list(interface_faults(before, after)):
        return Check("failed", " ".join(faults[:4]))
    subjects = subjects_between(before, after)
    result = _Comparison(before, after, subjects, feed, milestone).run()
    # Any part of the second model may differ, also one that the plainest inputs leave idle.
    if result.passed and (varied := feed.varied()):
        milestone("Trying a larger batch, padding and other flags", 0.97)
        second = _Comparison(before, after, subjects, varied, report).run()
        result = second if second.status == "failed" else result
    milestone("Done", 1.0)
    return result


class _Comparison:
    def __init__(
        self,
        before: Model,
        after: Model,
        subjects: Sequence[Subject],
        feed: Feed,
        progress: Progress,
    ) -> None:
        self._before, self._after = before, after
        self._subjects, self._feed, self._progress = subjects, feed, progress
        dtypes = [each.sweep.dtype if each.sweep else each.site.dtype for each in subjects]
        self._precision = coarsest((dtype or "float32" for dtype in dtypes), default="float64")
        self._output_ids = [value.id for value in before.graphs[0].outputs]
        self._old = self._new = _NOT_RUN
        self._obstacle = ""
        # Probes cost about as much as the run, and most checks pass without the original's.
        self._probes_original = any(each.needs_both for each in subjects)
        self._nudged: list[Observation] | None = None

    def run(self) -> Check:
        broken = self._run_both()
        self._progress("Comparing", 0.85)
        result = self._judge(broken)
        if result.status == "failed" and not self._obstacle and not self._probes_original:
            self._progress("Looking for the first site that diverges", 0.95)
            self._probes_original = True
            self._old = self._observe(self._before, self._feed.run)
            result = self._judge(broken)
        return result

    def _judge(self, broken: bool) -> Check:
        sites = list(self._judge_sites())
        outputs: list[OutputCheck] = []
        if not self._obstacle:
            old, new = self._old.outputs, self._new.outputs
            outputs = compare_outputs(old, new, self._precision, self._may_heal(sites))
        if all(site.status != "failed" for site in sites):
            outputs = [self._excused(each, partial(self._moved, each.name)) for each in outputs]
        pairs = list(zip(self._subjects, sites, strict=True))
        lost = [
            result
            for subject, result in pairs
            if subject.may_vanish
            and subject.new not in self._new.sites
            and result.status == "not checked"
        ]
        notes = () if self._obstacle else tuple(self._notes(sites, lost))
        result = Check(
            "passed", "", tuple(sites), tuple(outputs), None, self._old.engine, str(self._feed)
        )
        return self._conclude(replace(result, notes=notes), lost, broken)

    def _may_heal(self, sites: Sequence[SiteCheck]) -> bool:
        """Whether a site can be why NaN or Inf in the original's outputs became a number."""
        return any(
            subject.sweep and (not subject.counterpart or subject.sweep.overflows_in(site.seen))
            for subject, site in zip(self._subjects, sites, strict=True)
        )

    def _observe(self, model: Model, run: Callable[[Runner], dict[str, Array]]) -> Observation:
        probes = [each.old for each in self._subjects] if self._probes_original else []
        return observe(model, probes, self._output_ids, run)

    def _run_both(self) -> bool:
        """Returns whether the second model loads and then refuses what the first one took."""
        started = []

        def run_second(runner: Runner) -> dict[str, Array]:
            started.append(runner.engine)
            return self._feed.run(runner)

        try:
            self._progress("Running the original", 0.1)
            self._old = self._observe(self._before, self._feed.run)
            self._progress("Running the changed model", 0.5)
            probes = [each.new for each in self._subjects]
            self._new = observe(self._after, probes, self._output_ids, run_second)
        except CannotRunError as error:
            only_second = "" if self._old is _NOT_RUN else "Only the original runs. "
            self._obstacle = f"{only_second}{error}"
        return bool(self._obstacle and started)

    def _judge_sites(self) -> Iterator[SiteCheck]:
        all_right = True
        for subject in tracked(self._subjects, "Judging the sites"):
            old, new = self._old.sites.get(subject.old), self._new.sites.get(subject.new)
            if subject.sweep:
                result = judge_by_sweep(subject, old, new, first_to_differ=all_right)
            else:
                result = self._judge_by_result(subject, all_right)
            all_right = all_right and result.status != "failed"
            yield result

    def _judge_by_result(self, subject: Subject, all_right: bool) -> SiteCheck:
        old, new = self._old.sites.get(subject.old), self._new.sites.get(subject.new)
        result = blank(subject, old)
        if subject.fault:
            return replace(result, status="failed", detail=subject.fault)
        if self._obstacle:
            return replace(result, detail="It can be compared only in a model that runs.")
        if old is None:
            return replace(result, detail=subject.doubt or "The inputs did not reach it.")
        if new is None:
            gone = "The second model has neither it nor its tensor."
            return replace(result, detail=subject.doubt or gone)
        drift = subject.drift(old, new, self._precision)
        if drift.status == "failed" and not all_right:
            return replace(result, detail="An earlier site has already changed its input.")

        def moved(run: Observation) -> OutputCheck:
            return subject.drift(old, run.sites.get(subject.old, old), self._precision)

        drift = self._excused(drift, moved)
        status = "not checked" if subject.doubt and drift.status == "passed" else drift.status
        detail = f"{subject.doubt} On real activations only. {drift.detail}".lstrip()
        return replace(result, status=status, detail=detail, error=drift.absolute)

    def _moved(self, name: str, run: Observation) -> OutputCheck:
        old = self._old.outputs[name]
        return compare_tensors(name, old, run.outputs.get(name, old), self._precision)

    def _excused(
        self, result: OutputCheck, moved: Callable[[Observation], OutputCheck]
    ) -> OutputCheck:
        if result.status != "failed" or result.relative is None:
            return result
        if self._nudged is None:
            self._progress("Measuring how far rounding moves the results", 0.9)
            sites = [subject.site for subject in self._subjects]
            self._nudged = []
            for model, arrays in nudged(self._before, sites, self._feed.arrays or {}):
                try:
                    self._nudged.append(self._observe(model, partial(_run_on, arrays)))
                except CannotRunError:
                    break
        return excused(result, [moved(run) for run in self._nudged])

    def _notes(self, sites: Sequence[SiteCheck], lost: Sequence[SiteCheck]) -> Iterator[str]:
        if lost:
            yield (
                f"{_some(lost)} could not be found in the second model, so only the outputs "
                "vouch for that part."
            )
        reached = {probes.output for probes in (*self._old.sites, *self._new.sites)}
        if unreached := [site for site in sites if site.sweep and site.id not in reached]:
            yield f"The inputs did not reach {_some(unreached)}; only the sweep covers that."

    def _conclude(self, result: Check, lost: Sequence[SiteCheck], broken: bool) -> Check:
        site = next((each for each in result.sites if each.status == "failed"), None)
        output = next((each for each in result.outputs if each.status == "failed"), None)
        if site:
            cause = f"`{site.id}` is the first site that diverges. {site.detail}"
            notes = (*result.notes, *filter(None, [self._obstacle]))
            return replace(
                result, status="failed", cause=cause, first_divergence=site.id, notes=notes
            )
        if output:
            first = self._first_to_drift()
            where = f" The first site that diverges is `{first}`, whose input differs already."
            cause = f"the output `{output.name}` differs. {output.detail}{where if first else ''}"
            return replace(result, status="failed", cause=cause, first_divergence=first)
        if self._obstacle:
            return replace(
                result, status="failed" if broken else "not checked", cause=self._obstacle
            )
        tolerated = {site.id for site in lost}
        causes = [
            *(f"the output `{o.name}`. {o.detail}" for o in result.outputs if o.status != "passed"),
            *(
                f"the site `{site.id}`. {site.detail}"
                for site in result.sites
                if site.status != "passed" and site.id not in tolerated
            ),
        ]
        if not any(array.size for array in self._old.outputs.values()):
            causes.append("the outputs are empty on these inputs.")
        return replace(result, status="not checked", cause=causes[0]) if causes else result

    def _first_to_drift(self) -> str | None:
        for subject in self._subjects:
            old, new = self._old.sites.get(subject.old), self._new.sites.get(subject.new)
            if old and new and subject.has_drifted(old, new, self._precision):
                return subject.site.id
        return None


def _run_on(arrays: Mapping[str, Array], runner: Runner) -> dict[str, Array]:
    return runner.run(arrays)


def _some(sites: Sequence[SiteCheck]) -> str:
    return f"`{sites[0].id}`" + f" and {len(sites) - 1:,} more" * (len(sites) > 1)
