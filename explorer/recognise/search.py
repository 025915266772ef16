"""One pass over a model's nodes that tries each possible x for each possible result."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from explorer.dtypes import FLOATS
from explorer.graph import Formula, Node, Value
from explorer.progress import tracked
from explorer.recognise.activations import ACTIVATIONS, Activation
from explorer.recognise.curve import Curve
from explorer.recognise.fitting import fit
from explorer.recognise.lookalikes import lookalike
from explorer.recognise.primitives import PASS_THROUGH
from explorer.recognise.products import Grouping, Products
from explorer.recognise.regions import POSSIBLE_XS, Region, Regions, ops_in
from explorer.recognise.sites import Match, Site
from explorer.recognise.verdicts import Finding, judge

_FLOAT_ONLY_OPS = frozenset({"sigmoid", "exp", "log", "tanh", "softplus", "hard_sigmoid", "cosh"})
# No built-in activation can be made of these alone, so most of a model is never evaluated.
_PLAIN_OPS = PASS_THROUGH.union(
    ("add", "sub", "mul", "div", "neg", "reciprocal", "sqrt", "sin", "cos"),
    ("equal", "where", "fill"),
)
# Nor does one end in these, since each grows without bound.
_BOUNDED_OPS = frozenset({"sigmoid", "tanh", "erf", "hard_sigmoid"})


def find_sites(nodes: Iterable[Node], activations: Iterable[Activation]) -> list[Site]:
    """`nodes` are all of a model's, in the order of `walk`. Look-alikes come last."""
    return _Search(tuple(activations)).run(list(nodes))


class _Search:
    def __init__(self, activations: tuple[Activation, ...]) -> None:
        self.activations = activations
        self.custom_ops = {(a.op.domain, a.op.name): a for a in activations if a.op}
        self.regions = Regions()
        self.sites: dict[Value, Site] = {}
        self.unmatched: dict[Value, Node] = {}
        self.gates: set[Value] = set()
        self.products = Products(self.regions, self.gates.__contains__, self.sites.__contains__)

    def run(self, nodes: Collection[Node]) -> list[Site]:
        for node in tracked(nodes, "Finding the sites"):
            variables = self.regions.add(node)
            if (variables or self.custom_ops) and (site := self._already_fused(node)):
                self.sites[site.output] = site
            elif variables and self._may_be_root(node, variables):
                if site := self._best_site(node):
                    self._admit(site)
                elif self.regions.formulas[node.outputs[0]].op in ("mul", "div"):
                    self.unmatched[node.outputs[0]] = node
        taken = {node for site in self.sites.values() for node in site.members}
        suspects = [node for node in self.unmatched.values() if node not in taken]
        others = (
            lookalike(node, self.regions) for node in tracked(suspects, "Finding look-alikes")
        )
        return [*self.sites.values(), *filter(None, others)]

    def _already_fused(self, node: Node) -> Site | None:
        formula = self.regions.formulas.get(node.outputs[0]) if node.outputs else None
        custom = self.custom_ops.get((node.domain, node.op))
        unary = len(node.inputs) == len(node.outputs) == 1
        if custom and custom.op and unary and dict(node.attributes) == dict(custom.op.attributes):
            formula = custom.fused(node.inputs[0])
        activation = ACTIVATIONS.get(formula.op) if formula else None
        if not formula or activation is None or activation not in self.activations:
            return None
        x, *alphas = formula.args
        alpha = alphas[0] if alphas else None
        if not isinstance(x, Value) or isinstance(alpha, Value | Formula):
            return None
        match = Match(activation, alpha, x, Curve.of(formula))
        return Site(activation.name, "fused", node, (node,), match)

    def _may_be_root(self, node: Node, variables: list[Value]) -> bool:
        """Also notes whether the result comes from a gate: a sigmoid, exp, clip and so on."""
        result = node.outputs[0]
        formula = self.regions.formulas[result]
        gated = any(value in self.gates for value in variables) or self._bends(formula)
        if gated or self.custom_ops:
            self.gates.add(result)
        is_bounded = formula.op in _BOUNDED_OPS and not self.custom_ops
        return result in self.gates and formula.op not in PASS_THROUGH and not is_bounded

    def _bends(self, formula: Formula) -> bool:
        if formula.op == "pow":
            base = formula.args[0]
            return not isinstance(base, Value) or self.regions.is_constant(base)
        return not _PLAIN_OPS.issuperset(ops_in(formula))

    def _best_site(self, root: Node) -> Site | None:
        """The nearest x that needs no scale, or else the most exact of the others."""
        best = None
        for grouping, region in self._candidates(root):
            site = self._site(root, grouping, region)
            if site and (best is None or _rank(site) < _rank(best)):
                best = site
            if site and not any(_rank(site)):
                break
        return best

    def _candidates(self, root: Node) -> Iterator[tuple[Grouping, Region]]:
        result = root.outputs[0]
        formula = self.regions.formulas[result]
        for x in self.regions.ancestry(result)[1:POSSIBLE_XS]:
            region = self.regions.region(formula, x)
            if region is None:
                break
            # Every built-in activation uses x twice: once in the gate, and once outside it.
            if len(region.inputs) > 1 or self.custom_ops or _forks(region):
                yield Grouping(x, formula), region
            if x in self.sites and _is_whole(self.sites[x]):
                break
            # A gate on top of a gated product is the next layer, not more of the same function.
            if x in self.unmatched and not _PLAIN_OPS.issuperset(region.ops - {"pow"}):
                break
        if formula.op in ("mul", "div"):
            for grouping in self.products.groupings(formula):
                if region := self.regions.region(grouping.formula, grouping.x):
                    yield grouping, region

    def _site(self, root: Node, grouping: Grouping, region: Region) -> Site | None:
        dtype = _float_dtype(root, region)
        numbers = self.regions.folded(region) if dtype else None
        if not dtype or numbers is None:
            return None
        curve = self.regions.curve(grouping.formula, region)
        found = fit(curve, dtype, self.activations)
        if found is None:
            return None
        site = judge(Finding(root, grouping, region, numbers, curve, found), self.regions)
        if len(site.members) > 1:
            return site
        # One op that computes the whole activation, such as a linalg.generic.
        site.verdict, site.reasons = "fused", ()
        return site if found.scale == 1 and not found.coarse else None

    def _admit(self, site: Site) -> None:
        """Of a site and one inside it, keep the one that people would mean."""
        inner = [self.sites[v] for n in site.members[:-1] if (v := n.outputs[0]) in self.sites]
        if any(_outranks(each, site) for each in inner):
            return
        for each in inner:
            private = all(reader in site.members for reader in each.output.consumers)
            if private and not each.output.is_output:
                del self.sites[each.output]
        self.sites[site.output] = site
        if site.verdict == "textbook":
            self.gates.discard(site.output)


