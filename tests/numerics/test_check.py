import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import explorer
from explorer.numerics import check, check_models
from tests.support import case, cases_of, graph

pytestmark = pytest.mark.filterwarnings("ignore::explorer.errors.ExplorerWarning")

SILU = "s = Sigmoid(x) y = Mul(x, s)"
RUNNABLE = [name for name in cases_of("plain", "shared", "wrapped", "gelu") if name != "bfloat16"]


def applied(model, **options):
    session = explorer.load(model, **options)
    session.apply([site for site in session.sites if site.verdict != "lookalike"])
    return session


@pytest.mark.parametrize("name", RUNNABLE)
@pytest.mark.parametrize("action", ["apply", "repair"])
def test_right_edits_pass_on_real_kernels_and_real_activations(name, action):
    session = explorer.load(case(name))
    getattr(session, action)([site for site in session.sites if site.match])
    for result in (session.check(), check_models(session.model, session.draft.result)):
        assert result.passed, result
        assert result.sites
        assert all(site.sweep.observed and site.error is not None for site in result.sites)


def test_a_lowered_activation_passes():
    session = explorer.load(case("swish24_alpha"))
    session.lower_all()
    assert [(site.change, site.status) for site in session.check().sites] == [("lowered", "passed")]


def fused_matmul(alpha):
    model = graph(
        f"y = com.microsoft.FusedMatMul<alpha = {alpha}, transB = 1>(x, w)",
        "(float[2,4] x, float[3,4] w) => (float[2,3] y)",
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    return explorer.load(model)


def test_a_lowered_compound_is_compared_on_real_activations():
    session = fused_matmul(0.5)
    session.lower_all()
    result = session.check()
    assert result.passed and result.sites[0].sweep is None
    assert check_models(fused_matmul(0.6).model, session.draft.result).first_divergence == "y"
    with pytest.raises(explorer.ExplorerError, match="no sweep"):
        session.sweep(session.sites[0])


def test_a_substitution_fails_and_shows_its_cost_at_the_site_and_the_outputs():
    session = explorer.load(case("gelu_erf_opset17"))
    session.substitute(session.sites[0], "swish")
    result = session.check({"x": np.linspace(-4, 4, 8).reshape(2, 4)})
    assert result.status == "failed" and "asked for" in result.summary
    assert result.sites[0].sweep.max_error == pytest.approx(0.0203, abs=1e-4)
    assert result.outputs[0].absolute == pytest.approx(result.sites[0].error, rel=1e-3)
    assert result.sites[0].seen == (-4, 4)


@pytest.mark.parametrize("name", ["silu_qdq_inside", "narrowing_cast_in_gate"])
def test_dropping_a_lossy_step_is_never_passed(name):
    assert applied(case(name)).check().status == "failed"


def test_an_emitted_op_that_is_not_what_was_planned_is_caught():
    session = applied(case("quick"))
    assert session.check().passed
    (edit,) = session.draft.edits.values()
    edit.nodes[-1].native.attribute[0].f = 1.6
    result = check(replace(session.draft), {"x": np.full((2, 4), 1e-7)})
    assert result.first_divergence == "y"
    assert result.outputs[0].status == "passed"


def test_a_wrongly_wired_multiplier_is_caught_on_real_activations():
    session = applied(case("reassociated_x"))
    (edit,) = session.draft.edits.values()
    assert session.check().passed
    edit.nodes[-1].native.input[1] = "x"
    result = check(replace(session.draft), None)
    assert result.first_divergence == "y" and "real activations" in result.summary


def test_x_as_its_own_multiplier_and_a_divisor():
    body = "a = Mul(x, x) b = Div(a, g) s = Sigmoid(x) y = Mul(b, s)"
    result = applied(graph(body, "(float[2,4] x, float[4] g) => (float[2,4] y)")).check()
    assert result.passed and result.sites[0].sweep.observed


def test_no_decisions_is_said_plainly():
    assert explorer.load(case("quick")).check().summary.startswith("No decision changes")


def test_without_a_kernel_the_sweep_is_still_reported():
    result = applied(case("bfloat16")).check()
    assert (result.status, result.passed) == ("not checked", False)
    assert "no CPU kernel" in result.cause
    assert result.sites[0].status == "passed"


def test_bfloat16_inputs_and_outputs_run():
    body = "u = Cast<to = 1>(x) s = Sigmoid(u) v = Mul(u, s) y = Cast<to = 16>(v)"
    result = applied(graph(body, "(bfloat16[2,4] x) => (bfloat16[2,4] y)")).check()
    assert result.passed and result.outputs[0].type == "bfloat16[2,4]"


def test_all_nan_outputs_are_not_a_pass():
    body = "s = Sigmoid(x) m = Mul(x, s) a = Abs(m) n = Neg(a) y = Log(n)"
    result = applied(graph(body)).check()
    assert result.status == "not checked" and result.outputs[0].nans == (8, 8)


def test_an_original_that_overflows_is_no_alarm():
    body = "e = Exp(x) d = Add(e, one) g = Div(e, d) y = Mul(x, g)"
    session = applied(graph(body, constants="float one = {1}"))
    result = session.check({"x": [[0, 1, 2, 100], [-1, -2, -100, 200]]})
    assert result.passed and result.outputs[0].nans == (2, 0)
    assert "Only the original overflows" in repr(result.sites[0].sweep)


@pytest.mark.parametrize("name", ["tanh", "exp_div", "exp_div_alpha", "gelu_erf_opset17"])
@pytest.mark.parametrize("centre", [-17, -6, 0, 30])
def test_the_tails_are_no_alarm(name, centre):
    x = centre + np.linspace(-1, 1, 8).reshape(2, 4)
    assert applied(case(name)).check({"x": x}).status != "failed"


def deep(dtype, layers, gain, tail="y = Identity(x{last})", output=None):
    """A chain whose layers each multiply an error by about `gain`."""
    body = "".join(
        f"h{at} = MatMul(x{at}, w) n{at} = Neg(h{at}) e{at} = Exp(n{at}) d{at} = Add(e{at}, one) "
        f"a{at} = Div(h{at}, d{at}) x{at + 1} = Sin(a{at}) "
        for at in range(layers)
    )
    signature = f"({dtype}[16,32] x0) => ({output or dtype}[16,32] y)"
    model = graph(body + tail.format(last=layers), signature)
    kind = {"float": np.float32, "float16": np.float16}[dtype]
    weights = np.random.default_rng(0).standard_normal((32, 32)) * gain / np.sqrt(32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights.astype(kind), "w"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((), kind), "one"))
    return model


