"""A model beside an optimizer's output."""

import json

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
