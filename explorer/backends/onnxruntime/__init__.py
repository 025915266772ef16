"""onnxruntime's graph optimizer, on the CPU provider."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import onnxruntime

from explorer.backends.base import Backend, Finding, Subject
from explorer.backends.onnxruntime.codes import CODES
from explorer.backends.onnxruntime.observing import observe
from explorer.backends.onnxruntime.predicting import LEVELS, Predictor, Standing, standing
from explorer.backends.onnxruntime.simplified import Simplified
from explorer.formats.onnx.model import OnnxModel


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
        predictor = Predictor(subject.draft, level)
        return {place.site.id: predictor.finding(place) for place in _places(subject)}

    def observe(self, subject: Subject, level: str) -> Mapping[str, Finding]:
        assert isinstance(subject.model, OnnxModel)
        return observe(subject.model, Simplified(subject.draft.patch), _places(subject), level)


def _places(subject: Subject) -> list[Standing]:
    """Compounds such as FusedConv are no activations."""
    sites = (site for site in subject.asked if site.match or site.verdict == "lookalike")
    return [place for site in sites if (place := standing(subject.draft, site))]


BACKEND = OnnxRuntime()
