"""The part of diagnosis that all backends share."""

import json

import onnx
import onnxruntime
import pytest

import explorer
from explorer.backends import Finding, backend_named
from explorer.backends.onnxruntime import checking
from tests.support import case, graph


def test_unknown_names_list_the_known_ones():
    session = explorer.load(case("silu"))
    with pytest.raises(explorer.ExplorerError, match="onnxruntime, coremltools, buddy-mlir"):
        session.diagnose("tvm")
    with pytest.raises(explorer.ExplorerError, match="disable, basic, extended, layout, all"):
        session.diagnose(level=99)
    with pytest.raises(explorer.ExplorerError, match=r"buddy-mlir does not read silu\.onnxtxt"):
        session.diagnose("buddy-mlir")


def test_a_record_names_the_version_and_says_whether_it_was_observed():
    session = explorer.load(case("exp_div"))
    for observe in (False, True):
        record = json.loads(json.dumps(session.diagnose(observe=observe).to_record()))
        assert (record["version"], record["level"]) == (onnxruntime.__version__, "all")
        (site,) = record["sites"]
        assert (site["fuses"], site["observed"], site["repairable"]) == (False, observe, True)
        assert site["reasons"][0]["code"] == "other-spelling"


def test_diagnosis_follows_the_decisions():
    session = explorer.load(case("reassociated_x"))
    statuses = [session.diagnose()["y"].status]
    for decide in (session.repair, session.apply, session.reject):
        decide("y")
        statuses.append(session.diagnose()["y"].status)
    assert statuses == ["missed", "fuses", "already fused", "missed"]


@pytest.mark.parametrize(("name", "fuses"), [("silu", False), ("exp_div", True)])
def test_the_observation_wins_and_the_difference_is_shown(monkeypatch, name, fuses):
    monkeypatch.setattr(backend_named("onnxruntime"), "observe", lambda *_: {"y": Finding(fuses)})
    diagnoses = explorer.load(case(name)).diagnose()
    assert (diagnoses["y"].fuses, diagnoses["y"].prediction.fuses) == (fuses, not fuses)
    assert diagnoses["y"].difference in repr(diagnoses)
    assert [reason.code for reason in diagnoses["y"].reasons] == ([] if fuses else ["unexplained"])


def test_an_optimizer_that_changes_values_is_caught(monkeypatch):
    open_session = checking.open_session

    def with_another_alpha(model, folder, level, **options):
        if level != onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL:
            model = onnx.load(case("alpha_1_7015"))
        return open_session(model, folder, level, **options)

    monkeypatch.setattr(checking, "open_session", with_another_alpha)
    monkeypatch.setattr(checking, "_vector", checking._real_type)
    diagnosis = explorer.load(case("alpha_1_5")).diagnose()["y"]
    assert diagnosis.fuses
    assert [fault.code for fault in diagnosis.faults] == ["backend-changes-value"]


def test_names_stay_text():
    model = graph(
        "s = Sigmoid(x) y = Mul(x, s) z = Neg(s)", "(float[4] x) => (float[4] y, float[4] z)"
    )
    model.graph.node[2].name = '<img src=x onerror="alert(1)">\x1b[2J'
    session = explorer.load(model)
    diagnoses = session.diagnose()
    for result in (
        diagnoses,
        diagnoses["y"],
        session.reproducer("y"),
        explorer.compare(model, model),
    ):
        assert "&lt;img" in result._repr_html_()
        assert "<img" not in result._repr_html_()
        assert "\x1b" not in repr(result)


def test_a_diagnosis_is_found_by_site_or_id_and_an_unknown_one_is_named():
    session = explorer.load(case("silu"))
    diagnoses = session.diagnose(observe=False)
    assert diagnoses[session.sites[0]] is diagnoses["y"]
    assert "nope" not in diagnoses
    with pytest.raises(explorer.ExplorerError, match="nope"):
        diagnoses["nope"]


@pytest.mark.parametrize("op", ["FusedMatMul", "TransposeMatMul"])
def test_a_lowered_compound_is_no_miss(op):
    session = explorer.load(f"""
        <ir_version: 10, opset_import: ["" : 17, "com.microsoft" : 1]>
        g (float[4,4] x) => (float[4,4] y) {{ y = com.microsoft.{op}<transB = 1>(x, x) }}""")
    session.lower_all()
    assert session.check().passed
    diagnosis = session.diagnose()["y"]
    assert (diagnosis.missed, diagnosis.observed) == (False, False)
    assert [reason.code for reason in diagnosis.reasons] == ["not-an-activation"]
