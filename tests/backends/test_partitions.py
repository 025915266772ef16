import gc
import weakref

import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnxruntime.tools.mobile_helpers import usability_checker

import explorer
from explorer import ExplorerError
from explorer.backends.partitions import PROVIDERS, partitions, providers
from tests.onnx_format.exports import WITH_WEIGHTS, saved_at_extended
from tests.support import graph

SANDWICH = "[in] a = Relu(x) [gate] s = Sigmoid(a) [act] m = Mul(a, s) [out] y = Tanh(m)"


def estimated_groups(model, provider):
    """By onnxruntime's own estimator."""
    table = f"coreml_supported_{provider.removeprefix('coreml-')}_ops.md"
    info = usability_checker.check_coreml_partitions(model, False, table)
    return [{node.name for node in group} for group in info.supported_groups]


def assert_agrees(model):
    for number, node in enumerate(model.graph.node):
        node.name = str(number)
    session = explorer.load(model)
    for provider in PROVIDERS:
        ours = partitions(session.draft, provider, observe=False)
        # The estimator skips ReduceSum on NeuralNetwork, for a slip in the list.
        sums = {node.name for node in model.graph.node if node.op_type == "ReduceSum"}
        theirs = [group - sums for group in estimated_groups(model, provider)]
        assert [set(each.nodes) - sums for each in ours] == theirs


@pytest.fixture(autouse=True)
def without_coreml(monkeypatch):
    """So that a Mac predicts too."""
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])


@st.composite
def random_graphs(draw):
    names, lines = ["x"], []
    for number in range(draw(st.integers(1, 25))):
        op = draw(st.sampled_from(["Add", "Mul", "Mod", "Min", "Max"]))
        left, right = (draw(st.sampled_from(names[-5:])) for _ in range(2))
        lines.append(f"[n{number}] t{number} = {op}({left}, {right})")
        names.append(f"t{number}")
    return graph(" ".join(lines), f"(float[2] x) => (float[2] {names[-1]})")


@given(random_graphs())
def test_the_groups_are_the_estimators_on_random_graphs(model):
    assert_agrees(model)


@given(random_graphs())
def test_every_gap_between_partitions_has_a_cause(model):
    found = explorer.load(model).partitions(["Add", "Mul", "Min", "Max"])
    assert [(each.op, each.count) for each in found.breaks] == [("Mod", len(found) - 1)] * (
        len(found) > 1
    )


@pytest.mark.parametrize("name", [*WITH_WEIGHTS, "smollm2_135m.dynamo.onnx"])
def test_the_groups_are_the_estimators_on_real_models(models, tmp_path, name):
    assert_agrees(onnx.load(models / name, load_external_data=False))
    if name in WITH_WEIGHTS:
        assert_agrees(onnx.load(saved_at_extended(models / name, tmp_path / name)))


def test_fusing_efficientnet_adds_dozens_of_partitions_and_lowering_removes_them(models):
    def count(session):
        return len(session.partitions(without=["QuickGelu"]))

    session = explorer.load(models / "efficientnet_b0.ts.onnx")
    assert count(session) == 2
    session.apply_all()
    assert (count(session), len(session.partitions())) == (51, 2)
    assert repr(session.partitions(without="QuickGelu").breaks[0]) == "<QuickGelu: 49 breaks>"
    reopened = explorer.load(session.result())
    assert count(reopened) == 51
    for each in (session, reopened):
        each.lower_all()
        assert count(each) == 2


def test_partitions_follow_the_decisions():
    session = explorer.load(graph(SANDWICH))
    before = session.partitions("coreml-neuralnetwork")
    assert [each.nodes for each in before] == [("in", "gate", "act", "out")]
    assert (before.added_by(session.preview("m")), before.count_with(session.preview("m"))) == (
        1,
        2,
    )
    assert session.partitions().added_by(session.preview("m")) == 0

    session.apply("m")
    after = session.partitions("coreml-neuralnetwork")
    nodes = [node.id for node in session.draft.patch.nodes(session.model.graphs[0])]
    assert [after.index_of(node) for node in nodes] == [0, None, 1]
    assert after.breaks[0].nodes == (nodes[1],)
    assert after.count_with(session.preview("m", "repaired")) == 1
    session.undo()
    assert len(session.partitions("coreml-neuralnetwork")) == 1


def test_a_partition_need_not_be_connected_and_only_ops_between_two_are_breaks():
    body = """n = Neg(x) [a] a = Relu(n) [b] b = Tanh(x) f = Floor(a) g = Sign(f) c = Add(g, b)
        h = Sign(c) d = Relu(h) y = Abs(d)"""
    found = explorer.load(graph(body)).partitions()
    assert (len(found), found[0].nodes) == (3, ("a", "b"))
    assert [(each.op, each.count) for each in found.breaks] == [("Sign", 2), ("Floor", 1)]


