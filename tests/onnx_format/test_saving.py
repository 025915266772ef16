import errno
import os
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper

import explorer
from explorer import ExplorerError, ExplorerWarning
from explorer.formats.onnx import saving, weight_files
from tests.support import ANSWERS, case, graph, run

X = {"x": np.linspace(-2, 2, 64, dtype=np.float32).reshape(2, 32)}


def mlp(seed=0):
    model = graph(
        "h = MatMul(x, w) s = Sigmoid(h) a = Mul(h, s) y = MatMul(a, v)",
        "(float[2,32] x) => (float[2,32] y)",
    )
    for name, weights in zip(
        "wv", np.random.default_rng(seed).normal(size=(2, 32, 32)), strict=True
    ):
        model.graph.initializer.append(numpy_helper.from_array(weights.astype(np.float32), name))
    return model


def with_weights(path, seed=0, **options):
    path.parent.mkdir(exist_ok=True)
    options = {"location": f"{path.name}.data"} | options
    onnx.save(mlp(seed), path, save_as_external_data=True, **options)
    return path


def fused(source):
    session = explorer.load(source)
    session.apply_all()
    return session


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def assert_computes(path, seed=0):
    onnx.checker.check_model(path)
    np.testing.assert_allclose(run(path, X), run(mlp(seed), X), rtol=1e-4, atol=1e-4)


@pytest.fixture
def source(tmp_path):
    return with_weights(tmp_path / "in" / "m.onnx")


@pytest.mark.parametrize("name", ["out.onnx", "Modèle fusé.ONNX", "no_suffix"])
@pytest.mark.parametrize("one_file", [True, False])
def test_weights_are_carried_to_another_folder(tmp_path, name, one_file):
    source = with_weights(tmp_path / "in" / "m.onnx", all_tensors_to_one_file=one_file)
    saved = fused(source).save(tmp_path / name)
    shutil.rmtree(source.parent)
    assert_computes(saved)
    assert sorted(path.name for path in tmp_path.iterdir()) == [name, f"{name}.data"]
    assert "QuickGelu" in [node.op_type for node in onnx.load(saved).graph.node]


def test_a_copy_beside_the_source_outlives_a_new_export(source):
    saved = fused(source).save(source.with_name("out.onnx"))
    source.with_name("m.onnx.data").unlink()
    with_weights(source, seed=1)
    assert_computes(saved)


def test_weights_of_constants_and_in_subfolders_are_carried(tmp_path):
    model = mlp()
    constant = onnx.helper.make_node("Constant", [], ["v"], value=model.graph.initializer.pop())
    model.graph.node.insert(0, constant)
    (tmp_path / "in" / "sub").mkdir(parents=True)
    source = tmp_path / "in" / "m.onnx"
    onnx.save(model, source, save_as_external_data=True, location="sub/w", convert_attribute=True)
    saved = fused(source).save(tmp_path / "out.onnx")
    shutil.rmtree(source.parent)
    assert_computes(saved)


