"""One model's part of what `scan` prints."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from explorer.display import printable, text_table
from explorer.listing import HEADINGS, Sites, row

if TYPE_CHECKING:
    from explorer.backends import Diagnoses


@dataclass(frozen=True)
class Scan:
    path: Path
    sites: Sites
    diagnoses: Diagnoses | None

    @property
    def misses(self) -> bool:
        """An approximate site is one that a backend is right to leave."""
        exact = (site for site in self.sites if site.verdict != "approximate")
        return self.diagnoses is not None and any(self.diagnoses[s.id].missed for s in exact)

    def records(self) -> list[dict[str, object]]:
        records = [site.to_record() | {"model": str(self.path)} for site in self.sites]
        if self.diagnoses is not None:
            for site, record in zip(self.sites, records, strict=True):
                record["diagnosis"] = self.diagnoses[site.id].to_record()
        return records

    def text(self) -> str:
        lines = [printable(f"{self.path}: {self.sites.summary}")]
        # Nothing is decided yet, so that column gives way to the backend's.
        headings, rows = (
            HEADINGS[:-1],
            [(*row(site)[:-2], list(site.reasons)) for site in self.sites],
        )
        if self.diagnoses is not None:
            lines.append(printable(self.diagnoses.summary))
            headings = (*headings, self.diagnoses.backend)
            found = (self.diagnoses[site.id] for site in self.sites)
            rows = [
                (*cells, each.summary, each.details or reasons)
                for (*cells, reasons), each in zip(rows, found, strict=True)
            ]
        return "\n".join(filter(None, [*lines, text_table(headings, rows)]))
