"""Sites of the same structure, and the one that differs from its peers."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from explorer.drawing.labels import verdict_text
from explorer.progress import tracked
from explorer.recognise.sites import Site

# A structure is odd if at most one in this many of a place's sites has it, or just one site.
_RARITY = 10
_FEWEST_PEERS = 3


@dataclass(frozen=True, eq=False)
class Family:
    """`place` is where its sites are, such as "layers.*.mlp", or empty."""

    sites: tuple[Site, ...]
    place: str

    @property
    def title(self) -> str:
        where = f" in {self.place}" if self.place.strip("….* ") else ""
        return f"{len(self.sites):,} × {self.sites[0].label}{where}"


def _module_name(site: Site) -> str:
    name = ""
    for part in site.graph.module_of(site.root):
        # TorchScript repeats a list's name in those of its items: "blocks", "blocks.0".
        parent = part.rpartition(".")[0]
        repeated = parent and f".{name}".endswith(f".{parent}")
        name = f"{name}{part.removeprefix(parent)}" if repeated else f"{name}.{part}".lstrip(".")
    return name


def _structure(site: Site) -> Hashable:
    codes = tuple(reason.code for reason in site.reasons)
    return site.label, site.verdict, site.match and site.match.curve, codes


def group_sites(sites: Sequence[Site]) -> tuple[list[Family], dict[Site, str]]:
    """The families in model order, and for each odd one out, how it differs."""
    members: dict[Hashable, list[Site]] = {}
    places = {site: re.sub(r"(?<![^._])\d+", "*", _module_name(site)) for site in sites}
    for site in tracked(sites, "Grouping the sites"):
        members.setdefault(_structure(site), []).append(site)
    families = [
        Family(tuple(same), _common_place(places[site] for site in same))
        for same in members.values()
    ]
    counts: dict[str, Counter[Family]] = {place: Counter() for place in places.values()}
    for family in families:
        for site in family.sites:
            counts[places[site]][family] += 1
    usual = {place: (*here.most_common(1)[0], here.total()) for place, here in counts.items()}
    odd = {}
    for family in families:
        for site in family.sites:
            peers, count, total = usual[places[site]]
            is_rare = counts[places[site]][family] <= max(1, total // _RARITY)
            if family is not peers and is_rare and count >= _FEWEST_PEERS and 2 * count > total:
                odd[site] = _difference(site, peers.sites[0], count)
    return families, odd


def _common_start(paths: Sequence[Sequence[str]]) -> list[str]:
    columns = zip(*paths, strict=False)
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]


def short_names(sites: Sequence[Site]) -> list[str]:
    """Each site's module without what all of them start with, or its id if that is ambiguous."""
    paths = [_module_name(site).split(".") for site in sites]
    # One shared word stays, to say what the numbers after it count.
    shared = max(0, len(_common_start([path[:-1] for path in paths])) - 1)
    names = [".".join(path[shared:]) for path in paths]
    uses = Counter(names)
    return [
        name if name and uses[name] == 1 else site.id
        for site, name in zip(sites, names, strict=True)
    ]


def _common_place(places: Iterable[str]) -> str:
    paths = [place.split(".") for place in set(places)]
    start = _common_start(paths)
    if len(paths) == 1:
        return ".".join(start)
    end = _common_start([path[len(start) :][::-1] for path in paths])[::-1]
    return f"{'.'.join(start)} … {'.'.join(end)}".strip() if start or end else ""


def _difference(site: Site, usual: Site, count: int) -> str:
    if site.formula and usual.formula and site.formula != usual.formula:
        return f"It computes `{site.formula}`, where {count} others compute `{usual.formula}`."
    if site.verdict != usual.verdict:
        verdicts = verdict_text(site.verdict), verdict_text(usual.verdict)
        return "It is {}, where {count} others are {}.".format(*verdicts, count=count)
    return f"It is wired or typed otherwise than the {count} others here."
