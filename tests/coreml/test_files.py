import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import explorer
from explorer import ExplorerError
from explorer.formats.coreml.library import coremltools
from tests.coreml import programs as p
from tests.coreml.programs import SPEC, WEIGHTS, convert, ct, dense, mb, program, swish

QUICK = "SIGMOID_APPROXIMATION"
EXAMPLE = explorer.example("clip_mlp.mlpackage")


@pytest.fixture
def package(tmp_path):
    return Path(shutil.copytree(EXAMPLE, tmp_path / "Modèle é 1.mlpackage"))


def contents(folder):
    return {f.relative_to(folder): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def mlmodel(path):
    return ct.models.MLModel(str(path), skip_model_load=True)


def test_saving_keeps_everything_else_and_rejected_sites(package, tmp_path):
    (package / "notes.txt").write_text("kept")
    session = explorer.load(package)
    assert [(site.label, site.verdict) for site in session.sites] == [
        ("QuickGELU", "textbook"),
        ("QuickGELU", "textbook"),
        ("SiLU", "fused"),
    ]
    session.reject(session.sites[0])
    session.apply_all()
    session.lower(session.sites[2])
    saved = session.save(tmp_path / "out.MLPACKAGE")
    before, after = contents(package), contents(saved)
    assert {name for name in before | after if before.get(name) != after.get(name)} == {SPEC}
    counts = p.ops(p.reloaded(mlmodel(saved.rename(tmp_path / "out.mlpackage"))))
    assert (counts[QUICK], counts["sigmoid"], "silu" in counts) == (1, 2, False)


@pytest.mark.parametrize(
    "options",
    [
        {"inputs": [ct.TensorType("x", (1, 3, ct.RangeDim(2, 9, default=5), 4))]},
        {"inputs": [ct.TensorType("x", ct.EnumeratedShapes([(1, 3, 4, 4), (1, 3, 8, 4)]))]},
        {"inputs": [ct.ImageType("x", (1, 3, 4, 4), scale=1 / 255, bias=[-1, 0, 1])]},
        {"classifier_config": ct.ClassifierConfig(list("abcdefghijkl"))},
        {"compute_precision": ct.precision.FLOAT16},
    ],
    ids=["range", "enumerated", "image", "classifier", "float16"],
)
def test_descriptions_survive(options, tmp_path):
    inputs = options.get("inputs")
    shape = tuple(inputs[0].shape.symbolic_shape) if inputs else (1, 3, 4, 4)
    source = program(lambda x: dense(mb.reduce_mean(x=swish(dense(x)), axes=[1, 2])), shape)
    model = convert(source, minimum_deployment_target=ct.target.iOS16, **options)
    model.author, model.input_description["x"] = "é", "pixels"
    model.user_defined_metadata["key"] = "value"
    session = explorer.load(model)
    assert len(session.apply_all().sites) == 1
    saved = session.save(tmp_path / "out.mlpackage")
    assert mlmodel(saved).get_spec().description == model.get_spec().description
    assert (saved / WEIGHTS).read_bytes() == (Path(model.package_path) / WEIGHTS).read_bytes()
    assert p.ops(p.reloaded(mlmodel(saved)))[QUICK] == 1
    check = session.check()
    assert check.passed, check


def test_multifunction(tmp_path):
    functions = ct.utils.MultiFunctionDescriptor()
    for name, alpha, rows in (("encode", 1.702, 2), ("decode", 1, 3)):
        source = program(lambda x: swish(dense(x), alpha, name="y"), (rows, 4), target="iOS18")  # noqa: B023
        session = explorer.load(source)
        functions.add_function(str(session.save(tmp_path / f"{name}.mlpackage")), "main", name)
    functions.default_function_name = "encode"
    ct.utils.save_multifunction(functions, str(tmp_path / "both.mlpackage"))

    session = explorer.load(tmp_path / "both.mlpackage")
    assert [site.id for site in session.sites] == ["y", "decode::y"]
    assert [spec.name for spec in session.model.input_specs()] == ["x", "decode::x"]
    session.lower_all()
    assert session.diagnose()["decode::y"].fuses
    session = explorer.load(session.result())
    session.apply_all()
    assert p.result_ops(session, "encode") == {"linear": 1, QUICK: 1}
    assert p.result_ops(session, "decode") == {"linear": 1, "silu": 1}
    assert session.result().get_spec().description == session.model.spec.description
    assert session.check().passed
    with pytest.warns(explorer.ExplorerWarning):
        session.substitute("decode::y", "gelu")
    assert not session.check().passed


def test_a_program_with_functions_of_any_name():
    source = coremltools("converters.mil").Program()
    for name, body in (("encode", lambda x: swish(x)), ("decode", lambda x: swish(x, 1))):
        source.add_function(name, program(body, target="iOS18").functions["main"])
    session = explorer.load(source)
    session.apply_all()
    description = session.result().get_spec().description
    assert [each.name for each in description.functions] == ["encode", "decode"]
    assert p.result_ops(session, "decode") == {"silu": 1}
    assert not source.export_as_multifunction


def test_pipeline(tmp_path):
    first = convert(program(lambda x: swish(dense(x), name="h")))
    second = convert(program(lambda h: swish(dense(h), name="y"), (2, 12)))
    session = explorer.load(ct.utils.make_pipeline(first, second))
    assert [site.id for site in session.apply_all().sites] == ["model0::h", "model1::y"]
    assert "pipeline" in str(session.check())
    assert not session.check().passed
    saved = explorer.load(session.save(tmp_path / "out.mlpackage"))
    assert [site.verdict for site in saved.sites] == ["fused", "fused"]


def test_the_specification_inside_a_package_opens_and_saves_as_a_package(package, tmp_path):
    saved = explorer.load(package / SPEC).save(tmp_path / "out.mlpackage")
    assert (saved / WEIGHTS).read_bytes() == (package / WEIGHTS).read_bytes()
    assert p.ops(p.reloaded(mlmodel(saved)))["linear"] == 6


def test_a_bare_specification_gives_sites_but_is_not_saved_without_weights(tmp_path):
    session = explorer.load(mlmodel(EXAMPLE).get_spec())
    assert len(session.apply_all().sites) == 2
    with pytest.raises(ExplorerError, match="bare specification"):
        session.save(tmp_path / "out.mlpackage")
    assert not list(tmp_path.iterdir())


def test_the_source_is_replaced_only_when_told(package):
    before = contents(package)
    for source in (package, mlmodel(package)):
        session = explorer.load(source)
        session.apply_all()
        with pytest.raises(ExplorerError, match="overwrite"):
            session.save(package)
    with pytest.raises(ExplorerError, match="overlaps"):
        session.save(package / "Data" / "inner.mlpackage", overwrite=True)
    assert contents(package) == before
    session.save(package, overwrite=True)
    assert {site.verdict for site in explorer.load(package).sites} == {"fused"}
    assert session.check().passed


def test_other_destinations_that_are_refused(tmp_path):
    session = explorer.load(EXAMPLE)
    (tmp_path / "mine.mlpackage").mkdir()
    (tmp_path / "mine.mlpackage" / "thesis.txt").write_text("words")
    for name, cause in [
        ("mine.mlpackage", "not a Core ML model"),
        ("out.mlmodel", r"saved as \.mlpackage"),
        ("no/out.mlpackage", "Cannot write"),
    ]:
        with pytest.raises(ExplorerError, match=cause):
            session.save(tmp_path / name)
    assert list(contents(tmp_path)) == [Path("mine.mlpackage/thesis.txt")]


def test_a_failed_save_leaves_the_old_package(package, monkeypatch):
    before, rename = contents(package), Path.rename

    def fail_on_the_new_one(self, target):
        if self.name.startswith("new"):
            raise OSError(28, "No space left on device")
        return rename(self, target)

    monkeypatch.setattr(Path, "rename", fail_on_the_new_one)
    session = explorer.load(EXAMPLE)
    session.apply_all()
    with pytest.raises(ExplorerError, match="No space left"):
        session.save(package)
    assert contents(package) == before
    assert list(package.parent.iterdir()) == [package]


def test_linked_weights_are_copied_and_other_links_are_not_followed(package, tmp_path):
    weights = (package / WEIGHTS).rename(tmp_path / "blob")
    (package / WEIGHTS).symlink_to(weights)
    (package / "extra").symlink_to(weights)
    saved = explorer.load(package).save(tmp_path / "out.mlpackage")
    assert not (saved / WEIGHTS).is_symlink()
    assert (saved / WEIGHTS).read_bytes() == weights.read_bytes()
    assert (saved / "extra").is_symlink()


def rewrite(path, change):
    path.write_bytes(change(path.read_bytes()))


def point_manifest_outside(package):
    manifest = json.loads((package / "Manifest.json").read_text())
    manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"] = "../../other.mlmodel"
    (package / "Manifest.json").write_text(json.dumps(manifest))


def drop_first_op(package):
    spec = mlmodel(package).get_spec()
    function = spec.mlProgram.functions["main"]
    del function.block_specializations[function.opset].operations[0]
    (package / SPEC).write_bytes(spec.SerializeToString())


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda d: (d / "Manifest.json").unlink(), "Manifest.json is missing"),
        (lambda d: (d / "Manifest.json").write_text("[]"), "damaged"),
        (point_manifest_outside, "outside the package"),
        (lambda d: (d / SPEC).unlink(), "model.mlmodel is missing"),
        (lambda d: rewrite(d / SPEC, lambda b: b[:900]), "cut short"),
        (lambda d: rewrite(d / SPEC, lambda b: b""), "no Core ML model"),
        (drop_first_op, "which no earlier op defines"),
        (lambda d: (d / WEIGHTS).unlink(), "weight.bin is missing"),
        (lambda d: rewrite(d / WEIGHTS, lambda b: b[:-9]), "cut short"),
        (lambda d: rewrite(d / SPEC, lambda b: b.replace(b"/weights/", b"/../../a/")), "outside"),
        (lambda d: (d / "coremldata.bin").touch(), "compiled"),
    ],
)
def test_a_damaged_package_is_named_with_the_cause(package, damage, cause):
    damage(package)
    with pytest.raises(ExplorerError, match=cause) as error:
        explorer.load(package)
    assert package.name in str(error.value)


