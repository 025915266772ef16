"""What onnxruntime's CPU provider will do with a site, from the rules of its passes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from explorer.backends.base import Finding
from explorer.backends.diagnosing import is_fused
from explorer.backends.onnxruntime import obstacles
from explorer.backends.onnxruntime.codes import CODES
from explorer.backends.onnxruntime.convolutions import hardswish_obstacles
from explorer.backends.onnxruntime.kernels import has_kernel
from explorer.backends.onnxruntime.patterns import (
    ANY_NUMBER,
    FUSIONS,
    Found,
    Fusion,
    behind_passages,
    is_passage,
    matches,
    ops_in,
)
from explorer.backends.onnxruntime.simplified import Simplified
from explorer.backends.onnxruntime.widening import Widening
from explorer.draft import Draft
from explorer.formats.onnx.view import OnnxGraph
from explorer.graph import Node, Value, shape_text
from explorer.recognise.activations import ACTIVATIONS
from explorer.recognise.reasons import named, reason
from explorer.recognise.sites import Reason, Site
from explorer.recognise.twins import Twins

LEVELS = ("disable", "basic", "extended", "layout", "all")
# From this opset on Gelu is a standard op, so its fusion belongs to the basic level.
_GELU_OPSET = 20


@dataclass(frozen=True)
class Standing:
    """A site's nodes in the decided model, in model order. `op` is the one, if it is fused."""

    site: Site
    nodes: Sequence[Node]
    activation: str
    op: Node | None

    @property
    def x(self) -> Value | None:
        return self.site.match.input if self.site.match else None


def standing(draft: Draft, site: Site) -> Standing | None:
    """None for a site that other decisions have done away with."""
    edit = draft.edits.get(site.id)
    if site.root in draft.patch.removed:
        return None
    nodes = edit.nodes if edit else [n for each in site.members for n in draft.patch.current(each)]
    nodes = [node for node in nodes if node.inputs]
    if not is_fused(draft, site):
        return Standing(site, nodes, site.activation, None)
    op = next(node for node in nodes if not is_passage(node))
    return Standing(site, nodes, edit.formula.op if edit and edit.formula else site.activation, op)


