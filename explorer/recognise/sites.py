"""What the recogniser reports. It imports no format."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Literal

from explorer.display import html_table
from explorer.dtypes import FLOATS, holds
from explorer.graph import Formula, Graph, Node, Operand, Value
from explorer.recognise.activations import Activation
from explorer.recognise.curve import Curve

Verdict = Literal["textbook", "disguised", "approximate", "lookalike", "fused"]
Action = Literal["applied", "rejected", "repaired", "lowered", "substituted"]


@dataclass(frozen=True, slots=True)
class Reason:
    """`code` is a stable slug, and `nodes` holds the ids of the nodes at fault.

    `message` puts names from the model in backticks; `help` says what to do.
    """

    code: str
    message: str
    nodes: tuple[str, ...]
    help: str

    def __str__(self) -> str:
        return self.message

    def to_record(self) -> dict[str, object]:
        return asdict(self) | {"nodes": list(self.nodes)}


@dataclass(frozen=True, slots=True)
class Match:
    """Proof that output = scale * activation(input) * multipliers / divisors.

    `curve` is the region as the model spells it, a function of `input` that leaves out the
    multipliers and divisors. Sites of the same structure have equal curves. `broadcast` is the
    shape of the region's constants where they may enlarge the result. `twins` are other tensors,
    equal to `input`, that the region reads.
    """

    activation: Activation
    alpha: float | None
    input: Value
    curve: Curve
    scale: float = 1.0
    multipliers: tuple[Value, ...] = ()
    divisors: tuple[Value, ...] = ()
    broadcast: tuple[int, ...] | None = None
    twins: tuple[Value, ...] = ()

    def scaled(self, core: Formula) -> Formula:
        return core if self.scale == 1 else Formula("mul", (core, self.scale))


@dataclass(eq=False, repr=False, slots=True)
class Site:
    """A candidate. `id` is the id of the tensor that it yields, which `root` produces.

    `members` are its nodes in model order, constants aside. `match` is None for a look-alike and
    for a fused op that is no activation, such as FusedConv. Only the session sets `decision`.
    A look-alike has a `curve` too, if it is a function of one tensor.
    """

    activation: str
    verdict: Verdict
    root: Node
    members: tuple[Node, ...]
    match: Match | None = None
    reasons: tuple[Reason, ...] = ()
    decision: Action | None = None
    curve: Curve | None = None
    # The tensor that x stands for in the curve.
    x: Value | None = None

    def __post_init__(self) -> None:
        if self.match:
            self.curve, self.x = self.match.curve, self.match.input

    @property
    def id(self) -> str:
        return self.output.id

    @property
    def alpha(self) -> float | None:
        return self.match.alpha if self.match else None

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(node.id for node in self.members)

    @property
    def graph(self) -> Graph:
        return self.root.graph

    @property
    def output(self) -> Value:
        return self.root.outputs[0]

    @property
    def dtype(self) -> str | None:
        return (self.match.input.dtype if self.match else None) or self.output.dtype

    @property
    def label(self) -> str:
        """What people call it: "SiLU", "QuickGELU", "Swish", "GELU"."""
        if self.match:
            return self.match.activation.label(self.alpha)
        return "look-alike" if self.verdict == "lookalike" else self.root.op

    @property
    def formula(self) -> str:
        """The function as the model spells it, in x."""
        return str(self.curve) if self.curve else ""

    @property
    def operand(self) -> Operand:
        """What a replacement reads: the input, widened first if the result is of a wider type."""
        assert self.match
        given, wanted = self.match.input.dtype, self.output.dtype
        if given != wanted and given in FLOATS and wanted in FLOATS and holds(wanted, given):
            return Formula("cast", (self.match.input,), dtype=wanted)
        return self.match.input

    def around(self, core: Formula) -> Formula:
        """`core`, a function of `operand`, with the factors, cast and broadcast that must stay."""
        assert self.match
        whole = self.match.scaled(core)
        given, wanted = self.match.input.dtype, self.output.dtype
        casts = "cast" in self.match.curve.ops
        if casts and wanted and given != wanted and isinstance(self.operand, Value):
            whole = Formula("cast", (whole,), dtype=wanted)
        for factor in self.match.multipliers:
            whole = Formula("mul", (whole, factor))
        for factor in self.match.divisors:
            whole = Formula("div", (whole, factor))
        if self.match.broadcast is not None:
            whole = Formula("broadcast", (whole,), shape=self.match.broadcast)
        return whole

    def to_record(self) -> dict[str, object]:
        return {
            "id": self.id,
            "activation": self.activation,
            "alpha": self.alpha,
            "verdict": self.verdict,
            "nodes": list(self.nodes),
            "reasons": [reason.to_record() for reason in self.reasons],
            "decision": self.decision,
        }

    def _repr_html_(self) -> str:
        facts = {
            "activation": self.label,
            "alpha": "" if self.alpha is None else f"{self.alpha:.7g}",
            "computes": self.formula,
            "verdict": self.verdict,
            "decision": self.decision,
            "nodes": [f"`{node}`" for node in self.nodes],
            "reasons": [f"{each.message} {each.help}" for each in self.reasons],
        }
        return html_table(("site", self.id), [row for row in facts.items() if row[1]])

    def __repr__(self) -> str:
        alpha = "" if self.alpha is None else f" alpha={self.alpha:.7g}"
        decision = f", {self.decision}" if self.decision else ""
        return f"<Site {self.id!r}: {self.label}{alpha}, {self.verdict}{decision}>"
