"""A model beside what an optimizer made of it: which sites were fused, and why not the others."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from explorer.display import html_text, printable, text_table
from explorer.graph import Node, shape_text
from explorer.loading import load
from explorer.numerics import Check, Inputs, check_models
from explorer.numerics.pairing import pair_sites
from explorer.progress import Progress, shown, tracked
from explorer.recognise.sites import Site
from explorer.session import Session

Fate = Literal["fused", "left", "already fused", "lowered", "changed", "gone"]
Traits = Mapping[str, str]

_ACTIVATION, _SPELLING, _OPS = "The activation", "The spelling", "The sequence of ops"
# Where the first differs, the others differ as a matter of course.
_IMPLIES = {_ACTIVATION: (_SPELLING, _OPS), _SPELLING: (_OPS,)}
_MOST_VALUES = 3
_MOST_LINES = 20


@dataclass(frozen=True)
class SiteComparison:
    """`after` is the site in the second model. `differences` set a left site apart from the fused.

    A site is "changed" if it became another function, and "gone" if it cannot be found again.
    One that was fused into a Conv has no `after`.
    """

    before: Site
    after: Site | None
    status: Fate
    differences: tuple[str, ...] = ()
    numerics: str = "not checked"

    @property
    def id(self) -> str:
        return self.before.id

    def to_record(self) -> dict[str, object]:
        return {
            "id": self.id,
            "status": self.status,
            "before": self.before.to_record(),
            "after": self.after.to_record() if self.after else None,
            "differences": list(self.differences),
            "numerics": self.numerics,
        }


@dataclass(frozen=True, repr=False)
class Comparison:
    """`before` and `after` name the models. `sites` are the first one's, look-alikes aside."""

    before: str
    after: str
    sites: tuple[SiteComparison, ...]
    check: Check

    @property
    def fused(self) -> list[SiteComparison]:
        return [site for site in self.sites if site.status == "fused"]

    @property
    def left(self) -> list[SiteComparison]:
        return [site for site in self.sites if site.status == "left"]

    @property
    def passed(self) -> bool:
        return self.check.passed

    @property
    def summary(self) -> str:
        counts = Counter(site.status for site in self.sites)
        fates = ", ".join(f"{count:,} {status}" for status, count in counts.items())
        return f"{self.before} → {self.after}: {fates or 'no sites'}."

    def to_record(self) -> dict[str, object]:
        return {
            "before": self.before,
            "after": self.after,
            "sites": [site.to_record() for site in self.sites],
            "check": self.check.to_record(),
        }

    def _rows(self) -> list[tuple[object, ...]]:
        """Those that need attention come first."""
        ordered = sorted(self.sites, key=lambda s: (s.numerics != "failed", "fused" in s.status))
        return [
            (s.id, s.status, _form(s.before), _form(s.after), s.numerics, list(s.differences))
            for s in ordered
        ]

    def __repr__(self) -> str:
        rows = self._rows()
        table = text_table(("site", "result", "before", "after", "numerics"), rows[:_MOST_LINES])
        rest = f"and {len(rows) - _MOST_LINES:,} more" if len(rows) > _MOST_LINES else ""
        return "\n".join(filter(None, [printable(self.summary), table, rest, repr(self.check)]))

    def _repr_html_(self) -> str:
        from explorer.drawing.side_by_side import side_by_side

        table = side_by_side(self)
        return f"<p><b>{html_text(self.summary)}</b></p>{table}{self.check._repr_html_()}"


def compare(
    before: object,
    after: object,
    inputs: Inputs = None,
    *,
    seed: int = 0,
    progress: Progress | None = None,
) -> Comparison:
    """Each model is anything that `load` takes, or a session, which stands for its result."""
    with shown(progress):
        return _compare(before, after, inputs, seed)


def _compare(before: object, after: object, inputs: Inputs, seed: int) -> Comparison:
    old, new = (
        load(each.draft.result if isinstance(each, Session) else each) for each in (before, after)
    )
    if (
        old.model.format == new.model.format
        and (alike := new.model.named_like(old.model)) is not new.model
    ):
        new = load(alike)
    check = check_models(old.model, new.model, inputs, seed)
    counterparts = _counterparts(old, new, check)
    fates = {site: _fate(site, counterpart) for site, counterpart in counterparts.items()}
    for site in _absorbed([site for site, fate in fates.items() if fate == "gone"], old, new):
        fates[site] = "already fused" if site.verdict == "fused" else "fused"
    contrast = _Contrast([site for site, fate in fates.items() if fate == "fused"])
    numerics = {site.id: site.status for site in check.sites}
    sites = tuple(
        SiteComparison(
            site,
            counterparts[site],
            fate,
            contrast.differences(site) if fate == "left" else (),
            numerics.get(site.id, "not checked"),
        )
        for site, fate in tracked(fates.items(), "Comparing the sites")
    )
    return Comparison(old.model.name, new.model.name, sites, check)


