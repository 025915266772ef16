"""The rules agree with the installed onnxruntime, and name what is at fault."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import explorer
from explorer.backends.onnxruntime.checking import changes
from explorer.backends.onnxruntime.predicting import LEVELS
from tests.backends.spellings import models_with_a_site
from tests.support import ANSWERS, case, cases_of, graph

pytestmark = pytest.mark.filterwarnings("ignore::explorer.ExplorerWarning")

QUICK = "m = Mul(x, k) s = Sigmoid(m) y = Mul(x, s)"
MANY = settings(max_examples=max(400, settings().max_examples))


def only(session, **options):
    (diagnosis,) = session.diagnose(**options).values()
    return diagnosis


def codes(diagnosis):
    return {reason.code for reason in diagnosis.reasons}


def assert_sound(session, level=None):
    diagnoses = session.diagnose(level=level)
    assert list(diagnoses) == [site.id for site in session.sites]
    added = [node.id for edit in session.draft.edits.values() for node in edit.nodes]
    for each in diagnoses.values():
        assert each.difference is None
        assert each.fuses or each.reasons
        for reason in each.reasons:
            assert reason.nodes
            assert set(reason.nodes) <= {*session.model.nodes, *added}
    return diagnoses


@pytest.mark.parametrize("name", ANSWERS)
def test_cases_at_every_level(name):
    session = explorer.load(case(name))
    answer = ANSWERS[name]["onnxruntime_1.32_default"]
    for level in LEVELS:
        diagnoses = assert_sound(session, level)
        assert diagnoses.observed == (answer != "cannot-load")
    assert any(each.op == "QuickGelu" for each in diagnoses.values()) == (answer == "fuses")
    assert not any(each.faults for each in diagnoses.values())


@pytest.mark.parametrize("target", ["onnxruntime", "onnx"])
@pytest.mark.parametrize("name", cases_of("plain", "shared", "wrapped", "fused", "gelu"))
def test_cases_after_decisions(name, target):
    session = explorer.load(case(name), target=target)
    session.apply_all()
    for site in session.sites:
        assert assert_sound(session)[site.id].already_fused or site.decision is None
    session.lower_all()
    assert not any(each.already_fused for each in assert_sound(session).values())


@pytest.mark.parametrize(
    ("name", "fused"),
    [
        ("efficientnet_b0.ts", 49),
        ("clip_text_narrow.ts", 12),
        ("clip_text_narrow.dynamo", 12),
        ("clip_vision_narrow_fp16.ts", 0),
        ("llama_80l_narrow.ts", 80),
    ],
)
def test_real_models_at_every_level(models, name, fused):
    session = explorer.load(models / f"{name}.onnx")
    # The large graph takes seconds a level, and has no Conv for the layout level to change.
    for level in ("basic", "all") if "llama" in name else LEVELS:
        diagnoses = assert_sound(session, level)
        assert diagnoses.observed
    assert sum(each.fuses for each in diagnoses.values()) == fused
    assert not any(each.faults for each in diagnoses.values())


def test_missing_weights_give_a_prediction_and_the_cause(models):
    diagnoses = explorer.load(models / "smollm2_135m.dynamo.onnx").diagnose()
    assert [(each.fuses, each.observed) for each in diagnoses.values()] == [(True, False)] * 30
    assert "smollm2_135m.dynamo.onnx.data is missing" in diagnoses.not_observed


@MANY
@given(models_with_a_site(), st.sampled_from(["all", "all", *LEVELS]))
def test_generated_spellings_agree_and_repairs_are_confirmed(model, level):
    session = explorer.load(model)
    repairable = [each.site for each in assert_sound(session, level).values() if each.repairable]
    session.repair(repairable)
    confirmed = assert_sound(session, level)
    assert all(confirmed[site].fuses for site in repairable)


@given(models_with_a_site(("silu", "quick", "gelu", "gelu_tanh"), plain=True))
def test_every_plain_spelling_fuses_after_repair(model):
    session = explorer.load(model)
    session.repair_all()
    assert {(each.fuses, each.observed) for each in session.diagnose().values()} == {(True, True)}


def test_plain_float32_cases_fuse_after_repair_or_say_why_not():
    left = {}
    for name in set(cases_of("plain")) - {"float16", "silu_fp16", "float64", "bfloat16"}:
        session = explorer.load(case(name))
        session.repair_all()
        assert only(session).observed
        if not only(session).fuses:
            left[name] = codes(only(session))
    assert left == {"dequantized_x": {"duplicated-dequantize"}}


def test_a_miss_has_all_its_reasons():
    body = """
        [scale] m = Mul(x, k) [gate] s = Sigmoid(m) [product] y = Mul(x, s) [debug] z = Neg(s)"""
    signature = "(double[2,4] x) => (double[2,4] y, double[2,4] z, double[2,4] m)"
    session = explorer.load(graph(body, signature, "double[1,1] k = {1.702}"))
    reasons = {reason.code: reason for reason in only(session, level="basic").reasons}
    assert set(reasons) == {
        *("shared-intermediate", "intermediate-is-output", "constant-shape"),
        *("no-kernel", "level-too-low"),
    }
    assert reasons["shared-intermediate"].message == "`gate` is also read by `debug`."
    assert reasons["shared-intermediate"] in session.sites[0].reasons
    assert "`k`, the constant of `scale`, has shape [1,1]" in reasons["constant-shape"].message


def test_twin_sites_both_fuse_though_one_op_is_left():
    body = "s = Sigmoid(x) a = Mul(x, s) t = Sigmoid(x) b = Mul(x, t) y = Add(a, b)"
    diagnoses = assert_sound(explorer.load(graph(body)))
    assert [each.fuses for each in diagnoses.values()] == [True, True]


def test_branches_with_the_same_names_are_told_apart():
    body = """y = If(c) <
        then_branch = a () => (float[2,4] r) { [s] s = Sigmoid(x) [r] r = Mul(x, s) },
        else_branch = b () => (float[2,4] r) { [s] s = Sigmoid(x) t = Sum(s) [r] r = Mul(x, t) }>"""
    session = explorer.load(graph(body, "(float[2,4] x, bool c) => (float[2,4] y)"))
    assert [each.fuses for each in assert_sound(session).values()] == [True, False]


def test_a_function_fuses_only_if_every_call_does():
    text = """
        <ir_version: 10, opset_import: ["" : 17, "local" : 1]>
        g (float[4] a, double[4] b) => (float[4] c, double[4] d) {
            c = local.Act(a) d = local.Act(b) }
        <domain: "local", opset_import: ["" : 17]>
        Act (x) => (y) { s = Sigmoid(x) y = Mul(x, s) }"""
    (diagnosis,) = assert_sound(explorer.load(text)).values()
    assert diagnosis.observed
    assert codes(diagnosis) == {"no-kernel"}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("m = local.Times(x, k) s = local.Gate(m) y = local.Times(x, s)", set()),
        ("s = local.Gate(x) a = Mul(x, s) y = local.Times(a, s)", {"shared-intermediate"}),
        ("t = Sigmoid(x) s = Reshape(t, shape) y = Mul(x, s)", {"pass-through"}),
        ("y = Swish(x)", set()),
        ("c = CastLike(k, x) m = Mul(x, c) s = Sigmoid(m) y = Mul(x, s)", set()),
    ],
)
def test_local_functions_are_inlined_first_and_so_are_ops_with_no_kernel(body, expected):
    session = explorer.load(f"""
        <ir_version: 11, opset_import: ["" : 24, "local" : 1]>
        g (float[2,4] x) => (float[2,4] y) <float k = {{1.702}}, int64[2] shape = {{2, 4}}> {{
            {body} }}
        <domain: "local", opset_import: ["" : 24]> Gate (a) => (b) {{ b = Sigmoid(a) }}
        <domain: "local", opset_import: ["" : 24]> Times (a, c) => (b) {{ b = Mul(a, c) }}""")
    site = session.sites[0]
    assert codes(assert_sound(session)[site.id]) == expected
    assert codes(session.reproducer(site).diagnosis) == expected


def test_a_site_in_a_branch_that_is_never_taken_is_eliminated():
    body = """y = If(c) <
        then_branch = a () => (float[2,4] r) { s = Sigmoid(x) r = Mul(x, s) },
        else_branch = b () => (float[2,4] n) { n = Neg(x) }>"""
    diagnosis = only(explorer.load(graph(body, constants="bool c = {0}")))
    assert codes(diagnosis) == {"eliminated"}


@pytest.mark.parametrize(
    ("inputs", "outputs", "groups"),
    [(3, 16, 1), (3, 5, 1), (18, 16, 1), (20, 16, 1), (20, 20, 20), (18, 18, 18), (16, 16, 2)],
)
@pytest.mark.parametrize("spelling", ["s = HardSigmoid<alpha=0.1666667>(x) h = Mul(x, s)", None])
def test_hardswish_goes_into_a_conv_whose_channels_fit(inputs, outputs, groups, spelling):
    body = f"x = Conv<group={groups}>(i, w) {spelling or 'h = HardSwish(x)'} y = Neg(h)"
    model = graph(body, f"(float[1,{inputs},2,2] i) => (float[1,{outputs},2,2] y)")
    weights = np.ones((outputs, inputs // groups, 1, 1), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    (diagnosis,) = assert_sound(explorer.load(model)).values()
    assert diagnosis.observed
    assert diagnosis.op == "Conv" or "needs-convolution" in codes(diagnosis)


def test_a_fusion_that_changes_the_shape_is_predicted_observed_and_repaired():
    session = explorer.load(graph(QUICK, "(float x) => (float[1] y)", "float[1] k = {1.702}"))
    for observe in (False, True):
        diagnosis = only(session, observe=observe)
        assert diagnosis.fuses
        assert [fault.code for fault in diagnosis.faults] == ["backend-changes-shape"]
    session.repair("y")
    assert only(session).fuses
    assert not only(session).faults


def test_a_changed_value_is_a_fault_and_kernel_error_is_not():
    before = np.array([-7e-7, 0.5, 30], np.float32)
    assert list(changes(before, before + np.float32(1e-6))) == []
    ((code, words),) = changes(before, before * np.float32([1, 1.001, 1]))
    assert (code, words) == ("backend-changes-value", "it gives 0.5005 in place of 0.5")


def test_nothing_is_written_beside_the_model(tmp_path, monkeypatch):
    folder = tmp_path / "modèle à part"
    folder.mkdir()
    model = graph(
        "x = MatMul(i, w) s = Sigmoid(x) y = Mul(x, s)", "(float[2,4] i) => (float[2,N] y)"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((4, 512), "f4"), "w"))
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="weights")
    monkeypatch.chdir(tmp_path)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert only(explorer.load(folder / "m.onnx")).observed
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before
