import gc
import weakref

import numpy as np
import onnx
import onnxruntime
import pytest

import explorer
from explorer.errors import CannotRunError
from explorer.formats import open_model
from tests.support import case, graph, run

X = {"x": np.ones((1, 1024), np.float32)}


def layer(columns=4):
    model = graph(
        "h = MatMul(x, w) s = Sigmoid(h) y = Mul(h, s)", "(float[1,1024] x) => (float[1,?] y)"
    )
    weights = np.random.default_rng(0).standard_normal((1024, columns), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


def saved(folder):
    folder.mkdir()
    onnx.save(layer(), folder / "m.onnx", save_as_external_data=True, location="m.data")
    return folder / "m.onnx"


def test_the_optimizer_is_off(monkeypatch):
    levels, real = [], onnxruntime.InferenceSession

    def recording(content, options, *args, **keywords):
        levels.append(options.graph_optimization_level)
        return real(content, options, *args, **keywords)

    monkeypatch.setattr(onnxruntime, "InferenceSession", recording)
    session = explorer.load(case("quick"))
    session.apply_all()
    session.check()
    assert levels == [onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL] * 4


def test_external_weights_are_read_in_place(tmp_path):
    path = saved(tmp_path / "mon modèle")
    assert np.array_equal(open_model(path).runner().run(X)["y"], run(layer(), X)[0])
    assert sorted(each.name for each in path.parent.iterdir()) == ["m.data", "m.onnx"]


def test_links_as_in_a_hugging_face_cache(tmp_path):
    blobs, snapshot = saved(tmp_path / "blobs").parent, tmp_path / "snapshot"
    snapshot.mkdir()
    for name, blob in (("m.onnx", "1"), ("m.data", "2")):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / blob))
    assert explorer.load(snapshot / "m.onnx").check().passed


def test_weights_that_lie_past_two_gigabytes(tmp_path):
    path = saved(tmp_path / "model")
    data, proto = path.with_name("m.data"), onnx.load(path, load_external_data=False)
    content = data.read_bytes()
    with data.open("wb") as file:
        file.seek(2**31 + 4096)
        file.write(content)
    entries = {entry.key: entry for entry in proto.graph.initializer[0].external_data}
    entries["offset"].value = str(2**31 + 4096)
    path.write_bytes(proto.SerializeToString())
    assert np.array_equal(open_model(path).runner().run(X)["y"], run(layer(), X)[0])


def test_large_embedded_weights_give_the_same_result():
    model = layer(1024)
    runner = open_model(model).runner()
    gc.collect()
    assert np.array_equal(runner.run(X)["y"], run(model, X)[0])


def test_both_models_of_a_check_are_run_alike():
    # Repacked weights are summed in another order, which would be put down to the fusion.
    session = explorer.load(layer(1024))
    session.apply_all()
    assert session.check().outputs[0].absolute == 0


def test_faults_in_weights_are_named_quietly(tmp_path, monkeypatch, capfd):
    path = saved(tmp_path / "model")
    monkeypatch.chdir(path.parent)
    with pytest.raises(CannotRunError, match="Open the model by its path"):
        open_model(onnx.load(path, load_external_data=False)).runner()
    path.with_name("m.data").write_bytes(b"short")
    with pytest.raises(CannotRunError, match=r"m\.data is truncated: 5 of 16,384"):
        open_model(path).runner()
    path.with_name("m.data").unlink()
    with pytest.raises(CannotRunError, match=r"m\.data is missing"):
        open_model(path).runner()
    assert capfd.readouterr() == ("", "")


def test_an_unknown_op_and_a_future_opset_are_named():
    custom = graph("y = mine.Op(x)")
    custom.opset_import.add(domain="mine", version=1)
    assert "no kernel for mine:Op" in explorer.load(custom).check().cause
    assert "opset 999" in explorer.load(graph("y = Neg(x)", opset=999)).check().cause


def test_float16_is_swept_whole_with_and_without_rounding():
    session = explorer.load(case("float16"))
    sweep = session.sweep(session.sites[0])
    assert sweep.x.size == 63488 and sweep.observed
    # onnxruntime does not round between float16 ops; a machine that does gives other values.
    assert np.array_equal(sweep.before, sweep.after)
    assert np.abs(sweep.rounded_before - sweep.rounded_after).max() == pytest.approx(2**-8)


def test_sites_of_one_structure_share_a_sweep_that_does_not_keep_the_model():
    body = "s = Sigmoid(x) a = Mul(x, s) b = Softmax(a) t = Sigmoid(b) y = Mul(b, t)"
    session = explorer.load(graph(body))
    first, second = map(session.sweep, session.sites)
    assert first is second
    assert session.sweep(session.sites[0], "repaired") is not first
    model = weakref.ref(session.model)
    del session
    gc.collect()
    assert model() is None


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int64", "bool"])
@pytest.mark.parametrize("kind", ["plain", "overridable", "beside external", "cut short"])
def test_large_embedded_weights_of_any_kind(dtype, kind, tmp_path):
    weights = np.random.default_rng(0).integers(0, 2, 2**19).astype(dtype)
    model = graph("c = Cast<to = 1>(w) y = Add(c, v)", "() => (float[?] y)")
    for name, array in (("w", weights), ("v", np.ones(1, np.float32))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    large, small = model.graph.initializer
    if kind == "overridable":
        model.graph.input.append(onnx.helper.make_tensor_value_info("w", large.data_type, [2**19]))
    if kind == "beside external":
        onnx.external_data_helper.set_external_data(small, "v.data")
    if kind == "cut short":
        large.raw_data = large.raw_data[:-8]
    onnx.save(model, tmp_path / "m.onnx")
    opened = open_model(tmp_path / "m.onnx")
    if kind == "cut short":
        with pytest.raises(CannotRunError):
            opened.runner()
    else:
        np.testing.assert_array_equal(opened.runner().run({})["y"], weights.astype(np.float32) + 1)
