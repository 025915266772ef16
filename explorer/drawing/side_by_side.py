"""A comparison of two models as HTML, with each kind of site drawn before and after."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

from explorer.display import NO_MATHS, counted
from explorer.drawing.markup import Markup, prose, tag
from explorer.drawing.picture import site_alone
from explorer.drawing.svg import render
from explorer.patch import Patch
from explorer.recognise.sites import Site

if TYPE_CHECKING:
    from explorer.comparison import Comparison, SiteComparison

_MOST_KINDS = 20
_MOST_NAMES = 4
_CELL = "text-align:left;vertical-align:top;overflow-wrap:anywhere"


def side_by_side(comparison: Comparison) -> str:
    """Sites that fared alike share a row, and those that need attention come first."""
    kinds: dict[Hashable, list[SiteComparison]] = {}
    for site in comparison.sites:
        forms = (_form(site.before), site.after and _form(site.after))
        kinds.setdefault((site.status, site.numerics, site.differences, forms), []).append(site)
    ordered = sorted(
        kinds.values(), key=lambda k: (k[0].numerics != "failed", "fused" in k[0].status)
    )
    headings = ("Sites", comparison.before, comparison.after)
    rest = sum(map(len, ordered[_MOST_KINDS:]))
    table = tag(
        "table",
        tag("thead", tag("tr", (tag("th", each, style=_CELL) for each in headings))),
        tag("tbody", map(_row, ordered[:_MOST_KINDS])),
    )
    more = rest > 0 and tag("p", f"And {counted(rest, 'more site')}: see .sites.")
    return str(tag(".".join(["div", *NO_MATHS.split()]), bool(ordered) and table, more))


def _form(site: Site) -> Hashable:
    return site.formula, tuple(node.op for node in site.members)


def _row(sites: list[SiteComparison]) -> Markup:
    first = sites[0]
    names = [tag("div", tag("code", site.id)) for site in sites[:_MOST_NAMES]]
    words = (
        tag("b", f"{len(sites):,} × {first.before.label}: {first.status}"),
        tag("div", f"Numerics: {first.numerics}"),
        (tag("p", prose(difference)) for difference in first.differences),
        names,
        len(sites) > _MOST_NAMES and f"and {len(sites) - _MOST_NAMES:,} more",
    )
    pictures = (
        site and render(site_alone(site, Patch()), theme="light")
        for site in (first.before, first.after)
    )
    return tag("tr", (tag("td", cell, style=_CELL) for cell in (words, *pictures)))
