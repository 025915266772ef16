import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import explorer
from tests.core.spell import spell

pytestmark = pytest.mark.filterwarnings("ignore::explorer.ExplorerWarning")

VERSION_1 = Path(__file__).with_name("decisions_version_1.json")
SOURCE = """
a = x * Sigmoid(x)
b = a * Sigmoid(a + a)
c = b * Tanh(Softplus(b))
d = HardSwish(c)
y = d * Sigmoid(g)
"""


@pytest.fixture
def session():
    return explorer.load(spell(SOURCE))


def test_version_1_opens_whole_and_is_written_the_same(session, tmp_path):
    assert not session.replay(VERSION_1).skipped
    actions = ["applied", "repaired", "substituted", "lowered", "rejected"]
    assert [site.decision for site in session.sites] == actions
    written = session.save_decisions(tmp_path / "d.json")
    assert json.loads(written.read_bytes()) == json.loads(VERSION_1.read_bytes())
    session.undo()
    assert not session.decisions


def test_python_lines_reproduce_the_state(session):
    session.replay(VERSION_1)
    fresh = explorer.load(spell(SOURCE))
    exec(session.to_python(), {"session": fresh})
    assert (fresh.decisions, fresh.result()) == (session.decisions, session.result())


@given(st.text(min_size=1).filter(lambda name: name not in ("x", "t0")))
def test_any_name_survives_both_forms(tmp_path_factory, name):
    model = spell("x * Sigmoid(x)")
    model.graph.node[1].output[0] = model.graph.output[0].name = name
    first, from_file, from_lines = (explorer.load(model) for _ in range(3))
    first.apply_all()
    from_file.replay(first.save_decisions(tmp_path_factory.mktemp("decisions") / "d.json"))
    exec(first.to_python(), {"session": from_lines})
    assert from_file.sites[0].decision == from_lines.sites[0].decision == "applied"


@pytest.mark.parametrize(
    ("first_line", "cause"),
    [
        ("a = Abs(x)", "no such site"),
        ("a = x * Sigmoid(1.1 * x)", "alpha was 1"),
        ("a = x * Tanh(Softplus(x))", "is now Mish"),
        ("a = g * Sigmoid(g)", "now reads `g`"),
        ("a = x * f32(Sigmoid(f16(x)))", "now approximate"),
    ],
)
def test_a_changed_site_is_reported_and_never_guessed(first_line, cause):
    session = explorer.load(spell(SOURCE.replace("a = x * Sigmoid(x)", first_line)))
    with pytest.warns(explorer.ExplorerWarning, match=cause):
        outcome = session.replay(VERSION_1)
    assert list(outcome.skipped) == ["a"]
    assert [site.id for site in outcome.sites] == ["b", "c", "d", "y"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 2', "format version 2"),
        ('"format"', '"kind"', "not a decisions file"),
        ('"applied"', '"fused"', "decision 1: the action 'fused'"),
        ('"site": "b"', '"site": 7', 'decision 2: "site" is 7'),
        ('"site": "b"', '"site": "a"', "twice"),
        ('"onnx"', '"coreml"', "target 'coreml'"),
        ("]", "", "not valid JSON"),
    ],
)
def test_a_bad_file_is_refused_and_decides_nothing(session, tmp_path, old, new, cause):
    (tmp_path / "d.json").write_text(VERSION_1.read_text().replace(old, new))
    with pytest.raises(explorer.ExplorerError, match=f"d.json.*{cause}"):
        session.replay(tmp_path / "d.json")
    assert (session.decisions, session.target) == ((), "onnxruntime")


def test_a_file_saved_on_windows(session, tmp_path):
    path = tmp_path / "décisions 1.JSON"
    path.write_text(VERSION_1.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert len(session.replay(path).sites) == 5
