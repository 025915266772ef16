"""A reproducer runs, shows the same miss and holds no weights."""

import numpy as np
import onnx
import pytest
from hypothesis import given

import explorer
from tests.backends.spellings import models_with_a_site
from tests.support import ANSWERS, case, graph, run


def codes(diagnosis):
    return {reason.code for reason in diagnosis.reasons}


def assert_reproduces(session, site):
    original, reproducer = session.diagnose()[site.id], session.reproducer(site)
    onnx.checker.check_model(reproducer.model, full_check=True)
    again = explorer.load(reproducer.text).diagnose()[reproducer.diagnosis.site]
    assert again.fuses == original.fuses
    assert again.observed or not original.observed
    # Which of two equal nodes survives depends on the order of the whole graph.
    assert codes(again) >= codes(original) - {"merged-with-twin"}
    return reproducer


@pytest.mark.parametrize("name", ANSWERS)
def test_cases(name):
    session = explorer.load(case(name))
    assert_reproduces(session, session.sites[0])


@given(models_with_a_site())
def test_generated_spellings(model):
    session = explorer.load(model)
    assert_reproduces(session, session.sites[0])


@pytest.mark.parametrize("action", ["apply", "repair"])
@pytest.mark.parametrize("target", ["onnx", "onnxruntime"])
def test_it_follows_the_decisions(action, target):
    session = explorer.load(case("exp_div"), target=target)
    getattr(session, action)("y")
    assert "Exp" not in assert_reproduces(session, session.sites[0]).text


@pytest.mark.parametrize("name", ["efficientnet_b0.ts", "clip_vision_narrow_fp16.ts"])
def test_real_models_give_tiny_ones(models, name):
    session = explorer.load(models / f"{name}.onnx")
    for site in session.sites[:3]:
        assert assert_reproduces(session, site).model.ByteSize() < 3000


@pytest.mark.parametrize(
    "body",
    [
        "x = Conv(i, w, b) s = HardSigmoid<alpha=0.1666667>(x) h = Mul(x, s) y = Add(h, x)",
        "s = Sigmoid(i) h = Mul(i, s) c = Conv(s, w, b) y = Add(h, c)",
        "m = Mul(i, k) s = Sigmoid(m) y = Mul(i, s)",
    ],
)
def test_no_weight_gets_in(body):
    model = graph(body, "(float[1,16,2,2] i) => (float[1,16,2,2] y)")
    random = np.random.default_rng(0)
    shapes = {"w": (16, 16, 1, 1), "b": (16,), "k": (16, 1, 1)}
    weights = {name: random.normal(size=shape).astype("f4") for name, shape in shapes.items()}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in weights.items())
    session = explorer.load(model)
    reproducer = assert_reproduces(session, session.sites[0])
    content = reproducer.model.SerializeToString()
    assert not any(w.tobytes() in content for array in weights.values() for w in array.flat)
    assert run(reproducer.model, {"i": np.ones((1, 16, 2, 2), "f4")})[0].shape == (1, 16, 2, 2)


def test_saving_as_binary_and_text_but_not_over_the_model(tmp_path):
    source = tmp_path / "model.onnx"
    onnx.save(onnx.load(case("sigmoid_fanout")), source)
    reproducer = explorer.load(source).reproducer("y")
    for name in ("miss.onnx", "miss.onnxtxt"):
        saved = explorer.load(reproducer.save(tmp_path / name))
        assert codes(saved.diagnose()["y"]) == {"shared-intermediate"}
    with pytest.raises(explorer.ExplorerError, match="would replace"):
        reproducer.save(source)


def test_a_scalar_weight_upstream_is_made_up_too():
    body = """
        c = Conv(i, w) x = Mul(c, learned) s = HardSigmoid<alpha=0.1666667>(x) h = Mul(x, s)
        y = Neg(h)"""
    model = graph(body, "(float[1,16,2,2] i) => (float[1,16,2,2] y)", "float learned = {0.7312}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((16, 16, 1, 1), "f4"), "w"))
    session = explorer.load(model)
    assert "0.7312" not in assert_reproduces(session, session.sites[0]).text


def test_of_a_table_only_the_entry_in_use_gets_in():
    body = """
        root = Gather(table, place) d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a)
        y = Mul(m, half)"""
    constants = """float[2] table = {0.7312, 1.4142135}, int64 place = {1},
        float one = {1}, float half = {0.5}"""
    session = explorer.load(graph(body, constants=constants))
    assert "0.7312" not in assert_reproduces(session, session.sites[0]).text


def test_a_reshape_to_the_shape_of_x_stays_one():
    body = "t = Sigmoid(x) shape = Shape(x) s = Reshape(t, shape) y = Mul(x, s)"
    session = explorer.load(graph(body, "(float[N,4] x) => (float[N,4] y)"))
    assert codes(assert_reproduces(session, session.sites[0]).diagnosis) == {"pass-through"}


@pytest.mark.parametrize(
    "body",
    [
        "x = Add(r, w) s = HardSigmoid<alpha=0.1666667>(x) h = Mul(x, s) y = Neg(h)",
        "x = Mul(r, w) d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)",
        "m = Mul(r, w) s = Sigmoid(r) y = Mul(m, s)",
    ],
)
def test_it_runs_where_the_model_leaves_the_shape_open(body):
    constants = """float[3] w = {1, 2, 3},
        float root = {1.4142135}, float one = {1}, float half = {0.5}"""
    signature = "(float[6] i, int64[K] shape) => (float[A,B] y)"
    session = explorer.load(graph(f"r = Reshape(i, shape) {body}", signature, constants))
    model = assert_reproduces(session, session.sites[0]).model
    (given,) = model.graph.input
    shape = [dim.dim_value or 2 for dim in given.type.tensor_type.shape.dim]
    assert np.isfinite(run(model, {given.name: np.ones(shape, "f4")})[0]).all()


@pytest.mark.parametrize("decide", ["apply", "repair"])
@pytest.mark.parametrize("name", ["clip_mlp.onnx", "clip_mlp.mlpackage", "clip_mlp.mlir"])
def test_a_decided_site_is_reproduced_as_decided(name, decide):
    session = explorer.load(explorer.example(name))
    site = session.sites[0]
    getattr(session, decide)(site)
    (alone,) = explorer.load(session.reproducer(site).model).sites
    assert alone.verdict == {"apply": "fused", "repair": "textbook"}[decide]
