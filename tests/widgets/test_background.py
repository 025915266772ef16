"""Work beside the clicks: what it may hold up, what it may leak, and when its result is old."""

import threading
import warnings

import onnx
import pytest

import explorer
from explorer.errors import warnings_heard
from tests.drawing.models import layers
from tests.widgets.driving import send, settle, submit, text


def test_a_save_without_weights_warns_in_the_widget_and_in_no_cell(tmp_path):
    external = {"save_as_external_data": True, "location": "w.data", "size_threshold": 64}
    onnx.save(onnx.load(explorer.example("clip_mlp.onnx")), tmp_path / "m.onnx", **external)
    (tmp_path / "w.data").unlink()
    widget = explorer.explore(tmp_path / "m.onnx")
    for name in ("once.onnx", "again.onnx"):
        send(widget, "ask_model")
        with warnings.catch_warnings(record=True, action="default") as leaked:
            submit(widget, str(tmp_path / name))
        assert "saved without its weights" in text(widget._status)
        assert leaked == []


def test_a_cell_keeps_its_warnings_while_another_thread_listens():
    with warnings.catch_warnings(record=True, action="always") as shown:
        filters = list(warnings.filters)
        with warnings_heard() as heard:
            cell = threading.Thread(target=warnings.warn, args=("theirs",))
            cell.start()
            cell.join()
            warnings.warn("ours", stacklevel=1)
        assert warnings.filters == filters
    assert (heard, [str(each.message) for each in shown]) == (["ours"], ["theirs"])


@pytest.mark.parametrize("method", ["check", "save"])
def test_a_result_that_a_decision_overtook_says_so(method, monkeypatch, tmp_path):
    widget, real = explorer.explore(layers([1.702] * 2)), getattr(explorer.Session, method)

    def overtaken(self, *arguments, **options):
        widget.session.substitute("y1", "swish", 1.0)
        return real(self, *arguments, **options)

    monkeypatch.setattr(explorer.Session, method, overtaken)
    send(widget, "decide", "apply")
    send(widget, method, *([["model"], False, str(tmp_path / "m.onnx")] * (method == "save")))
    assert "changed since" in text(widget._status)
    assert "fx-good" not in widget._status


def test_a_sites_timing_is_old_only_when_its_own_edit_changes():
    widget = explorer.explore(layers([1.702] * 2))
    send(widget, "choose", "tab", "check")
    send(widget, "measure", "y0")
    send(widget, "apply_all")
    assert "changed since" not in text(widget._panel)
    send(widget, "undo")
    send(widget, "target", "onnx")
    assert "changed since" in text(widget._panel)


@pytest.mark.parametrize(("tab", "answer"), [("backend", "fuses as"), ("partitions", "1 now")])
def test_a_large_model_is_not_analysed_within_a_click(tab, answer):
    widget = explorer.explore(layers([1.702] * 600))
    send(widget, "choose", "tab", tab)
    assert "Predicting" in text(widget._panel)
    settle(widget)
    assert answer in text(widget._panel)


def test_consent_to_replace_a_file_holds_for_that_file_alone(tmp_path, monkeypatch):
    asked, other = tmp_path / "m.onnx", tmp_path / "other" / "m.onnx"
    other.parent.mkdir()
    for path in (asked, other):
        path.write_bytes(b"precious")
    monkeypatch.chdir(tmp_path)
    widget = explorer.explore(layers([1.702]))
    send(widget, "ask_model")
    submit(widget, "m.onnx")
    monkeypatch.chdir(other.parent)
    submit(widget)
    assert other.read_bytes() == b"precious" != asked.read_bytes()


def test_a_name_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    widget = explorer.explore(layers([1.702]))
    send(widget, "ask_model")
    submit(widget, "~draft.onnx")
    widget.export("~draft.svg")
    assert {path.name for path in tmp_path.iterdir()} == {"~draft.onnx", "~draft.svg"}