def _float_dtype(root: Node, region: Region) -> str | None:
    """None if any of the region may be integer arithmetic, which a curve does not describe."""
    if not region.inputs:
        return None
    ends = (region.inputs[0].dtype, root.outputs[0].dtype)
    # Only these two can bring integers into a region that starts with floats.
    inside = region.nodes if region.ops & {"fill", "where"} else ()
    counts = (node for node in inside if "int" in (node.outputs[0].dtype or ""))
    if not set(ends) <= {*FLOATS, None} or any(counts):
        return None
    return ends[0] or ends[1] or ("float32" if region.ops & _FLOAT_ONLY_OPS else None)


def _forks(region: Region) -> bool:
    """Whether something in the region may be used twice, though x itself is read once."""
    return any(len(node.outputs[0].consumers) > 1 for node in region.nodes)


def _has_factors(match: Match) -> bool:
    return bool(match.multipliers or match.divisors)


def _is_whole(site: Site) -> bool:
    return site.match is not None and site.match.scale == 1


def _rank(site: Site) -> tuple[bool, bool, bool]:
    assert site.match
    return site.verdict == "approximate", _has_factors(site.match), site.match.scale != 1


def _outranks(inner: Site, outer: Site) -> bool:
    """x - x * sigmoid(-x) is one SiLU, and so is x * (1 + erf(..)) * 0.5 one GELU."""
    assert inner.match and outer.match
    if inner.activation != outer.activation:
        return False
    is_standard = inner.verdict == "textbook" and inner.match.activation.spelling
    if is_standard or inner.verdict == "fused" or not _is_whole(outer):
        return True
    return _is_whole(inner) and (inner.match.input, inner.alpha) == (outer.match.input, outer.alpha)
