"""What coremltools' default pipeline does with a site, from the rules of its passes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import islice

from explorer.backends.base import Codes, Finding
from explorer.backends.coremltools import patterns
from explorer.backends.coremltools.patterns import Pass
from explorer.formats.coreml import library
from explorer.formats.coreml.emitting import op_alpha
from explorer.formats.coreml.network import NetworkGraph
from explorer.graph import Graph, Node, Value, shape_text
from explorer.grouping import grouped
from explorer.progress import tracked
from explorer.recognise.activations import QUICK_GELU_ALPHA, UNIT_ALPHA_TOLERANCE
from explorer.recognise.reasons import named
from explorer.recognise.sites import Reason, Site

CODES = Codes(
    {
        "no-coreml-pass": (
            "Apply it here. For QuickGELU, ct.convert can also use explorer.coreml.pass_pipeline()."
        ),
        "no-coreml-op": "Leave it as it is: Core ML has no op to fuse it into.",
        "no-silu-layer": 'Convert with convert_to="mlprogram".',
        "coreml-spelling": "Apply it, or repair it so that coremltools' own pass finds it.",
        "coreml-cast": "Compute the activation in one dtype. Apply and repair both do that.",
        "coreml-constant-shape": "Make the constant a scalar. Apply and repair both do that.",
        "coreml-merged-sigmoid": "Apply it here, or remove the other sigmoid of x.",
        "coreml-changes-values": "Write the constant in full, or remove that pass.",
    }
)

# What the recogniser found that also stops every one of these passes.
_BLOCKING = {
    "shared-intermediate", "intermediate-is-output", "captured-by-subgraph",
    "split-across-scopes", "outer-factor", "quantized-inside",
}  # fmt: skip
# Other ops hide a spelling that is otherwise right, as `scaled_tanh` hides a tanh.
_MATCHED_OPS = {
    "mul", "real_div", "add", "sub", "pow", "sigmoid", "erf", "tanh", "identity", "reshape", "cast",
}  # fmt: skip
# With more, each of a thousand sites on one x would list all the others.
_MOST_TWINS = 4

# For each x looked at so far, by scope: its sigmoids that serve more than an x * sigmoid(x).
Sigmoids = dict[Value, dict[Graph, list[Node]]]


@cache
def _has_quick_gelu_pass() -> bool:
    """Read from the installed source, which takes a thousandth of the time of importing it."""
    source = library.installed_folder() / "converters/mil/mil/passes/pass_pipeline.py"
    return source.is_file() and patterns.QUICK_GELU.name in source.read_text(encoding="utf-8")


def pass_for(site: Site) -> Pass | None:
    if site.alpha is None:
        return {"gelu": patterns.GELU, "gelu_tanh": patterns.TANH_GELU}.get(site.activation)
    if abs(site.alpha - 1) <= UNIT_ALPHA_TOLERANCE:
        return patterns.SILU
    near = abs(site.alpha - QUICK_GELU_ALPHA) < patterns.QUICK_GELU.tolerance
    return patterns.QUICK_GELU if near and _has_quick_gelu_pass() else None


def predict(sites: Mapping[str, Site]) -> dict[str, Finding]:
    known: Sigmoids = {}
    return {id: _finding(site, known) for id, site in tracked(sites.items(), "Predicting")}


def _finding(site: Site, known: Sigmoids) -> Finding:
    found = pass_for(site)
    reasons = tuple(_obstacles(site, found, known) if found else [_no_pass(site)])
    if reasons or found is None:
        return Finding(False, reasons)
    return Finding(True, op=found.op, faults=faults(site))


def faults(site: Site) -> tuple[Reason, ...]:
    """For a site that a pass fuses: its tolerance lets it fuse what is only nearly its function."""
    return tuple(
        CODES.reason("coreml-changes-values", f"Fusing changes values. {each}", *each.nodes)
        for each in site.reasons
        if each.code in ("coarse-constant", "alpha-not-held")
    )


def _no_pass(site: Site) -> Reason:
    lacks = f"coremltools {library.version()} has no pass for"
    if site.alpha is not None and op_alpha(site.alpha, site.dtype):
        return CODES.reason("no-coreml-pass", f"{lacks} alpha {QUICK_GELU_ALPHA}.", *site.nodes)
    what = site.label if site.alpha is None else f"alpha {site.alpha:.7g}"
    if site.match and site.match.activation.op:
        return CODES.reason("no-coreml-pass", f"{lacks} {what}.", *site.nodes)
    return CODES.reason("no-coreml-op", f"{lacks} {what}, and Core ML has no op.", *site.nodes)


def _obstacles(site: Site, found: Pass, known: Sigmoids) -> Iterator[Reason]:
    is_network = isinstance(site.graph, NetworkGraph)
    if is_network and found is patterns.SILU:
        message = "The NeuralNetwork format has no SiLU layer, so no pass makes one."
        yield CODES.reason("no-silu-layer", message, *site.nodes)
        return
    blocking = _BLOCKING if found.late else _BLOCKING | {"duplicate-producer"}
    yield from (each for each in site.reasons if each.code in blocking)
    yield from _spelling(site, found, is_network)
    if found.late:
        if twins := merged_sigmoids(site, known):
            message = (
                f"remove_redundant_ops first merges {named(twins)} with this site's sigmoid, which "
                "then has more than one reader."
            )
            yield CODES.reason("coreml-merged-sigmoid", message, *(node.id for node in twins))
        return
    for node in site.members:
        for value in node.inputs:
            if value.constant and value.constant.size > 1:
                message = (
                    f"`{value.name}` has shape {shape_text(value.constant.shape)}; {found.name} "
                    "accepts only a constant of one element."
                )
                yield CODES.reason("coreml-constant-shape", message, node.id)


def _spelling(site: Site, found: Pass, is_network: bool) -> Iterator[Reason]:
    assert site.match
    curve, dtype = site.match.curve, site.dtype or "float32"
    foreign = [node for node in site.members if node.op not in _MATCHED_OPS and not is_network]
    if not foreign and patterns.matches(found, curve, dtype):
        return
    if casts := [node for node in site.members if node.op == "cast"]:
        message = (
            f"The dtype changes inside the pattern, at {named(casts)}; that stops {found.name}."
        )
        yield CODES.reason("coreml-cast", message, *(node.id for node in casts))
    same_curve = patterns.matches(found, curve, dtype, through_casts=True)
    if foreign or not same_curve:
        wanted = " or ".join(map(str, found.spellings))
        using = f", using {named(foreign)}" if same_curve else ""
        message = f"It is spelled {curve}{using}; {found.name} matches only {wanted}."
        yield CODES.reason("coreml-spelling", message, *site.nodes)


def merged_sigmoids(site: Site, known: Sigmoids) -> list[Node]:
    """The first few sigmoids of x that become one with the site's own, and bring their readers."""
    own = next((node for node in site.members if node.op == "sigmoid"), None)
    if own is None:
        return []
    x = own.inputs[0]
    if x not in known:
        sigmoids = (node for node in x.consumers if node.op == "sigmoid" and not _only_gates(node))
        known[x] = grouped(sigmoids, lambda node: node.graph)
    twins = (node for node in known[x].get(own.graph, ()) if node is not own)
    # The earliest stays, and a later one stays too if it is an output.
    merged = (n for n in twins if n.index < own.index or not n.outputs[0].is_output)
    return list(islice(merged, _MOST_TWINS))


def _only_gates(sigmoid: Node) -> bool:
    """Whether it serves a second x * sigmoid(x), which is then merged with the first as well."""
    gate, product = sigmoid.outputs[0], {sigmoid.inputs[0], sigmoid.outputs[0]}
    return not gate.is_output and all(
        node.op == "mul" and set(node.inputs) == product and not node.outputs[0].is_output
        for node in gate.consumers
    )
