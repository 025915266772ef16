import json
import re
import shutil

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import numpy_helper

import explorer
from explorer.cli import main
from explorer.cli.lab import prepare
from tests.core.spell import spell
from tests.support import case, missing

MISSED = explorer.example("missed_matches.onnx")


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def verdicts(path):
    return [site.verdict for site in explorer.load(path).sites]


def test_scan_prints_the_site_fields_as_json():
    (site,) = json.loads(command("scan", case("sigmoid_fanout"), "--json").stdout)["sites"]
    assert (site["id"], site["activation"], site["verdict"]) == ("y", "swish", "disguised")
    assert site["reasons"][0]["nodes"] == ["Sigmoid:s", "Neg:z"]


def test_scan_names_the_cause_of_a_miss():
    result = command("scan", MISSED, "--backend", "onnxruntime")
    assert result.exit_code == 0
    assert "is also read by `/monitored/act/ReduceMean`" in result.stdout
    assert "(observed)" in result.stdout


@pytest.mark.parametrize(
    ("name", "code"), [("quick", 0), ("glu", 0), ("overridable_alpha", 0), ("exp_div", 1)]
)
def test_fail_on_miss(name, code):
    assert command("scan", case("silu"), case(name), "--fail-on-miss").exit_code == code


def test_one_bad_file_does_not_hide_the_others():
    result = command("scan", "absent.onnx", case("silu"), "--json")
    assert result.exit_code == 2
    assert "absent.onnx" in result.stderr
    assert len(json.loads(result.stdout)["sites"]) == 1


@pytest.mark.parametrize("name", ["clip_mlp.onnx", "clip_mlp.mlpackage", "clip_mlp.mlir"])
def test_fuse_check_and_report_in_each_format(tmp_path, name):
    source, fused, report = explorer.example(name), tmp_path / name, tmp_path / "r.html"
    assert command("fuse", source, "-o", fused).exit_code == 0
    assert set(verdicts(fused)) == {"fused"}
    assert command("report", source, "-o", report).exit_code == 0
    page = report.read_text(encoding="utf-8")
    assert {site.id for site in explorer.load(source).sites} <= set(
        re.findall('data-site="(.*?)"', page)
    )
    assert not re.search(r"<script|(src|href)=\"[^#]", page)
    result = command("check", source, fused)
    if "torch-mlir" in result.stdout and result.stdout.startswith("Not checked"):
        missing("torch-mlir")
    assert (result.exit_code, result.stdout[:6]) == (0, "Passed")


def test_fuse_takes_only_the_given_decisions(tmp_path):
    source = explorer.example("clip_mlp.onnx")
    session = explorer.load(source)
    session.apply(session.sites[1])
    decisions = session.save_decisions(tmp_path / "d.json")
    command("fuse", source, "-o", tmp_path / "out.onnx", "--decisions", decisions)
    assert verdicts(tmp_path / "out.onnx") == ["textbook", "fused"]


def test_fuse_can_repair_and_lower(tmp_path):
    command("fuse", case("exp_div"), "-o", tmp_path / "a.onnx", "--repair")
    command("fuse", case("swish24_alpha"), "-o", tmp_path / "b.onnx", "--lower")
    assert verdicts(tmp_path / "a.onnx") == verdicts(tmp_path / "b.onnx") == ["textbook"]


def test_fuse_replaces_its_source_only_when_told_to(tmp_path):
    path = shutil.copy(explorer.example("clip_mlp.onnx"), tmp_path)
    assert command("fuse", path, "-o", path).exit_code == 2
    assert verdicts(path) == ["textbook"] * 2
    assert command("fuse", path, "-o", path, "--overwrite").exit_code == 0
    assert verdicts(path) == ["fused"] * 2


def test_a_failed_check_writes_nothing(tmp_path):
    session = explorer.load(case("gelu_erf_opset17"))
    with pytest.warns(explorer.ExplorerWarning):
        session.substitute("y", "hardswish")
    options = ["--decisions", session.save_decisions(tmp_path / "d.json"), "--check"]
    result = command("fuse", case("gelu_erf_opset17"), "-o", tmp_path / "out.onnx", *options)
    assert result.exit_code == 1
    assert not (tmp_path / "out.onnx").exists()


def test_check_catches_one_wrong_alpha(tmp_path):
    source = explorer.example("clip_text.onnx")
    model, site = onnx.load(source), explorer.load(source).sites[2]
    alpha = next(value.name for value in site.members[0].inputs if value.constant)
    constant = next(node for node in model.graph.node if alpha in node.output)
    constant.attribute[0].t.CopyFrom(numpy_helper.from_array(np.float32(1.6)))
    onnx.save(model, tmp_path / "wrong.onnx")
    result = command("check", source, tmp_path / "wrong.onnx", "--json")
    assert (result.exit_code, json.loads(result.stdout)["first_divergence"]) == (1, site.id)


def test_names_stay_text_in_a_report(tmp_path):
    model = spell("s = Sigmoid(x); y = x * s")
    hostile = '"><img src=x onerror=alert(1)></pre></title>'
    model.graph.name = model.graph.node[0].name = hostile
    model.graph.node[1].output[0] = model.graph.output[0].name = hostile
    session = explorer.load(model)
    session.apply_all()
    page = explorer.write_report(session, tmp_path / "r.html").read_text(encoding="utf-8")
    assert "&lt;img" in page
    assert "<img" not in page


def test_lab_never_replaces_an_edited_notebook(tmp_path):
    first = prepare(None, tmp_path / "my lessons")
    assert "quick" in first.name
    first.write_text("edited")
    assert prepare(None, first.parent).read_text() == "edited"


def test_lab_makes_a_notebook_that_opens_the_model(tmp_path):
    model = shutil.copy(case("silu"), tmp_path / 'l\'été "1".onnxtxt')
    cells = json.loads(prepare(model, tmp_path / "lessons").read_bytes())["cells"]
    scope = {}
    exec("".join(cells[1]["source"]), scope)
    assert scope["widget"].session.model.path == model


def test_lab_refuses_a_bad_model_before_it_starts(tmp_path):
    assert command("lab", tmp_path / "absent.onnx", "--folder", tmp_path / "new").exit_code == 2
    assert not (tmp_path / "new").exists()
