import pytest
from hypothesis import given

import explorer
from explorer.backends.buddy_mlir import CODES
from tests.mlir.support import QUICK, SILU, function, need_torch_mlir
from tests.mlir.test_fusing import ACTIVATIONS, WRAPPED
from tests.mlir.test_properties import programs

pytestmark = pytest.mark.filterwarnings("ignore::explorer.ExplorerWarning")

ARITH = """func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
  %s = tosa.sigmoid %x : (tensor<4xf32>) -> tensor<4xf32>
  %y = arith.mulf %x, %s : tensor<4xf32>
  return %y : tensor<4xf32>
}"""
# The text, the reason codes, and whether a repair cures it.
CASES = {
    "silu": (function(SILU, "legacy"), [], False),
    "swapped": (function("s = sigmoid x; y = mul s x"), [], False),
    "folded": (function("a = mul x 1.0; s = sigmoid a; c = cast:f32 s; y = mul x c"), [], False),
    "dead reader": (function(f"{SILU}; unused = abs s"), [], False),
    "sigmoid on the right": (function("a = sigmoid x; s = sigmoid a; y = mul s a"), [], False),
    "sigmoid on the left": (
        function("a = sigmoid x; s = sigmoid a; y = mul a s"),
        ["left-operand-is-sigmoid"],
        False,
    ),
    "alpha": (function(QUICK), ["silu-only"], False),
    "gelu": (function(ACTIVATIONS["GELU"]), ["silu-only"], False),
    "returned": (function(SILU, outputs="y s"), ["sigmoid-has-other-uses"], True),
    "every reason": (
        function(f"{QUICK}; n = abs s", shape="?x4", outputs="y n"),
        ["silu-only", "sigmoid-has-other-uses", "shape-not-static"],
        False,
    ),
    "identity": (function("s = sigmoid x; i = identity s; y = mul x i"), ["pass-through"], True),
    "twins": (
        function("a = abs x; b = abs x; s = sigmoid b; y = mul a s"),
        ["duplicate-producer"],
        True,
    ),
    "exp": (function(WRAPPED["exp"][0]), ["other-spelling"], True),
    "factor": (function(WRAPPED["factor"][0], inputs="x g"), ["outer-factor"], True),
    "arith": (ARITH, ["not-sigmoid-mul"], True),
    "other function op": (
        function(SILU).replace("func.func", "util.func"),
        ["outside-func"],
        False,
    ),
}


def codes(session):
    (diagnosis,) = session.diagnose("buddy-mlir").values()
    assert not diagnosis.observed
    assert diagnosis.fuses == (not diagnosis.reasons)
    return [reason.code for reason in diagnosis.reasons], diagnosis.repairable


@pytest.mark.parametrize("name", CASES)
def test_predictions(name):
    text, expected, repairable = CASES[name]
    session = explorer.load(text)
    assert codes(session) == (expected, repairable)
    session.repair_all()
    assert codes(session)[0] == ([] if repairable else expected)


def test_every_code_has_a_case():
    assert set(CODES) <= {code for _, expected, _ in CASES.values() for code in expected}


@pytest.mark.parametrize("name", [name for name in CASES if name != "other function op"])
def test_a_reproducer_shows_the_same_miss(name):
    text, expected, _ = CASES[name]
    session = explorer.load(text)
    assert codes(explorer.load(session.reproducer(session.sites[0]).text))[0] == expected


def matched_under_the_greedy_driver(text):
    """The results that the pass's rule takes, run by MLIR's own driver with its folding."""
    need_torch_mlir()
    from torch_mlir import ir, rewrite

    def sigmoid_of(value):
        is_sigmoid = isinstance(value.owner, ir.OpView) and value.owner.name == "tosa.sigmoid"
        return value.owner.operands[0] if is_sigmoid else None

    with ir.Context():
        module = ir.Module.parse(text)
        rewrite.apply_patterns_and_fold_greedily(module, rewrite.RewritePatternSet().freeze())
        lines = set()
        for op in module.body.operations[0].regions[0].blocks[0]:
            if op.name == "tosa.mul":
                left, right, _ = op.operands
                gate, x = (left, right) if sigmoid_of(left) is not None else (right, left)
                if sigmoid_of(gate) and sigmoid_of(gate) == x and len(list(gate.uses)) == 1:
                    lines.add(op.location.start_line)
        return {text.splitlines()[line - 1].split()[0] for line in lines}


def assert_agrees(text):
    session = explorer.load(text)
    diagnoses = session.diagnose()
    live = [site.id for site in session.sites if site.output.is_output]
    taken = matched_under_the_greedy_driver(text)
    assert [diagnoses[site].fuses for site in live] == [site in taken for site in live]


@pytest.mark.parametrize("name", ["folded", "dead reader", "identity", "sigmoid on the left"])
def test_folding_is_as_predicted(name):
    assert_agrees(CASES[name][0])


@given(programs(["tosa1"]))
def test_predictions_agree_with_the_rule(text):
    assert_agrees(text.replace("?x4", "2x4"))
