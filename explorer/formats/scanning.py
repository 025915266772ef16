"""A model's sites: what the recogniser finds, judged by what the format's fused ops can hold."""

import math
from collections.abc import Sequence

from explorer.formats.base import Model
from explorer.recognise import find_sites
from explorer.recognise.activations import ACTIVATIONS, Activation
from explorer.recognise.reasons import reason
from explorer.recognise.sites import Site


def sites_of(model: Model, activations: Sequence[Activation] | None = None) -> list[Site]:
    nodes = list(model.walk())
    wanted = ACTIVATIONS.values() if activations is None else activations
    by_root = {site.root: site for site in find_sites(nodes, wanted)}
    for site in by_root.values():
        if site.alpha is not None and site.verdict != "fused":
            _judge_alpha(site, site.alpha, model.held_alpha(site))
    sites = []
    for node in nodes:
        if node in by_root:
            sites.append(by_root[node])
        elif node.domain and model.is_compound(node):
            sites.append(Site(node.op, "fused", node, (node,)))
    return sites


def _judge_alpha(site: Site, alpha: float, held: float | None) -> None:
    if held is not None and not math.isclose(held, alpha, rel_tol=1e-7):
        message = f"alpha is {alpha:.7g}; the nearest that the fused op can hold is {held:.7g}."
        site.verdict = "approximate"
        site.reasons = (reason("alpha-not-held", message, site.members), *site.reasons)
