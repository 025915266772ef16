import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import explorer
from tests.core.spell import spell
from tests.support import case, graph

WHOLE = spell("x * Sigmoid(1.702 * x)").SerializeToString()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.onnx", b"", "is empty"),
        ("m.onnx", b"\n<!DOCTYPE html>\n<html>", "HTML page"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "Git LFS pointer"),
        ("m.pt", b"PK\x03\x04rest", "zip archive"),
        ("m.onnxtxt", b"g (float x) => (float y) { y = }", "not valid ONNX text"),
        ("m.onnxtxt", "g () => () {}".encode("utf-16"), "not UTF-8"),
        ("m.onnxtxt", b"g () => () {" + b" y = If(c) <g = a () => () {" * 5000, "levels deep"),
        ("m.onnx", WHOLE.replace(b"Mul", b"M\x80l"), "not UTF-8"),
        ("m.onnx", WHOLE.replace(b"t0", b"\xff\xfe"), "not UTF-8"),
    ],
)
def test_the_error_names_the_file_and_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(explorer.ExplorerError, match=f"{name}.*{cause}"):
        explorer.load(tmp_path / name)


def test_a_file_cut_anywhere_is_refused(tmp_path):
    for length in range(1, len(WHOLE)):
        (tmp_path / "cut.onnx").write_bytes(WHOLE[:length])
        with pytest.raises(explorer.ExplorerError, match=r"cut\.onnx is truncated"):
            explorer.load(tmp_path / "cut.onnx")


@given(st.integers(0, len(WHOLE) - 1), st.integers(0, 255))
def test_a_damaged_byte_opens_or_is_refused(tmp_path_factory, place, byte):
    path = tmp_path_factory.mktemp("damaged") / "m.onnx"
    path.write_bytes(WHOLE[:place] + bytes([byte]) + WHOLE[place + 1 :])
    try:
        assert len(explorer.load(path).sites) <= 1
    except explorer.ExplorerError as error:
        assert "m.onnx" in str(error)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (graph("a = Neg(y) y = Neg(a)"), "has a cycle"),
        (graph("y = Neg(z)"), "`z` is an input of `Neg:y`, but nothing produces it"),
        (graph("y = Neg(x) y = Abs(x)"), "`y` is defined twice"),
        (graph("y = Neg(x)", opset=6), "oldest supported is 7"),
        ("no such file.onnx", "no such file.onnx: No such file"),
        (case("silu").parent, "is a folder"),
        ("~model.onnx", "No such file"),
        (graph("y = Neg(x)").graph, "Cannot open a GraphProto"),
        (42, "Cannot open"),
    ],
)
def test_what_is_not_a_graph_is_refused(source, cause):
    with pytest.raises(explorer.ExplorerError, match=cause):
        explorer.load(source)


def test_text_as_people_save_it(tmp_path):
    path = tmp_path / "mon modèle.ONNXTXT"
    text = case("quick").read_text(encoding="utf-8")
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    records = [[s.to_record() for s in explorer.load(each).sites] for each in (path, text)]
    assert records[0] == records[1] == [explorer.load(case("quick")).sites[0].to_record()]


@pytest.fixture
def external(tmp_path):
    """A model in its own folder whose every constant, alpha too, is in `weights`."""
    (tmp_path / "home").mkdir()
    path = tmp_path / "home" / "m.onnx"
    model = spell("a = x * Sigmoid(x); b = a + [1, 2, 3, 4]; y = b * Sigmoid(b * 1.5)")
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


def test_an_external_alpha_is_read(external):
    assert [site.alpha for site in explorer.load(external).sites] == [1, 1.5]


def test_without_the_weights_only_what_needs_them_is_unknown(external):
    (external.parent / "weights").unlink()
    silu, unknown = explorer.load(external).sites
    assert (silu.verdict, unknown.reasons[0].code) == ("textbook", "unreadable-constant")


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(external, way):
    outside = external.parent.parent / "outside"
    outside.write_bytes(np.ones(8, np.float32).tobytes())
    (external.parent / "link").symlink_to(outside)
    model = onnx.load(external, load_external_data=False)
    location = {"relative": "../outside", "absolute": str(outside), "link": "link"}[way]
    model.graph.initializer[0].external_data[0].value = location
    external.write_bytes(model.SerializeToString())
    with pytest.raises(explorer.ExplorerError, match=r"m\.onnx.*outside the model's folder"):
        explorer.load(external)


def test_a_cache_of_links_opens(external, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for name in ("m.onnx", "weights"):
        (snapshot / name).symlink_to(external.parent / name)
    assert [site.alpha for site in explorer.load(snapshot / "m.onnx").sites] == [1, 1.5]
