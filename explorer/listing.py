"""A model's sites as people read them: in a notebook, a terminal or a data frame."""

from __future__ import annotations

from collections import Counter
from typing import get_args

from explorer.display import counted, html_table, html_text, text_table
from explorer.recognise.sites import Site, Verdict

HEADINGS: tuple[str, ...] = ("site", "activation", "alpha", "verdict", "decision")
_MOST_ROWS = 30


class Sites(tuple[Site, ...]):
    """A tuple of sites, in model order."""

    __slots__ = ()

    def to_records(self) -> list[dict[str, object]]:
        """Plain data, one dict for each site: `pandas.DataFrame(session.sites.to_records())`."""
        return [site.to_record() for site in self]

    @property
    def summary(self) -> str:
        verdicts = Counter(site.verdict for site in self)
        parts = [f"{verdicts[each]:,} {each}" for each in get_args(Verdict) if verdicts[each]]
        decisions = Counter(site.decision for site in self if site.decision)
        decided = ", ".join(f"{count:,} {action}" for action, count in decisions.items())
        text = counted(len(self), "site") + (f": {', '.join(parts)}" if parts else "")
        return f"{text}; {decided}" if decided else text

    def table(self, most: int | None = None) -> str:
        return text_table(HEADINGS, map(row, self[:most]))

    def __repr__(self) -> str:
        return "\n".join(filter(None, [self.summary, self.table(_MOST_ROWS), self._rest()]))

    def _repr_html_(self) -> str:
        table = html_table((*HEADINGS, "reasons"), map(row, self[:_MOST_ROWS]))
        return f"<p>{html_text(self.summary)}</p>{table}{self._rest()}"

    def _rest(self) -> str:
        return f"… and {len(self) - _MOST_ROWS:,} more" if len(self) > _MOST_ROWS else ""


def row(site: Site) -> tuple[object, ...]:
    alpha = "" if site.alpha is None else f"{site.alpha:.7g}"
    label = "" if site.verdict == "lookalike" else site.label
    return site.id, label, alpha, site.verdict, site.decision or "", list(site.reasons)
