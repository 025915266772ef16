"""What buddy-mlir's `silu-fusion` pass does, predicted from its source. The pass is never run.

It replaces a tosa.mul of a tosa.sigmoid and that sigmoid's input. It runs under MLIR's greedy
driver, which also drops dead ops and folds those that change nothing, but merges no duplicates.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice

from explorer.backends.base import Backend, Codes, Finding, Subject
from explorer.errors import CannotRunError, ExplorerError
from explorer.formats.base import Model
from explorer.formats.mlir import MlirModel, read
from explorer.formats.mlir.excerpts import excerpt
from explorer.formats.mlir.view import MlirGraph, is_dead, spelling_of
from explorer.graph import Node, Value
from explorer.progress import tracked
from explorer.recognise.activations import UNIT_ALPHA_TOLERANCE
from explorer.recognise.reasons import named
from explorer.recognise.sites import Reason, Site

CODES = Codes(
    {
        "silu-only": "Apply it here; the pass fuses no other function.",
        "not-sigmoid-mul": "Repair it, which writes a tosa.sigmoid and a tosa.mul, or apply it.",
        "left-operand-is-sigmoid": "Swap the operands of the tosa.mul, or apply it here.",
        "sigmoid-has-other-uses": "Remove the other use, or repair it with a sigmoid of its own.",
        "shape-not-static": "Export with static shapes, or apply it here.",
        "outside-func": "Move it into a func.func, or apply it here.",
    }
)

# The recogniser's reasons that also keep the pass from seeing the pattern.
_HIDING = frozenset({
    "other-spelling", "pass-through", "duplicate-producer", "outer-factor", "narrowing-cast",
    "broadcast",
})  # fmt: skip
_NEUTRAL = {"tosa.mul": 1, "tosa.add": 0, "tosa.sub": 0}
# With more, each of a thousand sites on one sigmoid would list all the others.
_MOST_READERS = 4


class BuddyMlir(Backend):
    name = "buddy-mlir"
    format = "mlir"
    codes = CODES

    @property
    def version(self) -> str:
        return "080e518"

    def predict(self, subject: Subject, level: str) -> Mapping[str, Finding]:
        findings = {}
        for site_id, site in tracked(subject.sites.items(), "Predicting"):
            if site.verdict not in ("lookalike", "fused"):
                reasons = tuple(_obstacles(site))
                findings[site_id] = Finding(
                    not reasons, reasons, None if reasons else "linalg.generic"
                )
        return findings

    def observe(self, subject: Subject, level: str) -> Mapping[str, Finding]:
        raise CannotRunError("buddy-opt is not run; this follows the rules of its silu-fusion pass")

    def excerpt(self, subject: Subject, site: Site, level: str) -> tuple[Model, str]:
        assert isinstance(subject.model, MlirModel)
        if site.id not in subject.sites:
            raise ExplorerError(f"{site.id} is not a site of the decided model.")
        site = subject.sites[site.id]
        sigmoid = _sigmoid_behind(site.match.input) if site.match else None
        text = excerpt(subject.model.document, site, [sigmoid] if sigmoid else [])
        return read(text), text


def _obstacles(site: Site) -> Iterator[Reason]:
    root = site.root
    if site.activation != "swish":
        message = f"`{root.id}` ends a {site.label}; silu-fusion fuses x * sigmoid(x) only."
        yield CODES.reason("silu-only", message, *site.nodes)
        return
    has_alpha = abs((site.alpha or 0) - 1) > UNIT_ALPHA_TOLERANCE
    if has_alpha:
        message = f"alpha is {site.alpha:.7g} in `{root.id}`; silu-fusion fuses alpha 1 only."
        yield CODES.reason("silu-only", message, *site.nodes)
    left, right = (_folded(value) for value in (*root.inputs, root.inputs[0])[:2])
    on_left, on_right = _gates(left, right), _gates(right, left)
    if root.op != "tosa.mul" or not (on_left or on_right):
        hiding = [reason for reason in site.reasons if reason.code in _HIDING]
        yield from hiding
        if not (hiding or has_alpha):
            message = (
                f"{named(site.members)} are not a tosa.sigmoid of x and a tosa.mul of the two."
            )
            yield CODES.reason("not-sigmoid-mul", message, *site.nodes)
    elif not on_left and (other := _sigmoid_behind(left)):
        message = (
            f"The left operand of `{root.id}` comes from `{other.id}`, another sigmoid, so the "
            "pass never tries the right one."
        )
        yield CODES.reason("left-operand-is-sigmoid", message, root.id, other.id)
    for node in site.members:
        if node.op == "tosa.sigmoid":
            yield from _other_uses(node, site)
    yield from _surroundings(site)


def _other_uses(sigmoid: Node, site: Site) -> Iterator[Reason]:
    gates = [
        node.outputs[0] for node in site.members if _folded(node.outputs[0]).producer is sigmoid
    ]
    readers = (node for gate in gates for node in gate.consumers if node not in site.members)
    live = (node for node in readers if not is_dead(node))
    others = list(islice(live, _MOST_READERS))
    uses = [f"read by {named(others)}{' and more' if next(live, None) else ''}"] if others else []
    uses += ["returned"] if any(gate.is_output for gate in gates) else []
    if uses:
        message = f"`{sigmoid.id}` is also {' and '.join(uses)}; the pass needs it to have one use."
        yield CODES.reason("sigmoid-has-other-uses", message, sigmoid.id, *(n.id for n in others))


def _surroundings(site: Site) -> Iterator[Reason]:
    root, shape = site.root, site.output.type.shape
    if shape is None or None in shape:
        message = (
            f"`{root.id}` yields {spelling_of(site.output)}. The pass makes its tensor.empty "
            "with no sizes, so it fails on this function."
        )
        yield CODES.reason("shape-not-static", message, root.id)
    graph = site.graph
    while graph.owner:
        graph = graph.owner.graph
    assert isinstance(graph, MlirGraph)
    if graph.holder.name not in ("func.func", "func"):
        message = f"`{root.id}` is in a {graph.holder.name}; the pass runs on func.func only."
        yield CODES.reason("outside-func", message, root.id)


def _sigmoid_behind(value: Value) -> Node | None:
    node = _folded(value).producer
    return node if node and node.op == "tosa.sigmoid" else None


def _gates(gate: Value, x: Value) -> bool:
    sigmoid = _sigmoid_behind(gate)
    return sigmoid is not None and _folded(sigmoid.inputs[0]) is x


def _folded(value: Value) -> Value:
    """The value that stands for this one after the driver's folding."""
    while value.producer and (kept := _unchanged_operand(value.producer)):
        value = kept
    return value


def _unchanged_operand(node: Node) -> Value | None:
    candidates = list(node.inputs[:1]) if node.op in ("tosa.cast", "tosa.reshape") else []
    if node.op in _NEUTRAL and len(node.inputs) >= 2:
        a, b = node.inputs[:2]
        for kept, other in [(a, b)] if node.op == "tosa.sub" else [(a, b), (b, a)]:
            if other.constant and other.constant.uniform == _NEUTRAL[node.op]:
                candidates.append(kept)
    return next((each for each in candidates if each.type == node.outputs[0].type), None)


BACKEND = BuddyMlir()
