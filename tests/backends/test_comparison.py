"""A model beside an optimizer's output."""

import json

import onnx
import onnxruntime
import pytest

import explorer
from tests.support import case, graph

THREE = """
    m = Mul(x, k) s = Sigmoid(m) a = Mul(x, s)
    n = Mul(a, wide) t = Sigmoid(n) b = Mul(a, t)
    o = Mul(b, k) [gate] u = Sigmoid(o) y = Mul(b, u) [debug] z = Neg(u)"""
SIGNATURE = "(float[2,4] x) => (float[2,4] y, float[2,4] z)"


def three(alpha=1.702):
    return graph(THREE, SIGNATURE, f"float k = {{1.702}}, float[1,1] wide = {{{alpha}}}")


def optimized(source, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    onnxruntime.InferenceSession(source, options)
    return folder / "optimized.onnx"


def test_left_sites_say_how_they_differ_from_the_fused(tmp_path):
    comparison = explorer.compare(three(), optimized(three().SerializeToString(), tmp_path))
    assert comparison.passed
    assert [site.id for site in comparison.fused] == ["a"]
    wide, shared = comparison.left
    assert "The shape of the constants is [1,1]; in the fused sites it is []." in wide.differences
    assert "`gate` is also read by `debug`." in shared.differences
    assert "1 fused, 2 left" in repr(comparison)
    assert "QuickGelu(alpha=1.702)" in repr(comparison)
    assert "QuickGelu" in comparison._repr_html_()
    assert json.loads(json.dumps(comparison.to_record()))["sites"][1]["status"] == "left"


def test_a_wrong_alpha_fails_at_its_site():
    comparison = explorer.compare(three(), three(alpha=1.6))
    assert not comparison.passed
    assert [site.id for site in comparison.sites if site.numerics == "failed"] == ["b"]


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ("quick", "swish24_alpha", "fused"),
        ("swish24_alpha", "quick", "lowered"),
        ("swish24_alpha", "swish24_alpha", "already fused"),
        ("quick", "bias_in_gate", "changed"),
        ("quick", "gelu_erf_opset17", "changed"),
    ],
)
def test_what_became_of_a_site(before, after, status):
    comparison = explorer.compare(case(before), case(after))
    assert [site.status for site in comparison.sites] == [status]
    assert comparison.passed == (status != "changed")


def test_a_site_that_cannot_be_found_is_gone():
    comparison = explorer.compare(case("silu"), graph("y = Relu(x)"))
    assert [site.status for site in comparison.sites] == ["gone"]
    assert not comparison.passed


def test_a_session_stands_for_its_result():
    session = explorer.load(case("exp_div"))
    session.apply_all()
    assert [site.status for site in explorer.compare(case("exp_div"), session).sites] == ["fused"]


def test_a_real_model(models, tmp_path):
    source = models / "clip_text_narrow.ts.onnx"
    comparison = explorer.compare(source, optimized(source, tmp_path))
    assert (len(comparison.fused), comparison.left, comparison.passed) == (12, [], True)


def renamed(path):
    model = onnx.load(path)
    results = {each.name for each in model.graph.output}
    inner = [name for node in model.graph.node for name in node.output if name not in results]
    names = {name: f"t{number}" for number, name in enumerate(inner)}
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    del model.graph.value_info[:]
    return model


def test_a_gelu_that_took_in_its_bias_is_found_under_another_name(tmp_path):
    body = """
        x = Add(i, b) d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) g = Mul(m, half)
        y = Neg(g)"""
    constants = """
        float[4] b = {1, 2, 3, 4}, float root = {1.4142135}, float one = {1}, float half = {0.5}"""
    model = graph(body, "(float[2,4] i) => (float[2,4] y)", constants)
    after = renamed(optimized(model.SerializeToString(), tmp_path))
    (site,) = explorer.compare(model, after).sites
    assert (site.status, site.after.root.op) == ("fused", "BiasGelu")


def with_contrib(body, signature):
    model = graph(body, signature)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def test_an_op_without_the_activation_is_no_fusion_of_it():
    signature = "(float[4,4] x) => (float[4,4] y)"
    before = graph("s = Sigmoid(x) y = Mul(x, s)", signature)
    after = with_contrib("y = com.microsoft.FusedMatMul(x, x)", signature)
    assert [site.status for site in explorer.compare(before, after).sites] == ["gone"]


def test_a_hardswish_that_went_into_a_conv_is_fused():
    signature = "(float[1,4,2,2] i, float[4,4,1,1] w) => (float[1,4,2,2] y)"
    body = "x = Conv(i, w) s = HardSigmoid<alpha = 0.16666667>(x) y = Mul(x, s)"
    after = with_contrib('y = com.microsoft.nchwc.Conv<activation = "HardSwish">(i, w)', signature)
    after.opset_import.add(domain="com.microsoft.nchwc", version=1)
    comparison = explorer.compare(graph(body, signature), after)
    assert [site.status for site in comparison.sites] == ["fused"]
    assert "HardSwish: fused" in comparison._repr_html_()
