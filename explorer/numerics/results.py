"""What a check found."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Literal

from explorer.display import counted
from explorer.errors import ExplorerError
from explorer.numerics.sweeps import Sweep
from explorer.numerics.tables import figure, lines, page, table

Status = Literal["passed", "failed", "not checked"]

_ORDER: tuple[Status, ...] = ("failed", "not checked", "passed")
_MOST_LINES = 6


@dataclass(frozen=True)
class OutputCheck:
    """`relative` is the largest error as a share of the element plus the typical element.

    `nans` and `infs` count them before and after. For integers, `relative` is the share that
    changed.
    """

    name: str
    status: Status
    detail: str
    type: str = ""
    absolute: float | None = None
    relative: float | None = None
    tolerance: float | None = None
    nans: tuple[int, int] = (0, 0)
    infs: tuple[int, int] = (0, 0)

    def to_record(self) -> dict[str, object]:
        return asdict(self) | {"nans": list(self.nans), "infs": list(self.infs)}


@dataclass(frozen=True)
class SiteCheck:
    """`seen` is the range of its real activations, and `error` how far it is off on them.

    `change` is the decision. Between two models, `counterpart` is the site's id in the second.
    """

    id: str
    label: str
    change: str
    status: Status
    detail: str
    sweep: Sweep | None = field(default=None, repr=False)
    seen: tuple[float, float] | None = None
    error: float | None = None
    counterpart: str | None = None

    def to_record(self) -> dict[str, object]:
        names = ("id", "label", "change", "status", "detail", "error", "counterpart")
        return {name: getattr(self, name) for name in names} | {
            "seen": list(self.seen) if self.seen else None,
            "sweep_error": self.sweep.max_error if self.sweep else None,
            "sweep_observed": self.sweep.observed if self.sweep else None,
        }


@dataclass(frozen=True, repr=False)
class Check:
    """`cause` says why it failed or was not checked, and `first_divergence` is a site's id."""

    status: Status
    cause: str = ""
    sites: tuple[SiteCheck, ...] = ()
    outputs: tuple[OutputCheck, ...] = ()
    first_divergence: str | None = None
    engine: str = ""
    inputs: str = ""
    notes: tuple[str, ...] = ()
    unchanged: bool = False

    @property
    def passed(self) -> bool:
        """True only if both models really ran, and they agree at the sites and the outputs."""
        return self.status == "passed"

    def __bool__(self) -> bool:
        return self.passed

    def site(self, site_id: str) -> SiteCheck:
        for site in self.sites:
            if site.id == site_id:
                return site
        raise ExplorerError(f"This check does not cover {site_id!r}.")

    @property
    def summary(self) -> str:
        agreeing = sum(site.status == "passed" for site in self.sites)
        sites = counted(agreeing, "site")
        errors = [output.absolute for output in self.outputs if output.absolute is not None]
        worst = max(errors, default=0.0)
        outputs = f"differ by up to {worst:.3g}" if worst else "are identical"
        if self.passed and self.unchanged:
            return "No decision changes the model. It runs, and agrees with itself."
        if self.passed:
            at_sites = f"{sites} agree{'s' * (agreeing == 1)}, and " if agreeing else ""
            rounding = ", which is rounding" if worst else ""
            return f"Passed: {at_sites}the outputs {outputs}{rounding}."
        if self.status == "failed":
            at_outputs = f" The outputs {outputs}." if worst or self._outputs_agree else ""
            return f"Failed: {self.cause}{at_outputs}"
        alone = f" Taken alone, {sites} agree{'s' * (agreeing == 1)}." if agreeing else ""
        idle = " No decision changes the model." if self.unchanged else ""
        return f"Not checked: {self.cause}{alone}{idle}"

    @property
    def _outputs_agree(self) -> bool:
        return bool(self.outputs) and all(each.status == "passed" for each in self.outputs)

    def to_record(self) -> dict[str, object]:
        names = ("status", "passed", "summary", "cause", "first_divergence", "engine", "inputs")
        return {name: getattr(self, name) for name in names} | {
            "notes": list(self.notes),
            "sites": [site.to_record() for site in self.sites],
            "outputs": [output.to_record() for output in self.outputs],
        }

    @property
    def _remarks(self) -> list[str]:
        return [*self.notes, *([f"Ran on {self.engine}, with {self.inputs}."] * bool(self.engine))]

    def __repr__(self) -> str:
        sites = [f"  site {s.id}: {s.status}. {s.detail}" for s in _worst_first(self.sites)]
        sites = sites[: sum(site.status != "passed" for site in self.sites)]
        outputs = [
            f"  output {each.name} {each.type}: {each.status}. {each.detail}"
            for each in sorted(self.outputs, key=lambda each: _ORDER.index(each.status))
        ]
        return lines(self.summary, *_few(sites), *_few(outputs), *self._remarks)

    def _repr_html_(self) -> str:
        outputs = [
            (
                *(each.name, each.type, each.status, figure(each.absolute)),
                *(figure(each.relative), figure(each.tolerance)),
                *("{} → {}".format(*each.nans), "{} → {}".format(*each.infs)),
                "" if each.status == "passed" else each.detail,
            )
            for each in sorted(self.outputs, key=lambda each: _ORDER.index(each.status))
        ]
        sites = [
            (s.id, f"{s.label}, {s.change}", s.status, _range(s.seen), figure(s.error), s.detail)
            for s in _worst_first(self.sites)
        ]
        errors = ("abs. error", "rel. error", "tolerance", "NaN", "Inf", "")
        tables = [
            table(("output", "type", "result", *errors), outputs),
            table(("site", "change", "result", "real range", "error there", "finding"), sites),
        ]
        return page(self.summary, tables, self._remarks)


def _worst_first(sites: tuple[SiteCheck, ...]) -> list[SiteCheck]:
    return sorted(sites, key=lambda site: _ORDER.index(site.status))


def _few(texts: list[str]) -> list[str]:
    rest = len(texts) - _MOST_LINES
    return texts[:_MOST_LINES] + [f"  and {rest:,} more"] * (rest > 0)


def _range(seen: tuple[float, float] | None) -> str:
    return f"{seen[0]:.3g} to {seen[1]:.3g}" if seen else ""