def test_a_deep_float16_model_with_float32_outputs_is_no_alarm():
    assert applied(deep("float16", 40, 1.9, "y = Cast<to = 1>(x{last})", "float")).check().passed


def test_amplified_rounding_is_measured_and_not_blamed_on_the_fusion():
    result = applied(deep("float", 16, 4)).check()
    assert result.passed and "amplifies rounding" in result.outputs[0].detail


def test_a_chaotic_model_proves_nothing():
    result = applied(deep("float", 60, 6)).check()
    assert result.status == "not checked" and "proves nothing" in result.cause


NESTED = {
    "loop": """y, all = Loop(three, , x) <body = b (int64 i, bool c, float[2,4] v) =>
        (bool d, float[2,4] w, float[2,4] each) {
            d = Identity(c) s = Sigmoid(v) a = Mul(v, s) w = Add(v, ten) each = Identity(a) }>""",
    "scan": """y, all = Scan(x, rows) <num_scan_inputs = 1, scan_output_axes = [0],
        body = b (float[2,4] v, float r) => (float[2,4] w, float[2,4] each) {
            s = Sigmoid(v) each = Mul(v, s) w = Add(v, ten) }>""",
    "if in loop": """y, all = Loop(three, , x) <body = b (int64 i, bool c, float[2,4] v) =>
        (bool d, float[2,4] w, float[2,4] each) {
            d = Identity(c) w = Add(v, ten) second = Equal(i, unit)
            each = If(second) <then_branch = t () => (float[2,4] n) { n = Neg(v) },
                else_branch = e () => (float[2,4] a) { u = Abs(v) s = Sigmoid(u) a = Mul(u, s) }>
        }>""",
}


@pytest.mark.parametrize("kind", NESTED)
def test_real_activations_come_from_every_iteration(kind):
    constants = "int64 three = {3}, int64 unit = {1}, float ten = {10}, float[3] rows = {0,0,0}"
    signature = "(float[2,4] x) => (float[2,4] y, float[3,2,4] all)"
    model = graph(NESTED[kind].replace("three, ,", 'three, "",'), signature, constants)
    result = applied(model).check({"x": np.ones((2, 4))})
    assert result.passed and result.sites[0].seen == (1, 21)
    assert [output.name for output in result.outputs] == ["y", "all"]


def test_real_activations_come_from_every_call_of_a_function():
    text = """<ir_version: 10, opset_import: ["" : 17, "l" : 1]>
        g (float[2] x, float16[2] h) => (float[2] y, float16[2] z) { y = l.Outer(x) z = l.Act(h) }
        <domain: "l", opset_import: ["l" : 1]> Outer (x) => (y) { y = l.Act(x) }
        <domain: "l", opset_import: ["" : 17]> Act (x) => (y) { s = Sigmoid(x) y = Mul(x, s) }"""
    result = applied(text).check({"x": [-3, 1], "h": [0.3, 5]})
    assert result.passed and result.sites[0].seen == (-3, 5)