@pytest.mark.parametrize(
    "name", ["QuickGelu", " quickgelu", "com.microsoft:QuickGelu", "com.microsoft.QuickGelu"]
)
def test_ops_can_be_added_removed_or_listed(name):
    session = explorer.load(graph(SANDWICH))
    session.apply_all()
    assert len(session.partitions("CoreML-MLProgram", without=[name])) == 2
    assert len(session.partitions("coreml-neuralnetwork", add=name)) == 1
    assert len(session.partitions(iter(["Relu", "ai.onnx:Tanh", name]))) == 1
    assert len(session.partitions({"Relu", "Tanh", "other:QuickGelu"})) == 2
    assert len(session.partitions([])) == 0


@pytest.mark.parametrize(
    ("provider", "middle"),
    [
        ("coreml-mlprogram", "i = ArgMax(a) m = Cast<to=1>(i)"),
        ("coreml-neuralnetwork", "m = ReduceSum(a)"),
    ],
)
def test_slips_in_onnxruntimes_lists_are_read_as_meant(provider, middle):
    model = graph(f"a = Relu(x) {middle} y = Add(m, x)")
    assert len(explorer.load(model).partitions(provider)) == 1


def test_coreml_refuses_ranks_above_five():
    session = explorer.load(graph(SANDWICH, "(float[1,1,1,1,1,2] x) => (float[] y)"))
    assert len(session.partitions(["Relu", "Sigmoid", "Mul", "Tanh"])) == 1
    assert len(session.partitions()) == 0
    session.apply_all()
    assert len(session.partitions()) == 0


def test_calls_are_inlined_and_bodies_stay_on_the_cpu():
    session = explorer.load("""
        <ir_version: 10, opset_import: ["" : 17, "local" : 1]>
        g (float[2] x, bool c) => (float[2] y) {
            a = local.Act(x)
            b = local.Act(a)
            i = If(c) <then_branch = t () => (float[2] p) { [inner] p = Relu(b) },
                       else_branch = e () => (float[2] q) { q = Tanh(x) }>
            y = Relu(i)
        }
        <domain: "local", opset_import: ["" : 17]>
        Act (v) => (w) { r = Relu(v) s = Sigmoid(r) m = Mul(r, s) w = Tanh(m) }""")
    found = session.partitions("coreml-neuralnetwork")
    assert ([len(each) for each in found], found.index_of("inner")) == ([8, 1], None)
    session.apply_all()
    assert len(session.partitions("coreml-neuralnetwork")) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"provider": "npu"}, "Unknown provider 'npu'. Known: coreml-mlprogram, coreml-neural"),
        ({"without": ["QuikGelu"]}, "Did you mean QuickGelu"),
        ({"add": ["Nothing"]}, "Unknown op 'Nothing'"),
        ({"provider": ["Mul", "Sigmod"]}, "Did you mean Sigmoid"),
        ({"provider": None}, "not the name of an op"),
        ({"add": [3]}, "not the name of an op"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ExplorerError, match=message):
        explorer.load(graph(SANDWICH)).partitions(**arguments)


def test_a_prediction_says_so_and_names_stay_text():
    model = graph("a = Relu(x) b = Neg(a) y = Relu(b)")
    model.graph.node[1].name = model.graph.node[1].op_type = "<img onerror=x>"
    found = explorer.load(model).partitions()
    assert not found.observed
    assert repr(found).startswith(
        "2 partitions on coreml-mlprogram (predicted), with 2 of 3 nodes."
    )
    assert "Not modelled" in repr(found)
    assert "&lt;img" in found._repr_html_() and "<img" not in found._repr_html_()


def test_an_installed_provider_is_observed(monkeypatch):
    # The CPU provider stands in for Apple's. It reports each node as a group of its own.
    monkeypatch.setattr(providers, "_COREML", "CPUExecutionProvider")
    session = explorer.load(graph("a = Relu(x) s = Sigmoid(a) m = Mul(a, s) y = Tanh(m)"))
    session.apply_all()
    found = session.partitions()
    assert found.observed and found.predicted_count == 1
    nodes = session.draft.patch.nodes(session.model.graphs[0])
    assert [each.nodes for each in found] == [(node.id,) for node in nodes]
    assert not session.partitions(without="Relu").observed

    unloadable = explorer.load(graph("a = Relu(x) y = Mystery(a)")).partitions()
    assert (len(unloadable), unloadable.observed) == (1, False)
    assert "Not observed" in repr(unloadable)


def test_counting_does_not_keep_a_model_alive():
    session = explorer.load(graph(SANDWICH, "(float[1,1,1,1,1,2] x) => (float[] y)"))
    session.partitions()
    model = weakref.ref(session.model)
    del session
    gc.collect()
    assert model() is None
