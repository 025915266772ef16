"""A site on its own, for a bug report. The backend cuts it out; here the cut is confirmed."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from explorer.backends.base import Subject
from explorer.backends.diagnosing import choose, diagnose
from explorer.backends.results import Diagnosis
from explorer.display import html_text, printable
from explorer.draft import Draft
from explorer.errors import ExplorerError
from explorer.formats.base import Model
from explorer.formats.files import FilePath, full_path, protect_sources
from explorer.formats.scanning import sites_of
from explorer.recognise.sites import Site


@dataclass(frozen=True, repr=False, eq=False)
class Reproducer:
    """`text` is the model as text, and `diagnosis` is what the backend does with its site."""

    text: str
    diagnosis: Diagnosis
    _excerpt: Model
    _source: Path | None

    @property
    def model(self) -> Any:
        """The format's own object, such as a ModelProto."""
        return self._excerpt.native

    def save(self, path: FilePath) -> Path:
        """The suffix chooses between binary and text. It never replaces the original model."""
        destination = full_path(path)
        protect_sources(destination, [self._source])
        self._excerpt.save(destination)
        return destination

    def _heading(self) -> str:
        found = self.diagnosis
        return f"{found.backend} {found.version}, level {found.level}: {found.summary}"

    def __repr__(self) -> str:
        lines = [self._heading(), *self.diagnosis.details, *self.text.splitlines()]
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        lines = "\n".join(map(html_text, self.text.splitlines()))
        return f"{self.diagnosis._repr_html_()}<pre>{lines}</pre>"


def reproducer(
    draft: Draft, site: Site, backend: str | None = None, level: str | None = None
) -> Reproducer:
    """Raises ExplorerError if the backend would not treat the excerpt as it does the site."""
    chosen, level = choose(draft.model, backend, level)
    subject = Subject(draft, [site])
    excerpt, text = chosen.excerpt(subject, site, level)
    original = diagnose(draft, chosen.name, level)[site.id]
    alone = Draft(excerpt, sites_of(excerpt), {}, {}, draft.target)
    codes = {reason.code for reason in original.reasons}
    found = diagnose(alone, chosen.name, level).values()
    alike = [d for d in found if (d.fuses, d.missed) == (original.fuses, original.missed)]
    if not alike or (original.observed and not alike[0].observed):
        raise ExplorerError(
            f"{site.id} cannot be reproduced on its own: what {chosen.name} does with it depends "
            "on more of the model than its neighbours."
        )
    nearest = min(alike, key=lambda each: len(codes ^ {reason.code for reason in each.reasons}))
    return Reproducer(text, nearest, excerpt, draft.model.path)
