"""Diagnoses, as users see them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from explorer.backends.base import Finding
from explorer.display import html_table, html_text, printable
from explorer.errors import ExplorerError
from explorer.recognise.sites import Reason, Site


class _NoSuchSiteError(ExplorerError, KeyError):
    """A mapping must raise KeyError."""


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """One site on one backend. The observation, where there is one, overrules the prediction.

    `reasons` say why the site is missed; for a site that fuses they are the `faults`, if any.
    `repairable` marks a miss that `repair` is predicted to cure.
    """

    site: str
    backend: str
    version: str
    level: str
    prediction: Finding
    observation: Finding | None = None
    already_fused: bool = False
    lookalike: bool = False
    repairable: bool = False

    @property
    def _finding(self) -> Finding:
        return self.observation or self.prediction

    @property
    def observed(self) -> bool:
        return self.observation is not None

    @property
    def fuses(self) -> bool:
        return self._finding.fuses

    @property
    def missed(self) -> bool:
        """Whether an activation runs as separate ops. A look-alike is not missed."""
        return not (self.fuses or self.lookalike or self._finding.moot)

    @property
    def op(self) -> str | None:
        return self._finding.op

    @property
    def faults(self) -> tuple[Reason, ...]:
        """How the backend's own result differs from the model."""
        return self._finding.faults

    @property
    def reasons(self) -> tuple[Reason, ...]:
        return self._finding.reasons + self.faults

    @property
    def difference(self) -> str | None:
        """How the observation contradicts the prediction, if it does."""
        if self.fuses == self.prediction.fuses:
            return None
        if self.fuses:
            codes = ", ".join(dict.fromkeys(reason.code for reason in self.prediction.reasons))
            return f"Predicted to be left ({codes}), but {self.backend} {self.version} fuses it."
        return f"Predicted to fuse, but {self.backend} {self.version} leaves it."

    @property
    def status(self) -> str:
        """The answer in a word or two, such as "fuses", "missed" or "already fused"."""
        if self._finding.moot:
            return "nothing to fuse"
        if self.already_fused:
            return "already fused" if self.fuses else "expanded"
        if self.fuses:
            return "fuses"
        return "look-alike" if self.lookalike else "missed"

    @property
    def summary(self) -> str:
        op = f" as {self.op}" if self.fuses and self.op else ""
        repair = ", repairable" if self.repairable else ""
        return f"{self.status}{op}{repair} ({'observed' if self.observed else 'predicted'})"

    def to_record(self) -> dict[str, object]:
        return {
            "site": self.site,
            "backend": self.backend,
            "version": self.version,
            "level": self.level,
            "status": self.status,
            "fuses": self.fuses,
            "op": self.op,
            "observed": self.observed,
            "predicted": self.prediction.fuses,
            "difference": self.difference,
            "already_fused": self.already_fused,
            "repairable": self.repairable,
            "reasons": [reason.to_record() for reason in self.reasons],
        }

    @property
    def details(self) -> list[str]:
        lines = [f"{reason.code}: {reason.message}" for reason in self.reasons]
        return [*lines, self.difference] if self.difference else lines

    def __repr__(self) -> str:
        return "\n  ".join(map(printable, [f"{self.site}: {self.summary}", *self.details]))

    def _repr_html_(self) -> str:
        return _table(f"{self.backend} {self.version}, level {self.level}", [self])


@dataclass(frozen=True, repr=False, eq=False)
class Diagnoses(Mapping[str, Diagnosis]):
    """Every site's diagnosis, by id. `not_observed` says why the backend could not be run."""

    backend: str
    version: str
    level: str
    by_site: Mapping[str, Diagnosis]
    not_observed: str | None = None

    def __getitem__(self, site: str | Site) -> Diagnosis:
        site_id = site.id if isinstance(site, Site) else site
        if site_id not in self.by_site:
            raise _NoSuchSiteError(f"There is no site {site_id!r}.")
        return self.by_site[site_id]

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_site)

    def __len__(self) -> int:
        return len(self.by_site)

    @property
    def observed(self) -> bool:
        return any(each.observed for each in self.values())

    @property
    def missed(self) -> list[Diagnosis]:
        return [each for each in self.values() if each.missed]

    @property
    def summary(self) -> str:
        real = [each for each in self.values() if each.fuses or each.missed]
        count = f"{sum(each.fuses for each in real)} of {len(real)} sites fused"
        repairable = sum(each.repairable for each in real)
        repair = f", {repairable} repairable" if repairable else ""
        basis = "observed" if self.observed else "predicted"
        cause = f": {self.not_observed.rstrip('.')}" if self.not_observed else ""
        title = f"{self.backend} {self.version}, level {self.level}"
        return f"{title}: {count}{repair} ({basis}{cause})."

    def to_record(self) -> dict[str, object]:
        return {
            "backend": self.backend,
            "version": self.version,
            "level": self.level,
            "not_observed": self.not_observed,
            "sites": [each.to_record() for each in self.values()],
        }

    def _notable(self) -> list[Diagnosis]:
        return [each for each in self.values() if each.missed or each.faults or each.difference]

    def __repr__(self) -> str:
        return "\n".join([printable(self.summary), *map(repr, self._notable())])

    def _repr_html_(self) -> str:
        return _table(self.summary, self._notable())


def _table(title: str, diagnoses: list[Diagnosis]) -> str:
    rows = [
        (each.site, each.summary, each.details, list(dict.fromkeys(r.help for r in each.reasons)))
        for each in diagnoses
    ]
    return f"<p><b>{html_text(title)}</b></p>" + html_table(("Site", "Result", "Why", "Fix"), rows)