def _counterparts(old: Session, new: Session, check: Check) -> dict[Site, Site | None]:
    """The check's own, which may be a larger op or a look-alike. It has none if it ended early."""
    by_id = {site.id: site for site in new.sites}
    checked = {each.id: by_id.get(each.counterpart or "") for each in check.sites}
    taken = set(checked.values())
    rest = [site for site in old.sites if not checked.get(site.id)]
    pairs = pair_sites(old.model, rest, new.model, (s for s in new.sites if s not in taken))
    return {site: checked.get(site.id) or pairs.get(site) for site in old.sites if site.match}


def _absorbed(gone: Sequence[Site], old: Session, new: Session) -> list[Site]:
    """Those that became another op's `activation`, as HardSwish does in onnxruntime's Conv.

    Such an op keeps none of the site's names, so there must be one for each site that is gone.
    """

    def held(session: Session) -> Counter[str]:
        nodes = (node for node in session.model.walk() if node.domain)
        return Counter(str(node.attributes.get("activation")).lower() for node in nodes)

    missing = Counter(site.label.lower() for site in gone)
    added = held(new) - held(old) if gone else Counter()
    return [site for site in gone if missing[site.label.lower()] <= added[site.label.lower()]]


def _fate(before: Site, after: Site | None) -> Fate:
    if after is None:
        return "gone"
    if after.verdict == "lookalike" or (after.match and after.activation != before.activation):
        return "changed"
    if before.verdict == "fused":
        return "already fused" if after.verdict == "fused" else "lowered"
    return "fused" if after.verdict == "fused" else "left"


def _form(site: Site | None) -> str:
    if site is None:
        return ""
    if site.verdict == "fused":
        return site.root.op + ("" if site.alpha is None else f"(alpha={site.alpha:.7g})")
    return site.formula or site.label


def _ops(nodes: Iterable[Node]) -> str:
    return " and ".join(sorted({node.op for node in nodes}))


def _traits(site: Site) -> Traits:
    """What a pass might look at, each as the subject of a sentence and its value."""
    assert site.match
    x = site.match.input
    operands = (value.constant for node in site.members for value in node.inputs)
    shapes = sorted({shape_text(constant.shape) for constant in operands if constant})
    return {
        _ACTIVATION: site.match.activation.name,
        _SPELLING: site.formula,
        _OPS: " → ".join(node.op for node in site.members),
        "The dtype": site.dtype or "unknown",
        "The shape of the constants": " and ".join(shapes) or "[]",
        "The scope": {"main": "the main graph", "body": "a subgraph"}.get(
            site.graph.kind, "a function"
        ),
        "The source of x": x.producer.op if x.producer else "an input",
        "The rank of x": "unknown" if x.type.shape is None else str(len(x.type.shape)),
        "The reader of the result": (
            "the graph's output" if site.output.is_output else _ops(site.output.consumers) or "none"
        ),
    }


class _Contrast:
    """What the fused sites looked like before, by activation and all together."""

    def __init__(self, fused: Sequence[Site]) -> None:
        self._peers: dict[str | None, dict[str, dict[str, None]]] = {}
        for site in tracked(fused, "Comparing the sites"):
            traits = _traits(site)
            for group in (site.activation, None):
                seen = self._peers.setdefault(group, defaultdict(dict))
                seen["reasons"].update(dict.fromkeys(reason.code for reason in site.reasons))
                for name, value in traits.items():
                    seen[name][value] = None

    def differences(self, site: Site) -> tuple[str, ...]:
        """Each trait that none of the fused sites has."""
        seen = self._peers.get(site.activation) or self._peers.get(None)
        if seen is None:
            return tuple(reason.message for reason in site.reasons)
        found = [
            reason.message
            for reason in site.reasons
            if reason.code not in seen["reasons"] and reason.code != "other-spelling"
        ]
        novel = {name: value for name, value in _traits(site).items() if value not in seen[name]}
        implied = {each for name in novel for each in _IMPLIES.get(name, ())}
        for name, value in novel.items():
            if name not in implied:
                theirs = ", or ".join(list(seen[name])[:_MOST_VALUES])
                found.append(f"{name} is {value}; in the fused sites it is {theirs}.")
        return tuple(found) or ("Nothing in it or next to it sets it apart from the fused sites.",)