def test_a_compiled_model(tmp_path):
    (tmp_path / "m.mlmodelc").mkdir()
    with pytest.raises(ExplorerError, match=r"m\.mlmodelc is a compiled model"):
        explorer.load(tmp_path / "m.mlmodelc")


def test_a_manifest_with_a_bom_and_crlf(package):
    rewrite(package / "Manifest.json", lambda b: b"\xef\xbb\xbf" + b.replace(b"\n", b"\r\n"))
    assert len(explorer.load(package).sites) == 3


def test_coremltools_is_imported_late_quietly_and_alongside(tmp_path):
    script = """
import sys, explorer, explorer.coreml
session = explorer.load(explorer.example("clip_mlp.mlpackage"))
session.apply_all(); session.diagnose(observe=False); session.save("out.mlpackage")
assert "coremltools" not in sys.modules
assert len(explorer.load(session.result().get_spec()).sites) == 3
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


@pytest.mark.parametrize(
    ("name", "silu", "tolerance"),
    [
        ("clip_mlp_fp32.mlpackage", "fused", 1e-6),
        ("clip_mlp_fp16.mlpackage", "fused", 1e-3),
        ("clip_mlp_unfused_silu_fp32.mlpackage", "textbook", 1e-6),
        ("clip_mlp_nn.mlmodel", "textbook", 1e-6),
    ],
)
def test_real_conversions_agree_with_torch_after_fusing(models, tmp_path, name, silu, tolerance):
    session = explorer.load(models / "coreml" / name)
    assert [(s.label, s.verdict) for s in session.sites] == [
        ("QuickGELU", "textbook"),
        ("SiLU", silu),
    ]
    session.apply_all()
    assert session.check().passed
    saved = explorer.load(session.save(tmp_path / name))
    assert saved.sites[0].verdict == "fused"
    torch = np.load(models / "coreml" / "clip_mlp_io.npz")
    np.testing.assert_allclose(p.run(saved.model, x=torch["x"])[0], torch["y"], atol=tolerance)


@pytest.mark.parametrize("cause", ["has changed", "is missing"])
def test_weights_that_are_no_longer_the_models_are_not_used(tmp_path, cause):
    def export(seed):
        explorer.load(program(lambda x: swish(dense(x, seed=seed)))).save(source)

    source = tmp_path / "m.mlpackage"
    export(0)
    os.utime(source / WEIGHTS, (0, 0))
    session = explorer.load(source)
    session.apply_all()
    export(1) if cause == "has changed" else shutil.rmtree(source)
    for use in (session.result, lambda: session.save(tmp_path / "out.mlpackage")):
        with pytest.raises(ExplorerError, match=f"weight.bin {cause}"):
            use()
    assert not (tmp_path / "out.mlpackage").exists()
    assert cause in session.check().cause
    session.undo()
    assert not session.diagnose()[session.sites[0].id].observed


def test_a_session_goes_on_after_saving_over_its_source(package):
    session, before = explorer.load(package), contents(package)
    session.apply_all()
    session.save(package, overwrite=True)
    assert session.check().passed
    session.undo()
    session.save(package, overwrite=True)
    assert contents(package)[WEIGHTS] == before[WEIGHTS]
    assert explorer.load(package).model.spec == session.model.spec
