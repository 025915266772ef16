"""What became of each site in a second model, and so how it can be checked.

Small activations hide a wrong function from the outputs. So a site that is not found again passes
only where there is a reason for it to be gone.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from explorer.errors import ExplorerError
from explorer.formats.base import Model
from explorer.formats.scanning import sites_of
from explorer.graph import Graph, Value
from explorer.numerics.pairing import function_of, pair_sites
from explorer.numerics.site_checks import Subject
from explorer.numerics.sweeping import SweepsBetween
from explorer.patch import Patch
from explorer.recognise.sites import Site

_NAMES_AN_ACTIVATION = re.compile("activation|glu|gelu|silu|swish|mish", re.IGNORECASE)


def subjects_between(before: Model, after: Model) -> list[Subject]:
    """In the first model's order."""
    old, new = _Opened(before), _Opened(after)
    pairs = pair_sites(old.model, old.sites, new.model, new.sites)
    sweep = SweepsBetween(old.model, new.model)
    taken = set(pairs.values())
    extra = [site for site in new.sites if site.match and site not in taken]
    # One site in a function stands for one in each call, and the other model may inline them.
    spare_old, spare_new = _further_calls(pairs), _further_calls(pairs.values())
    inlined: dict[Site, list[Site]] = {}
    for site in list(extra):
        if origin := _take_nearest(spare_old, site):
            inlined.setdefault(origin, []).append(site)
            extra.remove(site)
    is_whole = all(site in pairs for site in old.sites if site.match)
    twins = {} if is_whole else {old.work(site): found for site, found in pairs.items()}
    subjects: list[Subject] = []
    for site in old.sites:
        if site.verdict == "lookalike":
            subjects += _fused_wrongly(site, extra, old, new)
        elif site.match is None:
            subjects.append(Subject(site, "not paired", may_vanish=True))
        elif site not in pairs and (lookalike := new.lookalikes.get(site.id)):
            fault = f"It became another function: {lookalike.reasons[0].message}"
            subjects.append(Subject(site, "not paired", counterpart=lookalike, fault=fault))
        elif (
            found := pairs.get(site) or twins.get(old.work(site)) or _take_nearest(spare_new, site)
        ):
            others = (each for each in inlined.get(site, ()) if not sweep(site, each).agrees)
            found = next(others, found) if sweep(site, found).agrees else found
            change = "kept" if found.formula == site.formula else f"now {found.verdict}"
            subjects.append(Subject(site, change, sweep(site, found), found))
        else:
            subjects.append(_unpaired(site, old, new))
    return subjects


class _Opened:
    """A model with its larger ops, such as BiasGelu, split up, so that their activations show."""

    def __init__(self, model: Model) -> None:
        self.model, self.sites = model, sites_of(model)
        compounds = [site for site in self.sites if site.verdict == "fused" and not site.match]
        edits = []
        for site in compounds:
            with suppress(ExplorerError):
                edits.append(model.lowering(site))
        if edits:
            self.model = model.patched(Patch(edits))
            # Nodes are in model order, and each compound's result keeps its id.
            values = (value.id for node in self.model.walk() for value in node.outputs)
            places = {value: place for place, value in enumerate(values)}
            by_id = {site.id: site for site in (*compounds, *sites_of(self.model))}
            self.sites = sorted(by_id.values(), key=lambda site: places[site.id])
        self.lookalikes = {site.id: site for site in self.sites if site.verdict == "lookalike"}

    @cached_property
    def hides_activations(self) -> bool:
        """Whether it has an op that cannot be split and may hold one, by its name or options."""
        roots = {site.root for site in self.sites if site.match}
        return any(
            _NAMES_AN_ACTIVATION.search(" ".join([node.op, *node.attributes]))
            for node in self.model.walk()
            if node.domain and not node.callee and node not in roots
        )

    @cached_property
    def bodies(self) -> int:
        return sum(len(node.bodies) for node in self.model.walk())

    @cached_property
    def needed(self) -> set[Value]:
        """What depends on an input and reaches an output. An optimizer removes the rest."""
        nodes = list(self.model.walk())
        graphs = [*self.model.graphs, *(body for node in nodes for body in node.bodies)]
        varying = {value for graph in graphs for value in graph.inputs if not value.constant}
        for node in nodes:
            if node.bodies or not varying.isdisjoint(node.inputs):
                varying.update(node.outputs)
        read = {value for graph in graphs for value in graph.outputs}
        for node in reversed(nodes):
            if not read.isdisjoint(node.outputs):
                read.update(node.reads())
        return varying & read

    @cached_property
    def _originals(self) -> dict[Value, Value]:
        """For each result, the first that is computed in the same way from the same tensors."""
        originals: dict[Value, Value] = {}
        firsts: dict[Hashable, tuple[Value, ...]] = {}
        for node in self.model.walk():
            if (kind := node.graph.fingerprint_of(node)) is not None:
                key = kind, *(originals.get(value, value) for value in node.inputs)
                same = firsts.setdefault(key, node.outputs)
                originals.update(zip(node.outputs, same, strict=False))
        return originals

    def work(self, site: Site) -> Hashable:
        """Equal for sites that compute the same, which an optimizer computes once."""
        assert site.match
        return function_of(site), self._originals.get(site.match.input, site.match.input)


def _further_calls(sites: Iterable[Site]) -> list[Site]:
    return [site for site in sites for _ in range(_calls(site.graph) - 1)]


def _calls(graph: Graph) -> int:
    """How many copies of the graph inlining makes, at least."""
    if graph.owner:
        return _calls(graph.owner.graph)
    callers = getattr(graph, "callers", ())
    return sum(_calls(call.graph) for call in callers) or 1


def _take_nearest(spare: list[Site], site: Site) -> Site | None:
    found = min(spare, key=lambda each: function_of(each) != function_of(site), default=None)
    if found:
        spare.remove(found)
    return found


def _unpaired(site: Site, old: _Opened, new: _Opened) -> Subject:
    is_folded = site.output not in old.needed or (site.graph.owner and new.bodies < old.bodies)
    is_absorbed = new.hides_activations and len(new.lookalikes) <= len(old.lookalikes)
    if is_folded or is_absorbed:
        return Subject(site, "not paired", may_vanish=True)
    doubt = f"The second model has no {site.label} in its place, and no op that could hold one."
    return Subject(site, "not paired", doubt=doubt)


def _fused_wrongly(
    site: Site, extra: Sequence[Site], old: _Opened, new: _Opened
) -> Iterator[Subject]:
    """For a look-alike, if the second model has an activation that may have replaced it."""
    if not extra or site.id in new.lookalikes:
        return
    found = next((each for each in extra if each.id == site.id), None)
    if found is None and len(new.lookalikes) >= len(old.lookalikes):
        return
    read = {value.id for node in site.members for value in node.inputs}
    nearest = found or extra[0]
    finding = (
        f"It is a look-alike, and the second model has {nearest.label} at `{nearest.id}`. "
        f"In the first: {site.reasons[0].message}"
    )
    if site.curve and found and found.match and found.match.input.id in read:
        yield Subject(site, f"now {found.label}", fault=finding)
    else:
        yield Subject(site, "not paired", doubt=finding)