class Predictor:
    def __init__(self, draft: Draft, level: str) -> None:
        self.draft = draft
        self.level = level
        self.view = Simplified(draft.patch)

    @cached_property
    def widening(self) -> Widening:
        return Widening(self.draft.model, self.view)

    @cached_property
    def _widened(self) -> Simplified:
        return Simplified(self.draft.patch, widened=True)

    def finding(self, place: Standing) -> Finding:
        _, finding = self.decisive(place)
        if place.site.verdict == "lookalike" and not finding.fuses:
            return Finding(False, place.site.reasons)
        return finding

    def decisive(self, place: Standing) -> tuple[Simplified, Finding]:
        """A site in a function fuses if it does in every call. The view is of a call that fails."""
        graph = place.site.graph
        assert isinstance(graph, OnnxGraph)
        function = graph.top
        if function.kind == "function" and not function.callers:
            return self.view, eliminated(place, f"Nothing calls the function `{function.id}`.")
        views = [Simplified(self.draft.patch, {function: call}) for call in function.callers[1:]]
        findings = {view: self._in_call(place, view) for view in (self.view, *views)}
        view = min(findings, key=lambda each: findings[each].fuses)
        reasons = (_as_recognised(place, r) for each in findings.values() for r in each.reasons)
        return view, replace(findings[view], reasons=tuple(dict.fromkeys(reasons)))

    def _in_call(self, place: Standing, view: Simplified) -> Finding:
        if place.x and self.level != "disable" and view.constants.is_folded(place.x):
            message = f"`{place.x.name}` is a constant, so the result is computed ahead of time."
            return eliminated(place, message)
        if place.op:
            return self._fused_op(place, place.op, view)
        fusion = FUSIONS.get(place.activation)
        if fusion is None:
            return Finding(False, (_no_pass(place),))
        found, reasons = _nearest(view, place, fusion)
        x = found.xs[0] if found else place.x or place.site.output
        dtypes = {view.dtype(x), *(view.dtype(n.outputs[0]) for n in place.nodes if reasons)}
        if "float16" in dtypes:
            wide = Simplified(view.patch, view.calls, True) if view.calls else self._widened
            found, later = _nearest(wide, place, fusion)
            half = list(self._float16(place, found))
            if found and not later and not half:
                return _fusing(wide, fusion, found)
            reasons += half if view.dtype(x) == "float16" else []
        elif wrong := dtypes & {"float64", "bfloat16"} & {view.dtype(x)}:
            message = (
                f"`{x.name}` is {wrong.pop()}; on a CPU onnxruntime fuses {_title(place)} for "
                "float32 only."
            )
            reasons.append(CODES.reason("no-kernel", message, *(n.id for n in place.nodes)))
        reasons += self._level(place, fusion)
        if view.dtype(x) == "float16" and not reasons:
            reasons += later
        return (
            Finding(False, tuple(reasons)) if reasons or not found else _fusing(view, fusion, found)
        )

    def _level(self, place: Standing, fusion: Fusion) -> Iterator[Reason]:
        opset = getattr(self.draft.model, "opset", None) or 0
        needed = "basic" if fusion.op == "Gelu" and opset >= _GELU_OPSET else fusion.level
        if LEVELS.index(self.level) < LEVELS.index(needed):
            message = f'{_title(place)} is fused from level "{needed}" up, not at "{self.level}".'
            yield CODES.reason("level-too-low", message, *(node.id for node in place.nodes))

    def _float16(self, place: Standing, found: Found | None) -> Iterator[Reason]:
        """Why the second round does not fuse it."""
        start = f"`{place.nodes[-1].id}` works in float16, which onnxruntime fuses on a CPU only"
        nodes = [node.id for node in place.nodes]
        if place.activation.startswith("gelu"):
            message = f"{start} if it is cast to float32, constants and all."
            yield CODES.reason("float16-on-cpu", message, *nodes)
            return
        start += ' in a second round, at level "all"'
        if self.level != "all":
            yield CODES.reason("float16-on-cpu", f"{start}.", *nodes)
        for reader, value, _ in found.constants if found else ():
            if value.dtype == "float16" and (owner := self.view.scope(reader).owner):
                message = f"{start}, and not with a constant in a subgraph such as `{owner.id}`'s."
                yield CODES.reason("float16-on-cpu", message, reader.id)
                return
            if others := self.widening.other_readers(value, reader):
                message = (
                    f"{start}, and only if one node alone reads alpha. `{value.name}` or a "
                    f"constant equal to it is also read by {named(others)}."
                )
                yield CODES.reason("float16-on-cpu", message, reader.id, others[0].id)
                return
        if self.level == "all" and not self.widening.has_second_round:
            message = (
                f"{start}. That round takes place if some float16 constant has one reader, and "
                "this model has no such constant."
            )
            yield CODES.reason("float16-on-cpu", message, *nodes)

    def _fused_op(self, place: Standing, op: Node, view: Simplified) -> Finding:
        """An op with no kernel is split into its definition, after most fusions have run."""
        dtype = view.dtype(op.inputs[0]) or "float32"
        if has_kernel(op, dtype):
            return Finding(True, op=op.op)
        again = dtype == "float16" and self.level == "all" and self.widening.has_second_round
        if again and place.activation == "swish" and view.scope(op).owner is None:
            return Finding(True, op="QuickGelu")
        reasons = [_expanded(op, dtype)]
        if place.activation == "hardswish":
            fusion = FUSIONS["hardswish"]
            more = [*_in_context(view, fusion, op.inputs[0], [op]), *self._level(place, fusion)]
            if not more and (dtype == "float32" or again):
                return Finding(True, op=fusion.op)
            reasons += more
        return Finding(False, tuple(reasons))


def eliminated(place: Standing, message: str) -> Finding:
    return Finding(False, (CODES.reason("eliminated", message, *place.site.nodes),))


def _expanded(op: Node, dtype: str | None) -> Reason:
    message = (
        f"onnxruntime has no CPU kernel for `{op.id}`, a {op.op} of {dtype}; it can run it only "
        "as separate ops."
    )
    return CODES.reason("expanded", message, op.id)


def _as_recognised(place: Standing, found: Reason) -> Reason:
    """A cast that loses precision is no mere pass-through, and the recogniser has said so."""
    casts = (each for each in place.site.reasons if each.code == "narrowing-cast")
    same = (each for each in casts if found.code == "pass-through" and found.nodes[0] in each.nodes)
    return next(same, found)


def _title(place: Standing) -> str:
    return place.site.label if place.site.match else ACTIVATIONS[place.activation].title


def _no_pass(place: Standing) -> Reason:
    message = f"onnxruntime has no pass that fuses {place.site.label}."
    return CODES.reason("no-fusion-pass", message, *(node.id for node in place.nodes))


def _nearest(
    view: Simplified, place: Standing, fusion: Fusion
) -> tuple[Found | None, list[Reason]]:
    """The match with the fewest obstacles, and those."""
    twins = view.twins(place.nodes)
    roots = place.nodes[::-1] if place.site.match else place.nodes[-1:]
    ways = (way for root in roots for each in fusion.patterns for way in matches(view, each, root))
    best: tuple[Found | None, list[Reason]] = (None, [])
    for found in ways:
        origins = [behind_passages(view, x)[0] for x in found.xs]
        if all(view.same(origins[0], x) or Twins().unite(origins[0], x) for x in origins):
            twins |= view.twins(n for n in found.nodes[::-1] if n not in twins)
            reasons = list(_around_match(view, fusion, found, twins))
            if not reasons:
                return found, reasons
            if best[0] is None or len(reasons) < len(best[1]):
                best = found, reasons
    if best[0] or not place.site.match:
        return best
    return None, list(_unmatched(view, place, fusion, twins))


