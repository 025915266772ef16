"""The spellings that coremltools' passes match, after its clean-up passes have run."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache

from explorer.dtypes import holds
from explorer.formats.elementwise import call as _f
from explorer.graph import Formula, Value
from explorer.recognise.activations import QUICK_GELU_ALPHA
from explorer.recognise.curve import INPUT, NUMBER, Curve, Step

# The passes compare constants to this, absolutely.
_TOLERANCE = 1e-3
_X = Value("x", None)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Pass:
    """`op` is what it makes. A `late` one runs after equal ops are merged."""

    name: str
    op: str
    spellings: tuple[Curve, ...]
    late: bool = False
    tolerance: float = _TOLERANCE


def _halved_products(gate: Formula) -> tuple[Curve, ...]:
    """x * gate with the 0.5 on the gate, on x, and last."""
    products = (
        _f("mul", _X, _f("mul", gate, 0.5)),
        _f("mul", _f("mul", _X, 0.5), gate),
        _f("mul", _f("mul", _X, gate), 0.5),
    )
    return tuple(map(Curve.of, products))


_ERF_GATE = _f("add", _f("erf", _f("mul", _X, math.sqrt(0.5))), 1.0)
_CUBIC = _f("add", _X, _f("mul", _f("pow", _X, 3.0), 0.044715))
_TANH_GATE = _f("add", _f("tanh", _f("mul", _CUBIC, 0.79788)), 1.0)

SILU = Pass("fuse_activation_silu", "silu", (Curve.of(_f("mul", _X, _f("sigmoid", _X))),), True)
GELU = Pass("fuse_gelu_exact", "gelu", _halved_products(_ERF_GATE))
TANH_GELU = Pass("fuse_gelu_tanh_approximation", "gelu", _halved_products(_TANH_GATE)[:2])
# From 9.1.
QUICK_GELU = Pass(
    "fuse_gelu_sigmoid_approximation",
    "gelu",
    (Curve.of(_f("mul", _X, _f("sigmoid", _f("mul", _X, QUICK_GELU_ALPHA)))),),
    tolerance=1e-2,
)


@lru_cache(maxsize=1024)
def matches(found: Pass, curve: Curve, dtype: str, through_casts: bool = False) -> bool:
    numbering: dict[Hashable, int] = {}
    known = [s.number for spelling in found.spellings for s in spelling.steps if s.op == NUMBER]

    def snap(number: float) -> float:
        return next((each for each in known if abs(each - number) < found.tolerance), number)

    def outline(given: Curve) -> int:
        terms = _cleaned(given, dtype, through_casts)
        numbers: list[int] = []
        for term in terms:
            parts = [numbers[at] for at in term.args]
            parts = sorted(parts) if term.op in ("add", "mul") else parts
            key = term.op, snap(term.number) if term.op == NUMBER else term.dtype, *parts
            numbers.append(numbering.setdefault(key, len(numbering)))
        return numbers[-1]

    return outline(curve) in map(outline, found.spellings)


def _cleaned(curve: Curve, dtype: str, through_casts: bool) -> list[Step]:
    """Without ops that change nothing, and with each division by a constant as a product."""
    steps: list[Step] = []
    places: list[int] = []
    for step in curve.steps:
        args = tuple(places[at] for at in step.args)
        same = _unchanged(step._replace(args=args), steps, through_casts)
        if same is not None:
            places.append(same)
            continue
        op = step.op
        if op == "div" and steps[args[1]].op == NUMBER and steps[args[1]].number:
            steps.append(Step(NUMBER, number=1 / steps[args[1]].number))
            op, args = "mul", (args[0], len(steps) - 1)
        given = (steps[at].dtype for at in args if steps[at].dtype)
        own = dtype if op == INPUT else step.dtype or next(given, None)
        steps.append(Step(op, args, step.number, None if through_casts else own))
        places.append(len(steps) - 1)
    return steps[: places[-1] + 1]


def _unchanged(step: Step, earlier: list[Step], through_casts: bool) -> int | None:
    """The place of the argument that the step only passes on."""
    first = earlier[step.args[0]] if step.args else step
    if step.op == "identity" or (
        step.op == "cast" and (through_casts or first.dtype == step.dtype)
    ):
        return step.args[0]
    if step.op == first.op == "cast" and step.dtype and first.dtype:
        undone = earlier[first.args[0]].dtype == step.dtype and holds(first.dtype, step.dtype)
        return first.args[0] if undone else None
    neutral = {"mul": 1, "div": 1, "pow": 1, "add": 0, "sub": 0}.get(step.op)
    orders = [step.args, step.args[::-1]] if step.op in ("add", "mul") else [step.args]
    for kept, other in orders if neutral is not None else ():
        if earlier[other].op == NUMBER and earlier[other].number == neutral:
            return kept
    return None
