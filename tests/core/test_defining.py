import numpy as np
import onnx
import pytest

import explorer
from explorer.recognise.activations import ACTIVATIONS, BUILT_IN
from tests.core.spell import feeds, spell
from tests.support import run


@pytest.fixture(autouse=True)
def only_built_in_afterwards():
    yield
    for name in ACTIVATIONS.keys() - BUILT_IN.keys():
        explorer.forget_activation(name)


def softsign(x):
    return x / (1 + np.abs(x))


@pytest.mark.parametrize(
    ("function", "op", "attributes", "source"),
    [
        (softsign, "Softsign", {}, "x * Reciprocal(Max(x, -x) + 1)"),
        (lambda x: np.log(1 + np.exp(x)), "Softplus", {}, "Log(Exp(x) + 1)"),
        (lambda x: np.log(1 + np.exp(x)), "Softplus", {}, "Relu(x) + Log(1 + Exp(-Abs(x)))"),
        (lambda x: np.maximum(x, 0.1 * x), "LeakyRelu", {"alpha": 0.1}, "Max(x, x * 0.1)"),
        (lambda x: np.where(x > 0, x, np.expm1(x)), "Elu", {}, "Relu(x) + (Exp(Min(x, 0)) - 1)"),
    ],
)
def test_a_defined_activation_gets_the_whole_job(function, op, attributes, source):
    model = onnx.shape_inference.infer_shapes(spell(source))
    explorer.define_activation("mine", function, op, attributes=attributes)
    session = explorer.load(model)
    assert [(site.id, site.activation) for site in session.apply_all().sites] == [("y", "mine")]
    result = session.result()
    assert [node.op_type for node in result.graph.node] == [op]
    np.testing.assert_allclose(run(result, feeds(model)), run(model, feeds(model)), atol=1e-6)
    assert session.check().passed
    assert [site.verdict for site in explorer.load(result).sites] == ["fused"]


def test_an_op_of_the_users_own_domain():
    explorer.define_activation("relu2", lambda x: np.maximum(x, 0) ** 2, "Relu2", domain="my.ops")
    session = explorer.load(spell("r = Relu(x); a = r * r; y = a * Sigmoid(a)"))
    assert [site.activation for site in session.apply_all().sites] == ["relu2", "swish"]
    assert "my.ops" in [each.domain for each in session.result().opset_import]
    assert session.check().status == "not checked"


def test_it_does_not_hide_a_built_in_one_that_contains_it():
    explorer.define_activation("smooth", lambda x: np.log1p(np.exp(x)), "Softplus")
    (site,) = explorer.load(spell("x * Tanh(Log(1 + Exp(x)))")).sites
    assert site.activation == "mish"


def test_another_function_is_not_passed_off_as_it():
    explorer.define_activation("softsign", softsign, "Softsign")
    assert not explorer.load(spell("x / (1.001 + Abs(x))")).sites


def test_a_session_from_before_a_redefinition_does_not_mix_the_two():
    explorer.define_activation("mine", softsign, "Softsign")
    session = explorer.load(spell("x / (1 + Abs(x))"))
    explorer.define_activation("mine", np.tanh, "Tanh")
    with pytest.raises(explorer.ExplorerError, match="redefined"):
        session.apply("y")


@pytest.mark.parametrize(
    ("name", "function", "op", "options", "cause"),
    [
        ("swish", softsign, "Softsign", {}, "built in"),
        ("two words", softsign, "Softsign", {}, "name is a word"),
        ("f", lambda x: max(x, 0), "Relu", {}, "raised ValueError"),
        ("f", None, "Relu", {}, "raised TypeError"),
        ("f", lambda x: x.sum(), "Relu", {}, "it returned"),
        ("f", lambda x: np.tanh(x).astype(np.float32), "Tanh", {}, "returned float32"),
        ("f", lambda x: np.tanh(x, out=x), "Tanh", {}, "in place"),
        ("f", np.log, "Log", {}, "not finite"),
        ("f", lambda x: np.exp(x) / np.exp(x).sum(), "Softmax", {}, "not elementwise"),
        ("f", lambda x: 2 * x, "Identity", {}, "straight line"),
        ("f", softsign, "SoftSign", {}, "Did you mean Softsign"),
        ("f", softsign, "Tanh", {}, "Tanh computes something else"),
        ("f", lambda x: np.clip(x, 0, 20), "Relu", {}, "Relu computes something else"),
        ("f", softsign, "Add", {}, "cannot be used like this"),
        ("f", softsign, "Softsign", {"attributes": {"beta": 1.0}}, "cannot be used like this"),
    ],
)
def test_a_bad_definition_is_refused_at_once(name, function, op, options, cause):
    with pytest.raises(explorer.ExplorerError, match=cause):
        explorer.define_activation(name, function, op, **options)
    assert ACTIVATIONS == BUILT_IN
