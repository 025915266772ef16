"""onnxruntime's graph optimizer, on the CPU provider."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from weakref import WeakKeyDictionary, finalize

import onnx
import onnxruntime

from explorer.backends.base import Backend, Finding, Subject
from explorer.backends.onnxruntime.checking import Checker
from explorer.backends.onnxruntime.codes import CODES
from explorer.backends.onnxruntime.excerpts import Excerpt
from explorer.backends.onnxruntime.observing import observe
from explorer.backends.onnxruntime.predicting import LEVELS, Predictor
from explorer.backends.onnxruntime.simplified import Simplified
from explorer.backends.onnxruntime.standing import Standing, standing
from explorer.collecting import collector_paused
from explorer.errors import ExplorerError
from explorer.formats.base import Model
from explorer.formats.onnx.model import OnnxModel
from explorer.progress import tracked
from explorer.recognise.sites import Site


class OnnxRuntime(Backend):
    """It reads the draft's patch, not the decided model, which takes too long to make per click."""

    name = "onnxruntime"
    format = "onnx"
    codes = CODES
    levels = LEVELS
    default_level = "all"

    @property
    def version(self) -> str:
        return str(onnxruntime.__version__)

    def predict(self, subject: Subject, level: str) -> Mapping[str, Finding]:
        return Predictor(subject.draft, _view(subject), level).findings(_places(subject))

    @collector_paused(lasting=True)
    def observe(self, subject: Subject, level: str) -> Mapping[str, Finding]:
        assert isinstance(subject.model, OnnxModel)
        view, places = _view(subject), _places(subject)
        findings = observe(subject.model, view, places, level)
        checker = Checker(view, level)
        for place in tracked(places, "Checking the fused ops"):
            finding = findings[place.site.id]
            if finding.fuses and not place.op:
                findings[place.site.id] = replace(finding, faults=checker.faults(place))
        return findings

    @collector_paused(lasting=True)
    def excerpt(self, subject: Subject, site: Site, level: str) -> tuple[Model, str]:
        places = _places(Subject(subject.draft, [site]))
        if not places:
            raise ExplorerError(f"{site.id} is not an activation in the decided model.")
        predictor = Predictor(subject.draft, _view(subject), level)
        view, finding = predictor.decisive_view(places[0]), predictor.findings(places)[site.id]
        is_half = any(view.dtype(node.outputs[0]) == "float16" for node in places[0].nodes)
        second_round = is_half and predictor.widening.has_second_round
        proto = Excerpt(view, places[0], finding.reasons + finding.faults).build(second_round)
        return OnnxModel(proto, "the reproducer"), onnx.printer.to_text(proto)


_VIEWS: WeakKeyDictionary[Subject, Simplified] = WeakKeyDictionary()


def _view(subject: Subject) -> Simplified:
    """The observation goes on from what the prediction has worked out."""
    if subject not in _VIEWS:
        _VIEWS[subject] = view = Simplified(subject.draft.patch)
        finalize(subject, view.release)
    return _VIEWS[subject]


def _places(subject: Subject) -> list[Standing]:
    """Compounds such as FusedConv are no activations."""
    sites = (
        site
        for site in tracked(subject.asked, "Following the sites")
        if site.match or site.verdict == "lookalike"
    )
    return [place for site in sites if (place := standing(subject.draft, site))]


BACKEND = OnnxRuntime()