def _around_match(
    view: Simplified, fusion: Fusion, found: Found, twins: obstacles.Twins
) -> Iterator[Reason]:
    root, x = found.nodes[0], found.xs[0]
    inner = [*found.nodes[::-1], *found.passages]
    # FastGeluFusion forgets to check that nothing else reads x * 0.5.
    half = _halving(found) if fusion.op == "FastGelu" else None
    halves = [half, *twins.get(half, ())] if half else []
    unchecked = (
        half.id if half and not any(view.is_exported(n.outputs[0]) for n in halves) else None
    )
    for each in obstacles.entanglements(view, inner, root, twins):
        if each.nodes[0] != unchecked or each.code == "split-across-scopes":
            yield each
    yield from obstacles.passages(view, found.passages)
    for reader, value, expected in found.constants:
        yield from obstacles.constant(view, reader, value, expected)
    yield from obstacles.split_input(view, found)
    yield from _in_context(view, fusion, x, found.nodes)


def _halving(found: Found) -> Node:
    return next(reader for reader, _, expected in found.constants if expected == 0.5)


def _in_context(
    view: Simplified, fusion: Fusion, x: Value, nodes: Sequence[Node]
) -> Iterator[Reason]:
    """What one pass alone demands of the pattern's surroundings. `nodes` starts with the last."""
    root, producer = nodes[0], view.producer(x)
    if fusion.op == "Conv":
        yield from hardswish_obstacles(view, x, nodes)
    # A float16 result reaches an output through the Cast that onnxruntime adds.
    minds_output = fusion.op in ("Conv", "FastGelu") and view.dtype(root.outputs[0]) != "float16"
    if minds_output and (result := view.exported_as(root.outputs[0])):
        message = (
            f"`{result.name}` is an output of the graph, and onnxruntime does not fuse this "
            "activation where it yields one."
        )
        yield CODES.reason("result-is-output", message, root.id)
    has_power = any(node.op == "Pow" for node in nodes)
    if fusion.op == "FastGelu" and has_power and producer and producer.op == "Cast":
        message = (
            f"x comes from `{producer.id}`, a Cast. onnxruntime then expects x * 0.5 to be computed "
            "before that Cast and to have a Cast of its own."
        )
        yield CODES.reason("input-from-cast", message, producer.id)


def _unmatched(
    view: Simplified, place: Standing, fusion: Fusion, twins: obstacles.Twins
) -> Iterator[Reason]:
    """No pattern fits. Says how the spelling differs, and what else would stand in the way."""
    site, nodes = place.site, place.nodes
    assert site.match
    work = [node for node in nodes if not is_passage(node) and not view.forwarded(node)]
    spellings = [sorted(ops_in(pattern)) for pattern in fusion.patterns]
    factors = [each for each in site.reasons if each.code == "outer-factor"]
    yield from factors
    wanted = f"onnxruntime looks only for {fusion.wanted}"
    respelled = any(each.code == "other-spelling" for each in site.reasons)
    if not factors and not respelled and sorted(node.op for node in work) in spellings:
        products = [node for node in work if node.op == "Mul"]
        message = f"{named(products)} multiply in another order, {site.formula}; {wanted}."
        yield CODES.reason("operand-order", message, *(node.id for node in products))
    elif respelled or not factors:
        foreign = [node for node in work if all(node.op not in ops for ops in spellings)]
        listed = ", ".join(f"`{node.id}` ({node.op})" for node in foreign or work)
        message = f"It is spelled {site.formula}, with {listed}; {wanted}."
        yield reason("other-spelling", message, foreign or work)
    yield from obstacles.entanglements(view, nodes, nodes[-1], twins)
    yield from obstacles.passages(view, filter(is_passage, nodes))
    for node in work:
        for value in node.inputs:
            if view.constants.is_static(value):
                yield from obstacles.constant(view, node, view.source(value), ANY_NUMBER)
    yield from obstacles.duplicated_dequantize(view, site.match.input)
    yield from _in_context(view, fusion, site.match.input, nodes[::-1])


def _fusing(view: Simplified, fusion: Fusion, found: Found) -> Finding:
    """With the faults that the rules themselves foretell."""
    faults = []
    x = found.xs[0]
    for reader, value, _ in found.constants:
        if view.constants.shape(value) == (1,) and x.type.shape == ():
            message = (
                f"`{value.name}` has shape [1] and `{x.name}` is a scalar, so the result has shape "
                f"[1]; after onnxruntime's fusion it has shape {shape_text(())}."
            )
            faults.append(CODES.reason("backend-changes-shape", message, reader.id))
    if fusion.op == "FastGelu":
        half = _halving(found)
        twins = view.twins(found.nodes[::-1])
        for each in obstacles.entanglements(view, found.nodes, found.nodes[0], twins):
            message = (
                f"{each.message} onnxruntime's fusion deletes `{half.id}` all the same, and then "
                "refuses to load its own result."
            )
            faults.append(CODES.reason("backend-breaks-model", message, *each.nodes))
    return Finding(True, op=fusion.op, faults=tuple(faults))
