import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import explorer
from explorer.recognise.curve import number_text
from tests.core.spell import feeds, spell
from tests.support import run

CUBIC = "(x + 0.044715 * x ** 3)"

EQUAL = [
    ("x * Reciprocal(1 + Exp(-x))", "swish", 1),
    ("x * (1 + Exp(-x)) ** -1", "swish", 1),
    ("e = Exp(x); x * e / (1 + e)", "swish", 1),
    ("x * (Exp(x) / (Exp(x) + 1))", "swish", 1),
    ("x * (1 - Sigmoid(-x))", "swish", 1),
    ("x * (1 - 1 / (1 + Exp(1.702 * x)))", "swish", 1.702),
    ("x - x * Sigmoid(-x)", "swish", 1),
    ("x - x / (1 + Exp(x))", "swish", 1),
    ("x * Exp(-Softplus(-x))", "swish", 1),
    ("x * Exp(x - Softplus(x))", "swish", 1),
    ("x * (0.5 * Tanh(0.851 * x) + 0.5)", "swish", 1.702),
    ("0.5 * (x + x * Tanh(x / 2))", "swish", 1),
    ("h = x / 2; h + h * Tanh(h)", "swish", 1),
    ("h = x / 2; x * Exp(h) / (2 * Cosh(h))", "swish", 1),
    ("x / (1 + 2.718281828459045 ** (-x))", "swish", 1),
    ("x / (1 + 2 ** (-x))", "swish", np.log(2)),
    ("x * Sigmoid(x + x)", "swish", 2),
    ("x * Sigmoid(Sum(x, x, x))", "swish", 3),
    ("x * Sigmoid(x + 0)", "swish", 1),
    ("x * Sigmoid(0 - x)", "swish", -1),
    ("x * Sigmoid(x * Sqrt(4))", "swish", 2),
    ("x * Sigmoid(x * 1e-5)", "swish", 1e-5),
    ("x * Sigmoid(0 * x)", "swish", 0),
    ("x * Sigmoid(x * 1e30)", "swish", 1e30),
    ("x * Sigmoid(x * 3000)", "swish", 3000),
    ("x * Sigmoid(x * ConstantOfShape(Shape(x), value=1.5))", "swish", 1.5),
    ("x / (Expand(1, Shape(x)) + Exp(-x))", "swish", 1),
    ("x * Where(Greater(x, 0), 1 / (1 + Exp(-x)), Exp(x) / (1 + Exp(x)))", "swish", 1),
    ("e = Exp(-Abs(x)); x * Where(Less(x, 0), e, 1) / (1 + e)", "swish", 1),
    ("x * Exp(Min(x, 0)) / (1 + Exp(-Abs(x)))", "swish", 1),
    ("Identity(x) * Dropout(Sigmoid(f32(x)))", "swish", 1),
    ("x * f32(Sigmoid(f64(x)))", "swish", 1),
    ("f64(x) * f64(Sigmoid(x))", "swish", 1),
    ("x * Reshape(Sigmoid(x), Shape(x))", "swish", 1),
    ("x / (Expand(1, Shape(x, start=0)) + Exp(-x))", "swish", 1),
    ("x * Sigmoid(x * Gather([1, 1.5], Constant(value_int=1)))", "swish", 1.5),
    ("(-x) * (-Sigmoid(x))", "swish", 1),
    ("(2 * x) * Sigmoid(x)", "swish", 1),
    ("x * (g * Sigmoid(x))", "swish", 1),
    ("(x * g) * (h * Sigmoid(1.5 * x))", "swish", 1.5),
    ("(x / g) * Sigmoid(x)", "swish", 1),
    ("(x * g) / (1 + Exp(-x))", "swish", 1),
    ("x / (g * (1 + Exp(-x)))", "swish", 1),
    ("(x * [1, 2, 3, 4]) * Sigmoid(x)", "swish", 1),
    ("(x * x) * Sigmoid(x)", "swish", 1),
    ("m = a * b; (m * g) * Sigmoid(m)", "swish", 1),
    ("(a + b) * Sigmoid(b + a)", "swish", 1),
    ("(x + 1) * Sigmoid(2 * (x + 1))", "swish", 2),
    ("Softmax(Relu(x)) * Sigmoid(Softmax(Relu(x)))", "swish", 1),
    ("(0.5 * x) * (1 + Erf(x / 1.4142135623730951))", "gelu", None),
    ("x * (0.5 * (1 + Erf(x * 0.7071067811865476)))", "gelu", None),
    ("x * (Erf(x / Sqrt(2)) + 1) / 2", "gelu", None),
    ("h = 0.5 * x; h + h * Erf(x * 0.70710678)", "gelu", None),
    ("0.5 * x * (1 - Erf(-x / 1.4142135))", "gelu", None),
    ("x * (1 + Erf(x / 1.4142135))", "gelu", None),
    (f"0.5 * x * (1 + Tanh(0.7978845608028654 * {CUBIC}))", "gelu_tanh", None),
    ("0.5 * x * (1 + Tanh(x * 0.7978845608 * (1 + 0.044715 * x * x)))", "gelu_tanh", None),
    ("x * (0.5 + 0.5 * Tanh(0.7978845608 * x + 0.0356774081 * (x * x * x)))", "gelu_tanh", None),
    (f"x * Sigmoid(1.5957691216 * {CUBIC})", "gelu_tanh", None),
    ("x * HardSigmoid(x, alpha=0.16666667)", "hardswish", None),
    ("x * Clip(x + 3, 0, 6) / 6", "hardswish", None),
    ("x * (Clip(x + 3, 0, 6) * 0.16666667)", "hardswish", None),
    ("x * Min(Max(x / 6 + 0.5, 0), 1)", "hardswish", None),
    ("(x / 6) * Min(Relu(x + 3), 6)", "hardswish", None),
    ("x * (Clip(x, -3, 3) + 3) / 6", "hardswish", None),
    ("x * Tanh(Softplus(x))", "mish", None),
    ("Tanh(Log(Exp(x) + 1)) * x", "mish", None),
    ("e = Exp(x); n = e * e + 2 * e; x * n / (n + 2)", "mish", None),
    ("x * Tanh(Where(Greater(x, 20), x, Log(1 + Exp(x))))", "mish", None),
]