def test_weights_behind_a_cache_of_links_are_carried(source, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for file in source.parent.iterdir():
        (snapshot / file.name).symlink_to(file)
    assert_computes(fused(snapshot / "m.onnx").save(tmp_path / "out.onnx"))


@pytest.mark.parametrize("link", [None, Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize("name", ["m.onnx", "m.onnx.data"])
def test_the_source_and_its_weights_are_not_replaced_unasked(source, tmp_path, link, name):
    session, destination = fused(source), source.parent / ".." / "in" / name
    if link:
        link(tmp_path / "alias.onnx", destination)
        destination = tmp_path / "alias.onnx"
    before = files(tmp_path)
    with pytest.raises(ExplorerError, match="would replace"):
        session.save(destination)
    assert files(tmp_path) == before


def test_a_model_never_replaces_the_weights_that_it_needs(source):
    with pytest.raises(ExplorerError, match="holds this model's weights"):
        fused(source).save(source.with_name("m.onnx.data"), overwrite=True)


def test_the_session_stays_right_after_replacing_its_source(source, tmp_path):
    session = fused(source)
    source.chmod(0o640)
    for _ in range(2):
        assert_computes(session.save(source, overwrite=True))
    assert sorted(files(source.parent)) == ["m.onnx", "m.onnx.data"]
    assert source.stat().st_mode & 0o777 == 0o640
    session.undo()
    saved = session.save(tmp_path / "original.onnx")
    assert_computes(saved)
    assert len(onnx.load(saved).graph.node) == 4


def test_saving_twice_reuses_the_weights(source, tmp_path):
    session, weights = fused(source), tmp_path / "out.onnx.data"
    session.save(tmp_path / "out.onnx")
    written = weights.stat().st_mtime_ns
    assert_computes(session.save(tmp_path / "out.onnx"))
    assert list(tmp_path.glob("*.data")) == [weights]
    assert weights.stat().st_mtime_ns == written


@pytest.mark.parametrize("one_file", [True, False])
def test_replacing_a_result_leaves_no_stale_weights(tmp_path, one_file):
    for seed in range(3):
        source = with_weights(
            tmp_path / f"{seed}" / "m.onnx", seed, all_tensors_to_one_file=one_file
        )
        assert_computes(fused(source).save(tmp_path / "out.onnx"), seed)
        assert len(list(tmp_path.glob("*.data"))) == 1


def test_another_models_weights_are_never_clobbered(source, tmp_path):
    other = with_weights(tmp_path / "out" / "a.onnx", seed=1)
    copy = Path(shutil.copy(other, other.with_name("copy.onnx")))
    session = fused(source)
    with pytest.raises(ExplorerError, match="holds the weights of"):
        session.save(other.with_name("a.onnx.data"))
    assert_computes(session.save(other, overwrite=True))
    assert_computes(copy, seed=1)


def test_the_sources_weights_survive_a_destination_that_claims_their_name(tmp_path):
    source = with_weights(tmp_path / "m.onnx", location="out.onnx.data")
    before = files(tmp_path)
    assert_computes(fused(source).save(tmp_path / "out.onnx"))
    assert before.items() <= files(tmp_path).items()


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize(
    "step",
    [
        (weight_files, "copy_file"),
        (Path, "write_bytes"),
        (os, "fsync"),
        (Path, "rename"),
        (Path, "replace"),
    ],
    ids=lambda step: step[1],
)
def test_a_failure_at_any_step_changes_nothing(source, tmp_path, monkeypatch, step, fault):
    old = with_weights(tmp_path / "out" / "old.onnx", seed=1)
    session, before = fused(source), files(tmp_path)

    def fail(*_):
        raise fault

    with monkeypatch.context() as patch:
        patch.setattr(*step, fail)
        with pytest.raises((ExplorerError, KeyboardInterrupt)) as caught:
            session.save(old)
    assert caught.type is KeyboardInterrupt or "old.onnx: No space left" in str(caught.value)
    assert files(tmp_path) == before
    assert_computes(session.save(old))


def test_the_old_model_is_whole_until_the_last_rename(source, tmp_path, monkeypatch):
    old, replace, checked = with_weights(tmp_path / "old.onnx", seed=1), Path.replace, []

    def check_then_replace(staged, destination):
        assert_computes(old, seed=1)
        checked.append(destination)
        return replace(staged, destination)

    monkeypatch.setattr(Path, "replace", check_then_replace)
    assert_computes(fused(source).save(old))
    assert checked == [old]


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: data.replace(b"Quick", b"Quack")]
)
def test_a_file_that_reads_back_wrong_is_not_kept(tmp_path, monkeypatch, damage):
    write = Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", lambda path, data: write(path, damage(data)))
    with pytest.raises(ExplorerError, match=r"Did not write .*out\.onnx"):
        fused(mlp()).save(tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent/out.onnx", "No such file"),
        ("in", "is a folder"),
        ("out.json", "read as json"),
        ("out.MLIR", "read as mlir"),
        ("in/m.onnx/out", "Not a dir"),
    ],
)
def test_a_bad_destination_is_named(source, tmp_path, name, cause):
    with pytest.raises(ExplorerError, match=cause) as caught:
        fused(source).save(tmp_path / name)
    assert str(tmp_path / name) in str(caught.value)


