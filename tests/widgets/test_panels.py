import json
import threading
import warnings

import onnx
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

import explorer
from explorer.progress import report
from tests.drawing.models import layers, model, op
from tests.support import case
from tests.widgets.driving import commands, example, send, settle, submit, svg, text, titles


def decisions(widget):
    return [site.decision for site in widget.session.sites]


def test_clicks_and_calls_stay_in_step():
    widget = explorer.explore(layers([1.702] * 2))
    send(widget, "decide", "apply")
    assert decisions(widget) == ["applied", None]
    assert text(widget._status) == "Applied 1 site."
    widget.session.apply_all()
    assert titles(widget).count("QuickGelu") == 2
    send(widget, "undo")
    assert titles(widget).count("QuickGelu") == 1
    send(widget, "target", "onnx")
    assert "Swish" in titles(widget)


def test_an_approximate_site_shows_its_error_first_and_warns_only_in_the_widget():
    widget = explorer.explore(case("silu_qdq_inside"))
    send(widget, "decide", "apply")
    assert decisions(widget) == [None]
    assert "values change by up to" in text(widget._dialog)
    with warnings.catch_warnings(action="error"):
        submit(widget)
    assert (decisions(widget), widget._dialog) == (["applied"], "")
    assert "values change by up to" in text(widget._status)


def test_a_refusal_is_shown_and_changes_nothing():
    widget = explorer.explore(case("glu"))
    send(widget, "decide", "apply")
    assert "another function" in text(widget._status)
    assert decisions(widget) == [None]


def test_saving_asks_before_replacing_any_file(tmp_path):
    source, other = tmp_path / "m.onnx", tmp_path / "other.onnx"
    onnx.save(layers([1.702]), source)
    other.write_bytes(b"precious")
    widget = explorer.explore(source)
    send(widget, "apply_all")
    for path, warning in {other: "exists", source: "was read from"}.items():
        before = path.read_bytes()
        send(widget, "ask_model")
        submit(widget, str(path))
        assert warning in text(widget._dialog)
        assert path.read_bytes() == before
        submit(widget)
        assert onnx.load(path).graph.node[-1].op_type == "QuickGelu"
    send(widget, "ask_decisions")
    submit(widget, str(source))
    assert "would replace" in text(widget._status)
    submit(widget, str(tmp_path / "absent" / "d.json"))
    assert "Cannot write" in text(widget._status)
    assert decisions(widget) == ["applied"]
    submit(widget, str(tmp_path / "d.json"))
    assert ((tmp_path / "d.json").exists(), widget._dialog) == (True, "")


def test_the_plot_comes_after_the_first_view():
    widget = explorer.explore(layers([1.702]))
    assert "fx-plot" not in widget._panel
    settle(widget)
    assert "fx-plot" in widget._panel


def test_a_check_is_marked_stale_by_a_later_decision():
    widget = explorer.explore(layers([1.702] * 2))
    send(widget, "decide", "apply")
    send(widget, "check")
    assert "Passed" in text(widget._panel)
    widget.session.apply("y1")
    assert "changed since" in text(widget._panel)
    widget.session.undo()
    assert "changed since" not in text(widget._panel)


def test_a_check_names_what_ran_it():
    widget = example("clip_mlp.mlpackage")
    send(widget, "apply_all")
    send(widget, "check")
    check = widget.session.check()
    assert check.engine
    assert check.engine in text(widget._status)
    assert all(fact in text(widget._panel) for fact in (check.engine, check.inputs))


def test_a_job_reports_progress_lets_clicks_through_and_stops(monkeypatch):
    reached, released, past = threading.Event(), threading.Event(), []

    def endless(self, inputs):
        report("First half", 0.5)
        reached.set()
        released.wait()
        report("Second half", 0.9)
        past.append(True)

    monkeypatch.setattr(explorer.Session, "check", endless)
    widget = explorer.explore(layers([1.702]))
    clicking = threading.Thread(target=send, args=(widget, "check"))
    clicking.start()
    assert reached.wait(30)
    assert "First half" in text(widget._status)
    send(widget, "decide", "apply")
    send(widget, "stop")
    released.set()
    clicking.join()
    assert (past, decisions(widget)) == ([], ["applied"])
    assert "stopped" in text(widget._status)