DIFFERENT = [
    "x * Sigmoid(x + 1e-4)",
    "x / (1.001 + Exp(-x))",
    "x * (Sigmoid(x) + 1e-6)",
    "x * Sigmoid(Abs(x))",
    "Abs(x) * Sigmoid(x)",
    "Relu(x) * Sigmoid(x)",
    "x * Sigmoid(x * x)",
    "x * Sigmoid(x + 1e-6 * x ** 3)",
    "x * Sigmoid(Sigmoid(x))",
    "x * Tanh(x)",
    "x / Sigmoid(x)",
    "x + Sigmoid(x)",
    "x * Sigmoid(Clip(x, -50, 50))",
    "Min(x, 1e30) * Sigmoid(x)",
    "Min(x * 1e-20, 1e10) * 1e20 * Sigmoid(x)",
    "e = Exp(x); Min(x, 20000) * e / (1 + e)",
    "x * Where(Equal(x * 2, 14.6), 0, Sigmoid(x))",
    "x * Where(Less(Abs(3 * x - 1000.7), 0.01), 0, Sigmoid(x))",
    "x * (Sigmoid(x) + Exp(-1e6 * (2 * x - 77.7) ** 2))",
    "Sqrt(x) ** 2 * Sigmoid(x)",
    "x * Sigmoid(Transpose(Transpose(x) + 1))",
    "x * Sigmoid(x * [1.702, 1.702, 1.702, 1.703])",
    "RandomUniformLike(x) * Sigmoid(RandomUniformLike(x))",
    "Softmax(x, axis=0) * Sigmoid(Softmax(x, axis=1))",
    "(a - b) * Sigmoid(b - a + 1)",
    "x * Sigmoid(Cast(Cast(x, to=6), to=1))",
    "0.5 * x * (1 + Erf(x))",
    "0.5 * x * (1 + Erf(x / 1.43))",
    "0.5 * x * (1 + Tanh(0.7978845608 * (x + 0.05 * x ** 3)))",
    "x * Clip(x + 3, 0, 7) / 6",
    "x * HardSigmoid(x)",
    "x * Tanh(Softplus(2 * x))",
    "x * Tanh(Relu(x))",
    "x * (Sigmoid(x) + Exp(-100 * (x - 9 - 11) ** 2))",
]


@pytest.mark.filterwarnings("ignore::explorer.ExplorerWarning")
@pytest.mark.parametrize(("source", "activation", "alpha"), EQUAL)
def test_an_equal_spelling_is_found_and_replaced(source, activation, alpha):
    model = spell(source)
    session = explorer.load(model)
    (site,) = session.sites
    assert (site.activation, site.id) == (activation, "y")
    assert site.verdict in ("textbook", "disguised")
    assert site.alpha == (alpha and pytest.approx(alpha, rel=1e-6))
    inputs = feeds(model)
    (expected,) = run(model, inputs)
    for decide in (session.apply, session.repair):
        decide(site)
        (actual,) = run(session.result(), inputs)
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)
        assert session.check().passed


@pytest.mark.parametrize("source", DIFFERENT)
def test_another_function_is_not_passed_off(source):
    assert {site.verdict for site in explorer.load(spell(source)).sites} <= {"lookalike"}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize(
    ("source", "activation"),
    [
        ("x * (Erf(x / 1.4142135623730951) + 1) * 0.5", "gelu"),
        (f"0.5 * x * (1 + Tanh(0.7978845608028654 * {CUBIC}))", "gelu_tanh"),
        ("x * Clip(x + 3, 0, 6) * 0.16666666666666666", "hardswish"),
        ("h = 0.851 * x; h * (1 + Tanh(h)) / 1.702", "swish"),
    ],
)
def test_a_constant_rounded_to_its_dtype_is_exact(source, activation, dtype):
    (site,) = explorer.load(spell(source, dtype)).sites
    assert (site.activation, site.id, site.match.scale) == (activation, "y", 1)
    assert site.verdict != "approximate"