def test_a_read_only_disk_or_file_is_named(tmp_path, monkeypatch):
    session, destination = fused(mlp()), tmp_path / "out.onnx"
    session.save(destination)
    # Permissions would not stop a test that runs as root.
    monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(ExplorerError, match=r"out\.onnx: it is read-only"):
        session.save(destination)

    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(os, "mkdir", refuse)
    with pytest.raises(ExplorerError, match=r"new\.onnx: Read-only file system"):
        session.save(tmp_path / "new.onnx")


def test_truncated_weights_are_refused(source, tmp_path):
    session = fused(source)
    os.truncate(source.with_name("m.onnx.data"), 5000)
    with pytest.raises(ExplorerError, match=r"m\.onnx\.data is truncated"):
        session.save(tmp_path / "out.onnx")


@pytest.mark.parametrize("from_memory", [False, True])
def test_missing_weights_keep_their_references(source, tmp_path, from_memory):
    weights = source.with_name("m.onnx.data").rename(tmp_path / "aside")
    session = fused(onnx.load(source, load_external_data=False) if from_memory else source)
    with pytest.warns(ExplorerWarning, match=r"refers to m\.onnx\.data") as caught:
        saved = session.save(tmp_path / "out.onnx")
    assert caught[0].filename == __file__
    weights.rename(tmp_path / "m.onnx.data")
    assert_computes(saved)


def test_a_real_model_without_its_weights_is_saved(models, tmp_path):
    with pytest.warns(ExplorerWarning, match="without its weights"):
        saved = fused(models / "smollm2_135m.dynamo.onnx").save(tmp_path / "out.onnx")
    assert [site.verdict for site in explorer.load(saved).sites].count("fused") == 30


def test_weights_are_streamed(source, tmp_path):
    size = 64 * 2**20
    os.truncate(source.with_name("m.onnx.data"), size)
    session = fused(source)
    tracemalloc.start()
    try:
        saved = session.save(tmp_path / "out.onnx")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < size / 8
    assert saved.with_name("out.onnx.data").stat().st_size == size


@pytest.mark.parametrize("kind", ["raw", "typed", "mixed"])
def test_a_model_over_the_size_limit_gets_external_weights(tmp_path, monkeypatch, kind):
    model = mlp()
    first, second = model.graph.initializer
    if kind == "typed":
        first.float_data.extend(numpy_helper.to_array(first).flat)
        first.ClearField("raw_data")
    if kind == "mixed":
        onnx.external_data_helper.set_external_data(second, "v.bin")
    (tmp_path / "in").mkdir()
    onnx.save(model, tmp_path / "in" / "m.onnx")
    session = fused(tmp_path / "in" / "m.onnx")
    monkeypatch.setattr(saving, "LARGEST_FILE", 2000)
    for destination in [tmp_path / "out.onnx", tmp_path / "in" / "m.onnx"] * 2:
        assert_computes(session.save(destination, overwrite=True))
        assert destination.stat().st_size < 2000
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out.onnx", "out.onnx.data"]
    monkeypatch.setattr(saving, "LARGEST_FILE", 20)
    with pytest.raises(ExplorerError, match="even without its weights"):
        session.save(tmp_path / "out.onnx")


@pytest.mark.parametrize("name", ANSWERS)
def test_every_case_is_saved_unchanged_as_text_and_as_binary(tmp_path, name):
    session = explorer.load(case(name))
    for file in ("out.ONNXTXT", "out.onnx"):
        assert explorer.load(session.save(tmp_path / file)).result() == session.result()


