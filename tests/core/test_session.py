import pytest

import explorer
from tests.core.spell import spell
from tests.support import case


@pytest.fixture
def session():
    return explorer.load(spell("a = x * Sigmoid(x); b = a * Sigmoid(a); y = b * Sigmoid(2 * b)"))


def decisions(session):
    return [site.decision for site in session.sites]


def test_apply_all_respects_a_rejection_and_is_one_step(session):
    session.reject("b")
    assert session.apply_all().skipped == {"b": "already rejected"}
    assert decisions(session) == ["applied", "rejected", "applied"]
    assert session.undo()
    assert decisions(session) == [None, "rejected", None]
    assert session.redo()
    assert not session.redo()
    assert decisions(session) == ["applied", "rejected", "applied"]


def test_a_new_decision_ends_redo_and_a_repeated_one_is_no_step(session):
    session.apply("a")
    session.undo()
    session.reject("y")
    session.reject("y")
    assert not session.can_redo
    assert session.undo()
    assert not session.can_undo


def test_a_refused_step_changes_nothing(session):
    with pytest.raises(explorer.ExplorerError, match="no site 'nope'"):
        session.apply(["a", "nope"])
    assert decisions(session) == [None] * 3


def test_decisions_follow_the_target(session):
    session.apply_all()
    session.target = "onnx"
    assert {node.op_type for node in session.result().graph.node} == {"Swish"}
    with pytest.raises(explorer.ExplorerError, match="Known: onnxruntime, onnx"):
        session.target = "tensorrt"


def test_history_that_the_target_cannot_follow_is_refused_and_kept():
    session = explorer.load(spell("x * Tanh(Softplus(x))", opset=13), target="onnx")
    session.apply("y")
    session.undo()
    session.target = "onnxruntime"
    with pytest.raises(explorer.ExplorerError, match="no Mish op"):
        session.redo()
    session.target = "onnx"
    assert session.redo()
    assert decisions(session) == ["applied"]


def test_observers_hear_each_change_until_stopped(session):
    heard = []
    stop = session.observe(lambda: heard.append(decisions(session)[0]))
    session.apply("a")
    session.undo()
    stop()
    session.redo()
    assert heard == ["applied", None]


def test_an_approximate_site_shows_its_error():
    session = explorer.load(case("silu_qdq_inside"))
    with pytest.warns(explorer.ExplorerWarning, match=r"change by up to 0\.0[1-3]"):
        session.apply(session.sites[0])


def test_substitution_shows_its_cost():
    session = explorer.load(case("gelu_erf_opset17"))
    with pytest.warns(explorer.ExplorerWarning, match=r"change by up to 0\.0203"):
        session.substitute("y", "swish")
    assert explorer.load(session.result()).sites[0].label == "QuickGELU"


@pytest.mark.parametrize("alpha", [[1.5], "1.5", 1e40, float("nan")])
def test_a_substitute_needs_a_real_alpha(session, alpha):
    with pytest.raises(explorer.ExplorerError, match="number"):
        session.substitute("a", "swish", alpha)


def test_an_unknown_action_is_not_taken_for_another(session):
    with pytest.raises(explorer.ExplorerError, match="Unknown action 'apply'"):
        session.preview("a", "apply")