def test_from_a_miss_to_its_repair_and_reproducer(tmp_path):
    widget = explorer.explore(case("exp_div"))
    send(widget, "choose", "tab", "backend")
    assert "missed, repairable (predicted)" in text(widget._panel)
    settle(widget)
    assert "missed, repairable (observed)" in text(widget._panel)
    assert json.loads(widget._states)["missed"] == [0]
    send(widget, *commands(widget._panel, "highlight")[0])
    assert widget.highlighted == widget.selection.nodes
    send(widget, *commands(widget._panel, "ask_reproducer")[0])
    submit(widget, str(tmp_path / "miss.onnx"))
    assert explorer.load(tmp_path / "miss.onnx").diagnose().missed
    send(widget, *commands(widget._panel, "ask_repair")[0])
    assert ("Sigmoid" in text(widget._dialog), decisions(widget)) == (True, [None])
    submit(widget)
    settle(widget)
    assert "fuses as QuickGelu (observed)" in text(widget._panel)


def test_partitions_warn_before_and_after_a_fusion_that_adds_one():
    widget = explorer.explore(layers([1.702] * 3))
    send(widget, "choose", "tab", "partitions")
    send(widget, "choose", "without", "QuickGelu")
    settle(widget)
    assert "adds 1 partition: 1 now, 2 after" in text(widget._panel)
    send(widget, "decide", "apply")
    assert "This adds 1 partition" in text(widget._status)
    assert all(caption in text(svg(widget)) for caption in ("CPU", "partition 2"))
    send(widget, *commands(widget._panel, "highlight_break")[0])
    assert widget.highlighted == (widget.selection.root.id,)
    send(widget, "lower_all")
    assert "partition 2" not in text(svg(widget))


def test_a_substitution_is_previewed_with_its_cost():
    widget = explorer.explore(case("gelu_erf_opset17"))
    send(widget, "ask_substitute", widget.selected_site, "swish")
    assert "values change by up to 0.02" in text(widget._dialog)
    submit(widget)
    send(widget, "choose", "tab", "python")
    assert widget.session.to_python() in text(widget._panel)
    assert decisions(widget) == ["substituted"]


def test_mlir_shows_its_diff_and_exports_a_filecheck_test(tmp_path):
    widget = example("clip_mlp.mlir")
    assert "fx-added" in widget._panel
    send(widget, *commands(widget._panel, "ask_filecheck")[0])
    submit(widget, str(tmp_path / "test.mlir"))
    assert "CHECK" in (tmp_path / "test.mlir").read_text()


@pytest.mark.parametrize("name", ["clip_mlp.onnx", "clip_mlp.mlir", "clip_mlp.mlpackage"])
def test_every_format_saves_under_its_suggested_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    widget, suggested = example(name), name.replace(".", ".fused.")
    send(widget, "apply_all")
    send(widget, "ask_model")
    assert f'value="{suggested}"' in widget._dialog
    submit(widget, suggested)
    assert {site.verdict for site in explorer.load(suggested).sites} == {"fused"}


def test_a_notebook_keeps_a_picture():
    InteractiveShell.instance()
    try:
        with capture_output() as captured:
            example("clip_mlp.onnx")._ipython_display_()
    finally:
        InteractiveShell.clear_instance()
    live, still = (output.data for output in captured.outputs)
    assert "application/vnd.jupyter.widget-view+json" in live
    assert "data-site" in still["image/svg+xml"]


def test_a_failed_output_is_listed_however_many_pass():
    nodes = [op("Relu", ["x"], f"kept{at}") for at in range(40)]
    nodes += [op("Sigmoid", ["x"], "gate"), op("Mul", ["x", "gate"], "y" * 5000)]
    widget = explorer.explore(model(nodes, [n.output[0] for n in nodes if n.op_type != "Sigmoid"]))
    send(widget, "substitute", widget.selected_site, "swish")
    send(widget, "check")
    outputs = text(widget._panel).partition("Outputs")[2].partition("Sites")[0]
    assert outputs.startswith("failedyyy")
    assert outputs.endswith("And 11 more.")
    assert "y" * 100 not in outputs


def test_the_formula_says_which_tensor_x_is():
    widget = explorer.explore(layers([1.702] * 2))
    widget.select("y1")
    assert f"where x stands for {widget.selection.match.input.name}" in text(widget._panel)
