from unittest.mock import patch

import numpy as np
import onnx
import onnxruntime
import pytest

import explorer
from explorer.formats import open_model
from explorer.formats.onnx.sessions import open_session
from explorer.numerics import check_models
from tests.support import graph


def compare(before, after, inputs=None):
    return check_models(open_model(before), open_model(after), inputs)


def renamed(model):
    """As an optimizer that numbers every inner tensor afresh would leave it."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    kept = {output.name for output in copy.graph.output}
    inner = [name for node in copy.graph.node for name in node.output if name not in kept]
    names = {name: f"t{place}" for place, name in enumerate(inner)}
    for node in copy.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    del copy.graph.value_info[:]
    return copy


def swish(x, y, alpha):
    return (
        f"k{y} = Constant<value = float {{{alpha}}}>() m{y} = Mul({x}, k{y}) "
        f"s{y} = Sigmoid(m{y}) {y} = Mul({x}, s{y}) "
    )


def chain(*alphas, shift=""):
    """`shift` adds 1 before that site."""
    body = ""
    for at, alpha in enumerate(alphas):
        step = f"Add(a{at}, one)" if shift == at else f"Softmax(a{at})"
        body += f"h{at} = {step} " + swish(f"h{at}", f"a{at + 1}", alpha)
    body = f"a0 = Identity(x) {body} y = Softmax(a{len(alphas)})"
    return graph(body, constants="float one = {1}")


@pytest.mark.parametrize("rename", [lambda model: model, renamed])
@pytest.mark.parametrize("name", ["clip_text_narrow.ts.onnx", "clip_vision_narrow_fp16.ts.onnx"])
def test_one_alpha_among_clips_twelve(models, name, rename):
    session = explorer.load(models / name)
    session.apply_all()
    fused = rename(session.result())
    assert compare(models / name, fused).passed
    [node for node in fused.graph.node if node.op_type == "QuickGelu"][7].attribute[0].f = 1.6
    result = compare(models / name, fused)
    assert result.first_divergence == session.sites[7].id
    assert [site.status for site in result.sites].count("failed") == 1
    assert "alpha 1.6" in result.summary


@pytest.mark.parametrize("name", ["clip_text_narrow.ts.onnx", "efficientnet_b0.ts.onnx"])
@pytest.mark.parametrize("level", ["ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"])
def test_onnxruntimes_own_output_passes(models, name, level, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / name)
    level = getattr(onnxruntime.GraphOptimizationLevel, level)
    open_session(onnx.load(models / name), level=level, options=options)
    result = compare(models / name, tmp_path / name)
    assert result.passed, result


def test_a_wrong_alpha_that_the_outputs_hide():
    before, after = (graph(swish("x", "a", alpha) + "y = Softmax(a)") for alpha in (1, 1.5))
    result = compare(before, renamed(after), {"x": np.full((2, 4), 1e-4)})
    assert result.outputs[0].status == "passed"
    assert result.first_divergence == "a"


def test_tanh_gelu_is_not_gelu_even_in_float16():
    exact, tanh = (
        graph(f'y = Gelu<approximate = "{how}">(x)', "(float16[4] x) => (float16[4] y)", opset=20)
        for how in ("none", "tanh")
    )
    assert "GELU became tanh GELU" in compare(exact, tanh).summary


def test_swapped_alphas_are_told_apart_by_depth():
    assert compare(chain(1, 1.702, 1), renamed(chain(1, 1.702, 1))).passed
    assert compare(chain(1, 1.702, 1), renamed(chain(1, 1, 1.702))).first_divergence == "a2"


def test_reordered_and_renamed_branches_are_no_alarm():
    branches = ["p = Softmax(x) " + swish("p", "a", 1), "q = Hardmax(x) " + swish("q", "b", 1.702)]
    before, after = (
        graph("".join(order) + "y = Sub(a, b)") for order in (branches, branches[::-1])
    )
    assert compare(renamed(before), renamed(after)).passed


def test_a_fault_between_sites_names_the_first_site_that_feels_it():
    result = compare(chain(1, 1, 1), chain(1, 1, 1, shift=1))
    assert (result.status, result.first_divergence) == ("failed", "a2")


def test_a_site_that_became_a_lookalike_fails_whatever_the_outputs():
    after = graph("m = Mul(x, k) s = Sigmoid(m) y = Mul(x, s)", constants="float[4] k = {1,1,1,2}")
    result = compare(graph(swish("x", "y", 1)), after, {"x": np.full((2, 4), 1e-7)})
    assert result.first_divergence == "y"


@pytest.mark.parametrize(
    ("body", "signature", "words"),
    [
        ("z = Neg(x)", "(float[2,4] x) => (float[2,4] z)", "`y` is gone"),
        ("y = Neg(u)", "(float[2,4] u) => (float[2,4] y)", "`x` is gone"),
        ("y = Transpose(x)", "(float[2,4] x) => (float[4,2] y)", "now float32[4,2]"),
        ("y = Transpose(x)", "(float[2,4] x) => (float[?,?] y)", "now float32[4,2]"),
        ("y = Cast<to = 11>(x)", "(float[2,4] x) => (double[2,4] y)", "now float64"),
        ("y = Log(x)", "(float[2,4] x) => (float[2,4] y)", "became NaN"),
    ],
)
def test_names_shapes_dtypes_and_nans(body, signature, words):
    result = compare(graph("y = Neg(x)"), graph(body, signature))
    assert result.status == "failed" and words in result.summary


def test_huge_masked_values_do_not_hide_an_error():
    before, after = (
        graph("y = Add(x, k)", constants=f"float[4] k = {{-3e38, -3e38, -3e38, {last}}}")
        for last in (0, 0.01)
    )
    assert compare(before, after).status == "failed"


def test_integer_outputs_must_be_equal():
    signature = "(float[2,4] x) => (int64[1,4] y)"
    assert compare(graph("y = ArgMax(x)", signature), graph("y = ArgMax(x)", signature)).passed
    result = compare(graph("y = ArgMax(x)", signature), graph("y = ArgMin(x)", signature))
    assert result.status == "failed" and "4 of 4" in result.summary


def test_a_wrong_alpha_is_found_without_weights(models):
    session = explorer.load(models / "smollm2_135m.dynamo.onnx")
    session.apply_all()
    result = session.check()
    assert result.status == "not checked" and ".data is missing" in result.cause
    assert [site.status for site in result.sites] == ["passed"] * 30
    fused = session.result()
    [node for node in fused.graph.node if node.op_type == "QuickGelu"][20].attribute[0].f = 1.5
    sites = [site for site in session.sites if site.match]
    assert compare(session.model, renamed(fused)).first_divergence == sites[20].id


def test_a_renamed_lookalike_in_a_sites_place_is_never_passed():
    before = graph(swish("x", "a", 1) + "y = Softmax(a)")
    body = "m = Mul(x, k) s = Sigmoid(m) a = Mul(x, s) y = Softmax(a)"
    after = renamed(graph(body, constants="float[4] k = {1,1,1,2}"))
    assert compare(before, after, {"x": np.full((2, 4), 1e-7)}).status == "not checked"


def test_a_site_in_an_op_that_cannot_be_split_is_compared_by_its_tensor():
    constants = "float[1,1,1] w = {2}"
    signature = "(float[1,1,4] x) => (float[1,1,4] y)"
    before = graph("h = Conv(x, w) a = HardSwish(h) y = Neg(a)", signature, constants)
    body = 'a = com.microsoft.FusedConv<activation = "HardSwish">(x, w) y = Neg(a)'
    after = graph(body, signature, constants)
    after.opset_import.add(domain="com.microsoft", version=1)
    assert compare(before, after).sites[0].sweep.agrees
    with patch("explorer.formats.onnx.model.OnnxModel.is_compound", return_value=False):
        assert "On real activations only" in compare(before, after).sites[0].detail
        result = compare(before, renamed(after))
    assert result.passed and "only the outputs vouch" in result.notes[0]


def test_the_same_inputs_may_be_at_fault_or_the_model():
    model = graph("y = Reshape(x, size)", "(float[n] x) => (float[?] y)", "int64[1] size = {16}")
    with pytest.raises(explorer.ExplorerError, match="does not accept these inputs"):
        compare(model, model, {"x": np.ones(3)})
    model.graph.initializer[0].int64_data[0] = 17
    assert compare(model, model, {"x": np.ones(3)}).status == "not checked"
