"""What onnxruntime does before it fuses: it inlines, widens float16 and merges equal nodes."""

from itertools import product

import pytest

import explorer
from explorer.backends.onnxruntime.simplified import Simplified
from tests.backends.test_onnxruntime import assert_sound, codes, only
from tests.backends.test_reproducer import assert_reproduces
from tests.support import graph

pytestmark = pytest.mark.filterwarnings("ignore::explorer.ExplorerWarning")

TWO_RESULTS = "(float[2,4] x) => (float[2,4] y, float[2,4] z)"


def with_function(body, function):
    return explorer.load(f"""
        <ir_version: 10, opset_import: ["" : 17, "local" : 1]>
        g (float[2,4] x) => (float[2,4] y) {{ {body} }}
        <domain: "local", opset_import: ["" : 17]> {function}""")


@pytest.mark.parametrize("op", ["Identity", "Dropout", "Cast<to = 1>"])
def test_a_call_that_changes_nothing_is_dropped(op):
    body = "t = Sigmoid(x) s = local.F(t) y = Mul(x, s)"
    assert assert_sound(with_function(body, f"F (a) => (b) {{ b = {op}(a) }}"))["y"].fuses


def test_a_call_that_swaps_its_factors_is_a_mul():
    session = with_function("s = Sigmoid(x) y = local.F(x, s)", "F (a, c) => (b) { b = Mul(c, a) }")
    assert assert_sound(session)["y"].fuses
    assert_reproduces(session, session.sites[0])


def test_each_call_may_bring_its_own_alpha():
    function = """F <alpha> (a) => (b) {
        k = Constant<value_float: float = @alpha>() m = Mul(a, k) s = Sigmoid(m) b = Mul(a, s) }"""
    session = with_function("t = local.F<alpha = 1.7>(x) y = local.F<alpha = 1.5>(t)", function)
    assert [each.fuses for each in assert_sound(session).values()] == [True]


@pytest.mark.parametrize(("condition", "status"), [(1, "fuses"), (0, "nothing to fuse")])
def test_a_branch_with_a_constant_condition_is_inlined_or_dropped(condition, status):
    body = """s = Sigmoid(x) y = If(c) <
        then_branch = a () => (float[2,4] r) { r = Mul(x, s) },
        else_branch = b () => (float[2,4] n) { n = Neg(s) }>"""
    diagnoses = assert_sound(explorer.load(graph(body, constants=f"bool c = {{{condition}}}")))
    assert [(each.status, each.repairable) for each in diagnoses.values()] == [(status, False)]
    assert diagnoses.missed == []


def test_a_gate_exported_through_an_identity_is_repaired():
    session = explorer.load(graph("s = Sigmoid(x) z = Identity(s) y = Mul(x, s)", TWO_RESULTS))
    assert not only(session).fuses
    session.repair_all()
    assert assert_sound(session)["y"].fuses


@pytest.mark.parametrize("source", ["Identity", "Transpose", "Neg"])
@pytest.mark.parametrize("wide", list(product([False, True], repeat=3)))
def test_each_op_in_its_own_precision(source, wide):
    def cast(name, is_wide, to_wide):
        return (
            f"Cast<to = {1 if to_wide else 10}>({name})"
            if is_wide != to_wide
            else f"Identity({name})"
        )

    scale, gate, result = wide
    body = f"""
        x = {source}(i) a = {cast("x", False, scale)} m = Mul(a, k) b = {cast("m", scale, gate)}
        s = Sigmoid(b) c = {cast("x", False, result)} d = {cast("s", gate, result)} y = Mul(c, d)
        z = Add(j, bias)"""
    dtype = "float" if result else "float16"
    signature = f"(float16[4,4] i, float16 j) => ({dtype}[4,4] y, float16 z)"
    # The text format writes float16 as its bits.
    alpha = "float k = {1.702}" if scale else "float16 k = {16079}"
    session = explorer.load(graph(body, signature, f"{alpha}, float16 bias = {{15000}}"))
    assert assert_sound(session)["y"].observed


def test_an_outer_factor_is_not_blamed_for_its_shape():
    body = "m = Mul(x, w) s = Sigmoid(x) y = Mul(m, s)"
    session = explorer.load(graph(body, constants="float[4] w = {1, 2, 3, 4}"))
    assert codes(only(session)) == {"outer-factor"}


def test_identical_sites_cost_linear_work(monkeypatch):
    asked, source = [], Simplified.source
    monkeypatch.setattr(Simplified, "source", lambda *args: asked.append(1) or source(*args))
    forwarded = Simplified.forwarded
    monkeypatch.setattr(Simplified, "forwarded", lambda *args: asked.append(1) or forwarded(*args))

    def work(count):
        sites = " ".join(f"s{n} = Sigmoid(x) y{n} = Mul(x, s{n})" for n in range(count))
        model = graph(f"{sites} y = Sum({', '.join(f'y{n}' for n in range(count))})")
        asked.clear()
        assert all(each.fuses for each in explorer.load(model).diagnose().values())
        return len(asked)

    assert work(200) < 2.2 * work(100)


@pytest.mark.parametrize("opset", [17, 20])
@pytest.mark.parametrize("reader", ["Neg(g)", "MatMul(g, i)"])
@pytest.mark.parametrize(
    "source",
    ["x = Mul(i, i)", "j = Sigmoid(i) x = Mul(i, j)", "j = MatMul(i, i) x = Mul(j, root)"],
)
def test_a_mul_in_front_hides_a_gelu_unless_it_is_fused_first(source, reader, opset):
    body = f"""{source} d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) g = Mul(m, half)
        y = {reader}"""
    constants = "float root = {1.4142135}, float one = {1}, float half = {0.5}"
    session = explorer.load(graph(body, "(float[4,4] i) => (float[4,4] y)", constants, opset))
    is_fused_first = "j" in source and (reader, opset) == ("Neg(g)", 17)
    assert codes(assert_sound(session)["g"]) == (set() if is_fused_first else {"input-from-mul"})
    assert_reproduces(session, session.site("g"))
    session.repair_all()
    assert assert_sound(session)["g"].fuses


def test_an_exporting_identity_is_gone_before_twins_are_put_in_order():
    body = "r = Relu(x) s = Sigmoid(r) y = Mul(r, s) z = Identity(s)"
    session = explorer.load(graph(body, TWO_RESULTS))
    session.repair_all()
    assert assert_sound(session)["y"].fuses


def test_the_last_mul_of_a_layer_norm_hides_no_gelu():
    body = """
        mean = ReduceMean<axes = [-1]>(i) c = Sub(i, mean) p = Pow(c, two)
        v = ReduceMean<axes = [-1]>(p) w = Add(v, tiny) r = Sqrt(w) n = Div(c, r) x = Mul(n, gain)
        d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)"""
    constants = """float two = {2}, float tiny = {0.00001}, float[4] gain = {1, 2, 3, 4},
        float root = {1.4142135}, float one = {1}, float half = {0.5}"""
    session = explorer.load(graph(body, "(float[2,4] i) => (float[2,4] y)", constants, 13))
    assert assert_sound(session)["y"].fuses
