"""What onnxruntime's CPU provider will do with a site, from the rules of its passes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from explorer.backends.base import Finding
from explorer.backends.onnxruntime.codes import CODES
from explorer.backends.onnxruntime.kernels import has_kernel, is_expanded_early
from explorer.backends.onnxruntime.matching import fusing, in_context, nearest
from explorer.backends.onnxruntime.merging import MOST_BLAMED
from explorer.backends.onnxruntime.obstacles import duplicated_dequantize
from explorer.backends.onnxruntime.patterns import FUSIONS, GELU_OPSET, Found, Fusion
from explorer.backends.onnxruntime.simplified import Simplified
from explorer.backends.onnxruntime.standing import Standing, eliminated
from explorer.backends.onnxruntime.widening import Widening
from explorer.backends.onnxruntime.wiring import top_of
from explorer.draft import Draft
from explorer.graph import Graph, Node
from explorer.progress import tracked
from explorer.recognise.activations import ACTIVATIONS
from explorer.recognise.sites import Reason

LEVELS = ("disable", "basic", "extended", "layout", "all")
_STAGE = "Predicting"


class _Tally:
    """A site in a function fuses if it does in every call. `call` is one that fails, if any."""

    __slots__ = ("_decisive", "_reasons", "call", "place")

    def __init__(self, place: Standing) -> None:
        self.place = place
        self.call: Node | None = None
        self._decisive: Finding | None = None
        self._reasons: dict[Reason, None] = {}

    def add(self, call: Node | None, finding: Finding) -> None:
        """A call with nothing to fuse counts only if all are so."""
        if self._decisive and finding.moot and not self._decisive.moot:
            return
        if self._decisive is None or self._decisive.moot != finding.moot:
            self._decisive, self._reasons = None, {}
        reasons = [_as_recognised(self.place, each) for each in finding.reasons]
        # Each of a thousand calls may bring a reason of its own, so then only new codes are added.
        if len(self._reasons) >= MOST_BLAMED:
            codes = {each.code for each in self._reasons}
            reasons = [each for each in reasons if each.code not in codes]
        self._reasons.update(dict.fromkeys(reasons))
        if self._decisive is None or (self._decisive.fuses and not finding.fuses):
            self.call, self._decisive = call, finding

    @property
    def finding(self) -> Finding:
        assert self._decisive
        reasons = tuple(self._reasons)
        is_whole = reasons == self._decisive.reasons
        return self._decisive if is_whole else replace(self._decisive, reasons=reasons)


class Predictor:
    def __init__(self, draft: Draft, view: Simplified, level: str) -> None:
        self.draft = draft
        self.level = level
        self.view = view

    @cached_property
    def widening(self) -> Widening:
        return Widening(self.draft.model, self.view)

    def findings(self, places: Sequence[Standing]) -> dict[str, Finding]:
        findings = {p.site.id: Finding(False, p.site.reasons) for p in places if _is_lookalike(p)}
        # A look-alike may be an activation in each call of its function, with an alpha for each.
        open_places = [p for p in places if not _is_lookalike(p) or p.site.graph.kind == "function"]
        for tally in tracked(self._tallies(open_places), _STAGE):
            if (finding := tally.finding).fuses or not _is_lookalike(tally.place):
                findings[tally.place.site.id] = finding
        return findings

    def decisive_view(self, place: Standing) -> Simplified:
        """For a site in a function, that of a call in which it is missed."""
        call = self._tallies([place])[0].call
        return self.view.in_call(call) if call else self.view

    def _tallies(self, places: Sequence[Standing]) -> list[_Tally]:
        """A function's sites share the view of each later call, and one such view is held."""
        tallies = []
        waiting: dict[Node, list[_Tally]] = {}
        by_function: dict[Graph, list[_Tally]] = {}
        for place in tracked(places, _STAGE):
            tallies.append(tally := _Tally(place))
            top = top_of(place.site.graph)
            if top.kind == "function" and not top.callers:
                tally.add(None, eliminated(place, f"Nothing calls the function `{top.id}`."))
                continue
            tally.add(None, self._in_call(place, self.view))
            if len(top.callers) > 1:
                if top not in by_function:
                    waiting |= dict.fromkeys(top.callers[1:], by_function.setdefault(top, []))
                by_function[top].append(tally)
        steps = iter(tracked(range(sum(map(len, waiting.values()))), "Predicting each call"))
        for call, inside in waiting.items():
            view = self.view.in_call(call)
            for tally, _ in zip(inside, steps, strict=False):
                tally.add(call, self._in_call(tally.place, view))
            view.release()
        return tallies

    def _in_call(self, place: Standing, view: Simplified) -> Finding:
        if place.x and self.level != "disable" and view.constants.is_folded(place.x):
            message = f"`{place.x.name}` is a constant, so the result is computed ahead of time."
            return eliminated(place, message)
        if self.level != "disable" and (owner := view.dropped_by(place.nodes[-1])):
            message = f"`{owner.id}` has a constant condition, and never takes this branch."
            return eliminated(place, message)
        if place.op:
            return self._fused_op(place, place.op, view)
        fusion = FUSIONS.get(place.activation)
        if fusion is None:
            return Finding(False, (_no_pass(place),))
        found, reasons = nearest(view, place, fusion)
        x = found.xs[0] if found else place.x or place.site.output
        dtypes = {view.dtype(x), *(view.dtype(n.outputs[0]) for n in place.nodes if reasons)}
        if "float16" in dtypes:
            wide = view.second_round
            found, later = nearest(wide, place, fusion)
            half = list(self._float16(place, found))
            if found and not later and not half:
                return fusing(wide, fusion, found)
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
            Finding(False, tuple(reasons)) if reasons or not found else fusing(view, fusion, found)
        )

    def _level(self, place: Standing, fusion: Fusion) -> Iterator[Reason]:
        opset = getattr(self.draft.model, "opset", None) or 0
        needed = "basic" if fusion.op == "Gelu" and opset >= GELU_OPSET else fusion.level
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
            if other := self.widening.other_reader(value, reader):
                message = (
                    f"{start}, and only if one node alone reads alpha. `{value.name}` or a "
                    f"constant equal to it is also read by `{other.id}`."
                )
                yield CODES.reason("float16-on-cpu", message, reader.id, other.id)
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
        reasons = [_expanded(op, dtype)]
        if place.activation == "swish":
            in_time = dtype == "float32" and is_expanded_early(op)
            more = [*self._level(place, FUSIONS["swish"])]
            more += duplicated_dequantize(view, op.inputs[0]) if is_expanded_early(op) else ()
            is_widened = view.scope(op).owner is None and not self.widening.shares_alpha(op)
            if in_time or (again and is_widened):
                return Finding(False, (*reasons, *more)) if more else Finding(True, op="QuickGelu")
        if place.activation == "hardswish":
            fusion = FUSIONS["hardswish"]
            more = [*in_context(view, fusion, op.inputs[0], [op]), *self._level(place, fusion)]
            if not more and (dtype == "float32" or again):
                return Finding(True, op=fusion.op)
            reasons += more
        return Finding(False, tuple(reasons))


def _is_lookalike(place: Standing) -> bool:
    return place.site.verdict == "lookalike"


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
