"""coremltools' default pipeline, as `ct.convert` runs it."""

from __future__ import annotations

from collections.abc import Mapping

from explorer.backends.base import Backend, Finding, Subject
from explorer.backends.coremltools import rules
from explorer.formats.base import Model
from explorer.formats.coreml import library
from explorer.recognise.sites import Site


class CoreMLTools(Backend):
    name = "coremltools"
    format = "coreml"
    codes = rules.CODES

    @property
    def version(self) -> str:
        return library.version()

    def predict(self, subject: Subject, level: str) -> Mapping[str, Finding]:
        return rules.predict(_unfused(subject))

    def observe(self, subject: Subject, level: str) -> Mapping[str, Finding]:
        from explorer.backends.coremltools.observing import observe

        return observe(subject.model, _unfused(subject))

    def excerpt(self, subject: Subject, site: Site, level: str) -> tuple[Model, str]:
        from explorer.backends.coremltools.excerpting import excerpt

        return excerpt(subject.sites.get(site.id, site))


def _unfused(subject: Subject) -> dict[str, Site]:
    return {id: s for id, s in subject.sites.items() if s.match and s.verdict != "fused"}


BACKEND = CoreMLTools()
