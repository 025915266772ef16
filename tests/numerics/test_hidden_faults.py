"""Wrong second models whose outputs agree on the plainest inputs, and their right neighbours."""

import numpy as np
import onnx
import pytest

import explorer
from tests.numerics.test_two_models import compare, renamed, swish
from tests.support import graph

BATCHED = "(float[batch,4] x) => (float[batch,4] y)"
SMALL = "float[4] b = {0.001,0.002,0.003,0.004}, float k = {0.00001}, float half = {0.5}"
either_way = pytest.mark.parametrize("rename", [lambda model: model, renamed])


def small(body):
    model = graph(f"u = Mul(x, k) {body} y = Softmax(a)", constants=SMALL, opset=20)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def fused(model):
    session = explorer.load(model)
    session.apply_all()
    return session


def test_outputs_in_another_order():
    before, after = (
        graph("y = Neg(x) z = Abs(x)", f"(float[4] x) => (float[4] {one}, float[4] {other})")
        for one, other in ("yz", "zy")
    )
    assert "another order" in compare(before, after).cause


def test_a_dynamic_size_that_was_frozen():
    dynamic, fixed = (
        graph("y = Neg(x)", BATCHED),
        graph("y = Neg(x)", BATCHED.replace("batch", "1")),
    )
    assert "now takes only float32[1,4]" in compare(dynamic, fixed).cause
    assert compare(fixed, dynamic).passed
    baked = graph("n = Neg(x) y = Reshape(n, s)", BATCHED, "int64[2] s = {1,4}")
    assert compare(dynamic, baked).status == "failed"
    assert compare(baked, dynamic).passed


def test_a_mask_that_is_ignored():
    signature = "(float[batch,4] x, float[batch,4] mask) => (float[batch,4] y)"
    masked = graph("y = Mul(x, mask)", signature)
    assert compare(masked, masked).passed
    assert compare(masked, graph("y = Identity(x)", signature)).status == "failed"


def test_a_fault_in_the_other_branch():
    before, after = (
        graph(
            "y = If(c) <then_branch = a() => (float[4] p) {p = Neg(x)}, "
            f"else_branch = b() => (float[4] q) {{q = {op}(x)}}>",
            "(float[4] x, bool c) => (float[4] y)",
        )
        for op in ("Abs", "Relu")
    )
    assert compare(before, before).passed
    assert compare(before, after).status == "failed"


def test_nan_or_inf_may_go_only_where_a_site_overflowed():
    before, after = (
        graph("y = Add(x, k)", constants=f"float[4] k = {{0,0,0,{last}}}") for last in ("-inf", 0)
    )
    assert "no longer are" in compare(before, after).cause
    assert compare(graph("y = Sqrt(x)"), graph("a = Abs(x) y = Sqrt(a)")).status == "failed"
    body = "e = Exp(x) d = Add(e, one) s = Div(e, d) y = Mul(x, s)"
    session = fused(graph(body, constants="float one = {1}"))
    inputs = {"x": np.array([[1, 2, 3, 88.9]] * 2)}
    assert compare(session.model, session.result(), inputs).passed


@either_way
def test_the_activation_inside_a_larger_op_is_swept(rename):
    plain = small("h = Add(u, b) a = Gelu(h)")
    right, wrong = (small(f"a = com.microsoft.{op}(u, b)") for op in ("BiasGelu", "FastGelu"))
    assert compare(plain, rename(right)).passed and compare(right, rename(plain)).passed
    for before in (plain, right):
        assert "GELU became tanh GELU" in compare(before, rename(wrong)).cause


@either_way
def test_a_site_that_is_simply_gone_never_passes(rename):
    result = compare(small("a = Gelu(u)"), rename(small("a = Mul(u, half)")))
    assert result.status == "not checked" and "no GELU in its place" in result.cause


def test_a_lookalike_that_was_fused_never_passes():
    before = small("c = Min(u, half) s = Sigmoid(u) a = Mul(c, s)")
    after = small("a = com.microsoft.QuickGelu<alpha = 1.0>(u)")
    assert compare(before, after).first_divergence == "a"
    assert compare(before, renamed(after)).status == "not checked"


@either_way
def test_sites_that_an_optimizer_may_remove(rename):
    first = "n = Abs(x) " + swish("n", "a", 1) + "p = Softmax(a) "
    twice = graph(first + "o = Abs(x) " + swish("o", "b", 1) + "y = Add(p, b)")
    assert compare(twice, rename(graph(first + "y = Add(p, a)"))).passed
    assert compare(graph(first + "y = Neg(x)"), rename(graph("y = Neg(x)"))).passed
    constant = graph(swish("w", "a", 1) + "y = Add(x, a)", constants="float[4] w = {0,1,0,1}")
    folded = graph("y = Add(x, v)", constants="float[4] v = {0,0.7310586,0,0.7310586}")
    assert compare(constant, folded).passed


@pytest.mark.parametrize("alphas", [(1, 1), (1, 1.6), (1.6, 1)])
def test_each_inlined_call_is_compared(alphas):
    calls = small("p = l.f(u) n = Transpose(p) q = l.f(n) a = Transpose(q)")
    calls.opset_import.add(domain="l", version=1)
    text = '<domain: "l", opset_import: ["" : 20]> f(x) => (y) {s = Sigmoid(x) y = Mul(x, s)}'
    calls.functions.append(onnx.parser.parse_function(text))
    one, other = swish("u", "p", alphas[0]), swish("n", "q", alphas[1])
    inlined = small(f"{one} n = Transpose(p) {other} a = Transpose(q)")
    expected = "passed" if alphas == (1, 1) else "failed"
    assert compare(calls, inlined).status == compare(inlined, calls).status == expected


def test_dropout_in_training_mode_draws_alike():
    body = swish("x", "a", 1) + "y = Dropout(a, r, on)"
    assert fused(graph(body, constants="float r = {0.5}, bool on = {1}")).check().passed


def test_a_padding_mask_leaves_the_tokens_in():
    body = "m = Where(key_padding_mask, low, x) p = Softmax(m) " + swish("p", "y", 1)
    signature = "(float[2,4] x, bool[2,4] key_padding_mask) => (float[2,4] y)"
    assert fused(graph(body, signature, "float low = {-inf}")).check().passed


def test_a_sequence_of_the_users_own():
    body = "x = ConcatFromSequence<axis = 0>(q) " + swish("x", "y", 1)
    session = fused(graph(body, "(seq(float[1,4]) q) => (float[?,4] y)"))
    assert session.check({"q": [np.ones((1, 4), np.float32)] * 2}).passed


@pytest.mark.parametrize("name", ["~nobody_here.npz", "a\0.npz"])
def test_odd_names_of_input_files(name):
    with pytest.raises(explorer.ExplorerError, match="npz"):
        fused(graph(swish("x", "y", 1))).check(name)


@pytest.mark.parametrize(
    ("body", "inputs"),
    [
        ("q = Div(i, j) h = Cast<to = 1>(q)", "int64[8] i, int64[8] j"),
        ("l = Log(x) h = ReduceSum(l)", "float[8] x"),
        ("h = Expand(x, size)", "float[1] x, int64[1] size"),
    ],
)
def test_inputs_that_must_be_positive(body, inputs):
    session = fused(graph(f"{body} " + swish("h", "y", 1), f"({inputs}) => (float[?] y)"))
    assert all(session.check(seed=seed).passed for seed in range(3))