def test_a_branch_that_is_not_taken_is_reported():
    result = applied(case("inside_if")).check({"x": np.ones((2, 4)), "c": False})
    assert result.passed and result.sites[0].seen is None
    assert "did not reach" in result.notes[0]


def test_random_ops_get_a_fixed_seed_and_the_result_says_so():
    body = "s = Sigmoid(x) m = Mul(x, s) r = RandomNormalLike(m) y = Add(m, r)"
    result = applied(graph(body)).check()
    assert result.passed and "fixed seed" in result.engine


def test_sequence_outputs_are_compared_by_element():
    body = "s = Sigmoid(x) m = Mul(x, s) y = SequenceConstruct(x, m)"
    result = applied(graph(body, "(float[2,4] x) => (seq(float[2,4]) y)")).check()
    assert result.passed and [output.name for output in result.outputs] == ["y[0]", "y[1]"]


def test_progress_rises_and_may_interrupt():
    session, shares = applied(case("quick")), []
    session.check(progress=lambda step, done: shares.append(done))
    assert shares == sorted(shares) and shares[-1] == 1

    def stop(step, done):
        if done > 0.3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        session.check(progress=stop)
    assert session.check().passed


def test_results_are_text_html_and_plain_data():
    model = graph(SILU)
    model.graph.output[0].name = model.graph.node[1].output[0] = "<img src=x>\x1b"
    result = applied(model).check()
    assert "<img" not in result._repr_html_() and "&lt;img" in result._repr_html_()
    assert "\x1b" not in repr(result)
    assert json.loads(json.dumps(result.to_record(), allow_nan=False))["status"] == "passed"


SPELLINGS = [
    "m = Mul(x, k) s = Sigmoid(m) y = Mul(x, s)",
    "m = Mul(x, k) n = Neg(m) e = Exp(n) d = Add(e, one) y = Div(x, d)",
    "m = Mul(x, k) e = Exp(m) d = Add(e, one) g = Div(e, d) y = Mul(g, x)",
    "m = Mul(x, k) h = Mul(m, half) t = Tanh(h) p = Add(t, one) g = Mul(p, half) y = Mul(x, g)",
    "m = Mul(x, k) n = Neg(m) s = Sigmoid(n) g = Sub(one, s) y = Mul(x, g)",
    "m = Mul(x, k) s = Sigmoid(m) h = Mul(x, half) y = Mul(h, s)",
]


def spelled(body, dtype, alpha):
    name = {"float16": "float16", "float32": "float", "float64": "double"}[dtype]
    model = graph(body, f"({name}[8,8] x) => ({name}[8,8] y)")
    for constant, value in (("k", alpha), ("one", 1), ("half", 0.5)):
        tensor = onnx.numpy_helper.from_array(np.array(value, dtype), constant)
        model.graph.initializer.append(tensor)
    return model


@given(
    st.sampled_from(SPELLINGS),
    st.sampled_from(["float16", "float32", "float64"]),
    st.floats(0.1, 8) | st.floats(-8, -0.1),
    st.sampled_from(["onnxruntime", "onnx"]),
    st.sampled_from([0.01, 1, 10]),
)
def test_right_fusions_pass_and_wrong_alphas_fail(body, dtype, alpha, target, spread):
    # At 0.5, `Mul(x, half)` is the scaled x itself, and the site starts there.
    assume(abs(alpha - 0.5) > 0.01)
    inputs = {"x": np.random.default_rng(0).standard_normal((8, 8)) * spread}
    session = applied(spelled(body, dtype, alpha), target=target)
    assert session.check(inputs).passed
    assert check_models(session.model, session.draft.result, inputs).passed
    wrong = applied(spelled(body, dtype, alpha * 1.01), target=target)
    assert check_models(session.model, wrong.draft.result, inputs).status == "failed"


@pytest.mark.parametrize("name", ["gelu", "gelu_tanh", "hardswish", "mish"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_each_activation_sweeps_clean_in_both_directions(name, dtype):
    start = explorer.load(spelled(SILU, dtype, 1), target="onnx")
    if dtype == "float64" and name in ("gelu", "hardswish"):
        with pytest.raises(explorer.ExplorerError, match="no CPU kernel"):
            start.substitute(start.sites[0], name)
        return
    start.substitute(start.sites[0], name)
    fused = explorer.load(start.result())
    fused.lower_all()
    lowered = applied(fused.result())
    for session in (fused, lowered):
        (site,) = session.sites
        assert site.activation == name
        assert session.sweep(site).agrees, session.sweep(site)
        assert session.check().status != "failed"
    assert start.check().status == "failed"
