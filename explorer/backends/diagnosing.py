"""From a backend's findings to diagnoses: the part that is the same for every format."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module

from explorer.backends.base import Backend, Codes, Finding, Subject
from explorer.backends.results import Diagnoses, Diagnosis
from explorer.collecting import collector_paused
from explorer.decisions import Decision
from explorer.draft import Draft
from explorer.errors import CannotRunError, ExplorerError, unknown
from explorer.formats.base import Model
from explorer.planning import plan
from explorer.progress import report, tracked
from explorer.recognise.sites import Site

BACKENDS = {
    "onnxruntime": "explorer.backends.onnxruntime",
    "coremltools": "explorer.backends.coremltools",
    "buddy-mlir": "explorer.backends.buddy_mlir",
}

CODES = Codes(
    {
        "unexplained": "Export the site with session.reproducer(site) and report it.",
        "replaced": "Undo the decision on the other site to get this one back.",
        "not-an-activation": "To diagnose an activation inside it, save the model and open that.",
    }
)


def backend_named(name: str) -> Backend:
    if not isinstance(name, str) or name.lower() not in BACKENDS:
        raise unknown("backend", name, BACKENDS)
    backend: Backend = import_module(BACKENDS[name.lower()]).BACKEND
    return backend


def choose(model: Model, name: str | None, level: str | None) -> tuple[Backend, str]:
    """The backend and its level; None is the model's usual backend, and that one's default."""
    backend = backend_named(model.default_backend if name is None else name)
    if backend.format != model.format:
        raise ExplorerError(
            f"{backend.name} does not read {model.name}, which is a {model.format} model. "
            f"Use the backend {model.default_backend!r}."
        )
    if level is None:
        return backend, backend.default_level
    if not isinstance(level, str) or level.lower() not in backend.levels:
        raise unknown(f"{backend.name} level", level, backend.levels)
    return backend, level.lower()


def diagnose(
    draft: Draft, backend: str | None = None, level: str | None = None, observe: bool = True
) -> Diagnoses:
    """What the backend does with each site of the decided model."""
    chosen, level = choose(draft.model, backend, level)
    subject = Subject(draft, draft.sites)
    with collector_paused(lasting=True):
        predicted = chosen.predict(subject, level)
    observed: Mapping[str, Finding] | None = None
    not_observed = None
    if observe:
        report(f"Running {chosen.name}", 0.5)
        try:
            observed = chosen.observe(subject, level)
        except CannotRunError as cause:
            not_observed = str(cause)

    version, diagnoses = chosen.version, {}
    for site in tracked(draft.sites, "Explaining"):
        prediction = predicted.get(site.id) or _plain_finding(draft, site)
        observation = None
        if observed is not None and not _is_lowered_compound(draft, site):
            observation = _explained(site, observed.get(site.id, prediction), prediction)
        diagnoses[site.id] = Diagnosis(
            site.id,
            chosen.name,
            version,
            level,
            prediction,
            observation,
            already_fused=is_fused(draft, site),
            lookalike=site.verdict == "lookalike",
        )
    missed = [site for site in draft.sites if _may_be_repaired(diagnoses[site.id])]
    for site_id in tracked(_cured_by_repair(draft, missed, chosen, level), "Explaining"):
        diagnoses[site_id] = replace(diagnoses[site_id], repairable=True)
    return Diagnoses(chosen.name, version, level, diagnoses, not_observed)


def is_fused(draft: Draft, site: Site) -> bool:
    """Whether the site is one op in the decided model."""
    action = draft.decisions.get(site.id)
    return action in ("applied", "substituted") or (site.verdict == "fused" and action != "lowered")


def _is_lowered_compound(draft: Draft, site: Site) -> bool:
    return site.match is None and draft.decisions.get(site.id) == "lowered"


def _may_be_repaired(diagnosis: Diagnosis) -> bool:
    """A trial is judged by the rules, so it says nothing of a miss that they did not foresee."""
    return diagnosis.status == "missed" and not diagnosis.prediction.fuses


def _plain_finding(draft: Draft, site: Site) -> Finding:
    if is_fused(draft, site):
        return Finding(True, op=None if site.id in draft.edits else site.root.op)
    if site.verdict == "lookalike":
        return Finding(False, site.reasons)
    if _is_lowered_compound(draft, site):
        message = f"`{site.root.id}`, a {site.root.op}, is lowered; only activations are diagnosed."
        return Finding(
            False, (CODES.reason("not-an-activation", message, site.root.id),), moot=True
        )
    message = f"`{site.id}` is no longer an activation of its own in the decided model."
    return Finding(False, (CODES.reason("replaced", message, site.root.id),), moot=True)


def _explained(site: Site, observation: Finding, prediction: Finding) -> Finding:
    """An optimizer says only what it did, so the reasons for a miss come from its rules."""
    if observation.fuses or observation.reasons:
        return observation
    if not prediction.fuses:
        return replace(observation, reasons=prediction.reasons, moot=prediction.moot)
    message = f"`{site.root.id}` meets every known rule, and yet it was not fused."
    return replace(observation, reasons=(CODES.reason("unexplained", message, *site.nodes),))


@collector_paused(lasting=True)
def _cured_by_repair(
    draft: Draft, missed: Sequence[Site], backend: Backend, level: str
) -> list[str]:
    """Repair them on trial, and predict again."""
    edits = {}
    for site in tracked(missed, "Trying repairs"):
        if draft.decisions.get(site.id) in (None, "rejected"):
            with suppress(ExplorerError):
                if edit := plan(draft.model, site, Decision(site.id, "repaired"), draft.target):
                    edits[site.id] = edit
    if not edits:
        return []
    trial = replace(
        draft,
        decisions={**draft.decisions, **dict.fromkeys(edits, "repaired")},
        edits={**draft.edits, **edits},
    )
    findings = backend.predict(Subject(trial, [site for site in missed if site.id in edits]), level)
    return [site_id for site_id in edits if site_id in findings and findings[site_id].fuses]