@pytest.mark.parametrize(
    ("source", "activation"),
    [
        ("0.5 * x * (1 + Erf(x / 1.41))", "gelu"),
        ("x * (1 + Erf(x / 1.4142)) * 0.5", "gelu"),
        ("0.5 * x * (1 + Erf(x * 0.707))", "gelu"),
        ("0.5 * x * (1 + Erf(x / 1.4140625))", "gelu"),
        (f"0.5 * x * (1 + Tanh(0.8 * {CUBIC}))", "gelu_tanh"),
        ("0.5 * x * (1 + Tanh(0.7979 * (x + 0.0447 * x ** 3)))", "gelu_tanh"),
        ("x * Clip(x + 3, 0, 6) * 0.1667", "hardswish"),
        ("x * HardSigmoid(x, alpha=0.167)", "hardswish"),
    ],
)
def test_a_coarser_constant_is_approximate(source, activation):
    (site,) = explorer.load(spell(source)).sites
    assert (site.activation, site.verdict) == (activation, "approximate")
    assert site.reasons[0].code == "coarse-constant"


def test_a_clip_that_the_dtype_never_reaches_changes_nothing():
    source = "Clip(x, -65504, 65504) * Sigmoid(x)"
    assert explorer.load(spell(source, "float16")).sites[0].verdict == "disguised"
    assert explorer.load(spell(source, "float32")).sites[0].verdict == "lookalike"


def test_neighbours_are_separate_sites():
    source = "a = x * Sigmoid(x); b = a * Sigmoid(2 * a); y = (b * 3) / 3"
    assert [(s.id, s.alpha) for s in explorer.load(spell(source)).sites] == [("a", 1), ("b", 2)]


def test_a_tanh_gate_is_named():
    (site,) = explorer.load(spell("Tanh(a) * Sigmoid(b)")).sites
    assert site.reasons[0].code == "tanh-gate"


def test_the_search_can_be_limited():
    model = spell("a = x * Sigmoid(x); a * Tanh(Softplus(a))")
    sites = explorer.load(model, activations=["mish"]).sites
    assert [site.activation for site in sites if site.verdict != "lookalike"] == ["mish"]
    with pytest.raises(explorer.ExplorerError, match="Known: swish"):
        explorer.load(model, activations=["relu"])


def test_rounding_by_a_large_constant_is_not_fused_away():
    (site,) = explorer.load(spell("x * Sigmoid((x + 12582912) - 12582912)")).sites
    assert (site.verdict, site.reasons[0].code) == ("approximate", "lossy-arithmetic")


@pytest.mark.parametrize(
    "source",
    [
        "a = f32(x); y = a * f32(Sigmoid(f16(a * f32(1.702))))",
        "a = f32(x); y = a * (Erf(a / f32(1.4142135)) + f32(1)) * f32(0.5)",
    ],
)
def test_float16_that_is_widened_for_some_ops_is_judged_as_float16(source):
    (site,) = explorer.load(spell(source, "float16")).sites
    assert (site.verdict, site.dtype) == ("disguised", "float16")


@pytest.mark.parametrize(
    ("source", "ending"),
    [
        ("gate = Sigmoid(x); gate * gate", "x * x, where x stands for `gate`."),
        ("a * Sigmoid(a + 1)", "x * sigmoid(x + 1), where x stands for `a`."),
        ("a * HardSigmoid(a)", "x * hard_sigmoid(x, 0.2, 0.5), where x stands for `a`."),
        ("x * Sigmoid(x + 1)", "x * sigmoid(x + 1)."),
    ],
)
def test_a_lookalike_says_which_tensor_x_is(source, ending):
    (site,) = explorer.load(spell(source)).sites
    assert site.reasons[0].message.endswith(f"it computes {ending}")


def test_a_formula_can_be_typed_back():
    (site,) = explorer.load(spell("x * HardSigmoid(x, alpha=0.16666667)")).sites
    assert (site.verdict, site.formula) == ("textbook", "x * hard_sigmoid(x, 0.16666667, 0.5)")


@pytest.mark.parametrize("text", ["1.702", "0.044715", "1", "-0.5", "12582912", "1e-05", "inf"])
def test_a_constant_is_shown_as_it_was_written(text):
    assert number_text(float(np.float32(text))) == number_text(float(text)) == text


@pytest.mark.parametrize("text", ["1e+300", "1e-300", "nan"])
def test_a_constant_beyond_float32_is_not_rounded_to_it(text):
    assert number_text(float(text)) == text


@given(st.floats(width=32, allow_nan=False))
def test_a_float32_constant_reads_back(number):
    assert np.float32(number_text(number)) == number