@pytest.mark.filterwarnings("ignore::explorer.ExplorerWarning")
@pytest.mark.parametrize("name", ANSWERS)
def test_every_fused_case_is_saved_as_text(tmp_path, name):
    session = fused(case(name))
    reopened = explorer.load(session.save(tmp_path / "out.onnxtxt"))
    assert [node.op for node in reopened.model.walk()] == [
        n.op for n in session.draft.result.walk()
    ]


@given(st.floats(width=32, allow_nan=False, allow_infinity=False, allow_subnormal=False))
def test_text_keeps_every_digit(tmp_path_factory, number):
    model = graph("y = LeakyRelu<alpha=0.5>(k)", "() => (float y)")
    model.graph.node[0].attribute[0].f = number
    model.graph.initializer.append(numpy_helper.from_array(np.array(number, np.float32), "k"))
    saved = explorer.load(model).save(tmp_path_factory.mktemp("text") / "out.onnxtxt")
    reopened = explorer.load(saved).result().graph
    assert (
        reopened.node[0].attribute[0].f == numpy_helper.to_array(reopened.initializer[0]) == number
    )


def test_text_that_would_lose_something_is_refused(tmp_path):
    model = mlp()
    model.graph.node[1].doc_string = "kept"
    with pytest.raises(ExplorerError, match=r"graph\.node\[1\]\.doc_string"):
        explorer.load(model).save(tmp_path / "out.onnxtxt")
    assert not list(tmp_path.iterdir())


def test_weights_of_a_later_export_are_never_mixed_in(source, tmp_path):
    session, weights = fused(source), source.with_name("m.onnx.data")
    later = weights.stat().st_mtime + 1
    weights.write_bytes(weights.read_bytes()[::-1])
    os.utime(weights, (later, later))
    check = session.check()
    assert check.status == "not checked" and "m.onnx.data has changed" in check.cause
    assert "m.onnx.data has changed" in session.diagnose().not_observed
    before = files(tmp_path)
    for destination in (tmp_path / "out.onnx", source):
        with pytest.raises(ExplorerError, match=r"m\.onnx\.data has changed"):
            session.save(destination, overwrite=True)
    assert files(tmp_path) == before and session.decisions


@pytest.mark.filterwarnings("ignore::explorer.ExplorerWarning")
def test_the_last_copy_of_the_weights_is_kept(source, tmp_path):
    session = fused(source)
    saved = session.save(tmp_path / "out.onnx")
    source.with_name("m.onnx.data").unlink()
    with pytest.raises(ExplorerError, match=r"m\.onnx\.data is missing"):
        session.save(saved)
    assert_computes(saved)
    fused(source).save(saved)
    assert saved.with_name("out.onnx.data").exists()


def test_a_backup_of_any_name_keeps_its_weights(source, tmp_path):
    saved = fused(source).save(tmp_path / "out.onnx")
    backup = shutil.copy(saved, tmp_path / "out.onnx.bak")
    fused(with_weights(tmp_path / "other" / "m.onnx", seed=1)).save(saved)
    assert_computes(backup)
    assert_computes(saved, seed=1)


def test_the_suffix_of_onnxruntimes_format_is_refused(source, tmp_path):
    with pytest.raises(ExplorerError, match="onnxruntime's own format"):
        fused(source).save(tmp_path / "out.ort")


def test_replacing_a_model_that_is_a_link_into_a_cache(source, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for file in source.parent.iterdir():
        (snapshot / file.name).symlink_to(file)
    cache = files(source.parent)
    saved = fused(snapshot / "m.onnx").save(snapshot / "m.onnx", overwrite=True)
    assert explorer.load(saved).check().passed
    assert_computes(saved)
    assert files(source.parent) == cache
