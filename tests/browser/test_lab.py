"""The widget in a real JupyterLab. The tests share one notebook, to start it only once."""

import numpy as np
import onnx
import pytest

import explorer
from tests.drawing.models import HOSTILE, hostile, layers
from tests.support import missing, run

try:
    from playwright.sync_api import expect
except ImportError:
    missing("playwright")

expect.set_options(timeout=60_000)

SIGN = "each => getComputedStyle(each, '::before').content"


def show(notebook, model, name="w"):
    onnx.save(model, notebook.folder / f"{name}.onnx")
    widget = notebook.run(f"{name} = explorer.explore('{name}.onnx'); {name}").locator(".fx")
    widget.locator(".fx-stage svg").wait_for()
    return widget


def press(widget, name):
    widget.get_by_role("button", name=name, exact=True).last.click()


def decisions(notebook, name="w"):
    return notebook.evaluate(f"print(*(site.decision for site in {name}.session.sites))").split()


def answered(widget):
    expect(widget).to_have_attribute("aria-busy", "false")


def test_the_whole_job_by_clicking(notebook):
    original = onnx.load(explorer.example("clip_mlp.onnx"))
    widget = show(notebook, original)
    expect(widget.locator(".fx-plot svg")).to_be_visible()
    press(widget, "Apply")
    expect(widget.locator(".fx-stage .op[data-site]", has_text="QuickGelu")).to_have_count(1)
    widget.locator(".fx-site").nth(1).click()
    answered(widget)
    press(widget, "Reject")
    expect(widget.locator(".fx-stage .tab.s-rejected")).to_have_count(1)
    press(widget, "Undo")
    expect(widget.locator(".fx-stage .tab.s-rejected")).to_have_count(0)
    press(widget, "Redo")
    press(widget, "Check")
    expect(widget.locator(".fx-status")).to_contain_text("Passed")
    press(widget, "Save")
    press(widget.get_by_role("dialog"), "Save")
    expect(widget.locator(".fx-status")).to_contain_text("Saved")

    assert decisions(notebook) == ["applied", "rejected"]
    saved = onnx.load(notebook.folder / "w.fused.onnx")
    assert [node.op_type for node in saved.graph.node].count("QuickGelu") == 1
    (x,) = original.graph.input
    shape = [dim.dim_value or 2 for dim in x.type.tensor_type.shape.dim]
    feed = {x.name: np.random.default_rng(0).normal(size=shape).astype("float32")}
    np.testing.assert_allclose(run(saved, feed)[0], run(original, feed)[0], atol=1e-5)

    press(widget, "Save")
    expect(widget.get_by_label("File name")).to_be_focused()
    notebook.page.keyboard.press("Enter")
    expect(widget.get_by_role("dialog")).to_contain_text("Replace it?")
    expect(widget.get_by_role("button", name="Cancel")).to_be_focused()


def test_a_click_that_also_ends_typing_is_not_lost(notebook):
    widget = show(notebook, layers([1.702]))
    press(widget, "Apply")
    widget.get_by_role("tab", name="Results").click()
    widget.get_by_label("Inputs").fill("absent.npz")
    widget.get_by_role("button", name="Run check").click(delay=500)
    expect(widget.locator(".fx-status")).to_contain_text("absent.npz")


def test_the_filter_for_misses_leaves_with_the_backend_tab(notebook):
    widget = show(notebook, onnx.load(explorer.example("missed_matches.onnx")))
    widget.get_by_role("tab", name="Backend").click()
    expect(widget.locator(".fx-flag", has_text="missed")).to_have_count(4)
    widget.get_by_label("Show", exact=True).select_option("missed")
    expect(widget.locator(".fx-site")).to_have_count(4)
    widget.get_by_role("tab", name="Details").click()
    expect(widget.locator(".fx-site")).to_have_count(5)


def test_a_slow_answer_shows_that_work_goes_on(notebook):
    widget = show(notebook, layers([1.702]))
    notebook.evaluate("import time; w.session.observe(lambda: time.sleep(2))")
    press(widget, "Apply all")
    assert widget.evaluate(SIGN) == '"Working…"'
    answered(widget)
    assert widget.evaluate(SIGN) == "none"


def test_a_question_comes_into_sight(notebook):
    widget = show(notebook, layers([1.702]))
    widget.evaluate("each => each.style.height = '2000px'")
    widget.locator(".fx-status").click()
    notebook.evaluate("w._handle_custom_msg({'do': ['ask_model'], 'request': 'test:1'}, [])")
    expect(widget.get_by_role("dialog")).to_be_in_viewport()


def test_keys_reach_only_their_own_widget(notebook):
    first, second = (show(notebook, layers([1.702] * 4), name) for name in ("w", "v"))
    cells = notebook.page.locator(".jp-Cell").count()
    first.locator(".fx-site").first.click()
    # In JupyterLab, A and B add cells, X and DD delete one, and R and M change its type.
    notebook.page.keyboard.type("ajrjajkubxddm")
    answered(first)
    assert decisions(notebook) == ["applied", "rejected", "None", "None"]
    assert decisions(notebook, "v") == ["None"] * 4
    assert notebook.page.locator(".jp-CodeCell").count() == cells
    notebook.evaluate("v.session.apply_all(); v.select('y3')")
    expect(second.locator(".fx-chips")).to_contain_text("4 applied")
    expect(second.locator(".fx-site").last).to_have_attribute("aria-selected", "true")
    expect(first.locator(".fx-site").nth(2)).to_have_attribute("aria-selected", "true")


def test_hostile_names_are_text(notebook):
    widget = show(notebook, hostile())
    for at, name in enumerate(HOSTILE):
        widget.locator(".fx-site").nth(at).click()
        answered(widget)
        assert notebook.evaluate("print(ascii(w.selected_site))") == ascii(name)
        press(widget, "Apply")
        for tab in ("Backend", "Partitions", "Python", "Details"):
            widget.get_by_role("tab", name=tab).click()
            answered(widget)
            assert widget.locator("img, script").count() == 0
    assert decisions(notebook) == ["applied"] * len(HOSTILE)
    assert notebook.page.evaluate("window.hacked") is None


def test_finding_the_way_among_thousands_of_sites(notebook):
    page = notebook.page
    widget = show(notebook, layers([1.702] * 4321 + [1.6] + [1.702] * 678))
    assert widget.locator(".fx-site").count() < 50
    widget.get_by_label("Show", exact=True).select_option("odd")
    widget.locator(".fx-site", has_text="4321").click()
    expect(widget.locator(".fx-panel")).to_contain_text("odd one out")

    site = widget.locator('.fx-stage .frame[data-site="y4321"]')
    before = site.bounding_box()
    page.mouse.move(before["x"] + 8, before["y"] + 60)
    page.mouse.down()
    page.mouse.move(before["x"] + 58, before["y"] + 60, steps=3)
    page.mouse.up()
    assert site.bounding_box()["x"] == pytest.approx(before["x"] + 50, abs=1)
    press(widget, "Zoom in")
    assert site.bounding_box()["width"] == pytest.approx(before["width"] * 1.25, rel=0.05)

    press(widget, "Overview")
    widget.locator(".fx-stage .group").first.click()
    expect(widget.locator(".fx-stage .tab.module")).to_have_count(1)
    widget.get_by_label("Search the model").fill("layers.77/ relu")
    page.keyboard.press("Enter")
    widget.locator(".fx-hit").click()
    expect(widget.locator(".fx-heading")).to_contain_text("/layers.77/Relu")
    with page.expect_download() as download:
        widget.get_by_label("Export").select_option("svg")
    assert "/layers.77/Relu" in download.value.path().read_text("utf-8")


def test_pieces_in_a_narrow_layout_of_ones_own(notebook):
    cell = notebook.run(
        "s = explorer.load(explorer.example('missed_matches.onnx')); "
        "pieces = explorer.SiteList(s), explorer.GraphView(s), explorer.NumericsPlot(s); "
        "ipywidgets.VBox([ipywidgets.HBox(pieces[:2]), pieces[2], explorer.Explorer(s)], "
        "layout={'width': '700px'})"
    )
    cell.locator(".fx-is-sites .fx-site", has_text="divided").click()
    expect(cell.locator(".fx-is-graph .tab.chosen")).to_contain_text("SiLU · disguised")
    boxes = (".fx-is-graph .fx-viewport", ".fx-is-graph .frame.chosen")
    stage, site = (cell.locator(each).bounding_box() for each in boxes)
    assert site["y"] + site["height"] / 2 == pytest.approx(stage["y"] + stage["height"] / 2, abs=10)
    expect(cell.locator(".fx-is-numerics .fx-plot")).to_contain_text("SiLU")
    for part in cell.locator(".fx, .fx-toolbar, .fx-bar, .fx-heading").all():
        assert part.evaluate(
            "each => each.clientWidth > 200 && each.scrollWidth <= each.clientWidth"
        )


def test_a_click_after_a_restart_says_that_the_kernel_is_gone(notebook):
    widget = show(notebook, layers([1.702]))
    notebook.page.evaluate(f"{notebook.PANEL}.sessionContext.restartKernel()")
    notebook.wait_until_idle()
    notebook.evaluate("import explorer, ipywidgets")
    press(widget, "Apply all")
    assert "kernel is gone" in widget.evaluate(SIGN)


def test_the_picture_is_hidden_while_the_widget_lives_and_shown_without_a_kernel(notebook):
    page = notebook.page
    widget = show(notebook, layers([1.702]))
    still = page.locator(".fx-still")
    expect(still).to_have_count(1)
    expect(still).to_be_hidden()
    notebook.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(widget).to_have_css("color-scheme", "dark")
    notebook.command("docmanager:save")
    notebook.shut_down()
    page.reload()
    expect(still).to_be_visible()
    notebook.wait_until_idle()
    notebook.evaluate("import explorer, ipywidgets")


SLOWED = """
import time, explorer.state
from explorer.progress import report
real_plan, is_slow = explorer.state.plan, True
def slow_plan(*arguments):
    while is_slow and arguments[2].site == "y299":
        report("Planning the edits", 0.5)
        time.sleep(0.01)
    return real_plan(*arguments)
explorer.state.plan = slow_plan
"""


def test_a_long_click_shows_progress_leaves_the_kernel_free_and_stops(notebook):
    widget = show(notebook, layers([1.702] * 300))
    status = widget.locator(".fx-status")
    notebook.evaluate(SLOWED)
    try:
        press(widget, "Apply all")
        expect(status).to_contain_text("Planning the edits")
        assert notebook.evaluate("print('free')") == "free"
        press(widget, "Stop")
        expect(status).to_contain_text("Nothing has changed")
        assert set(decisions(notebook)) == {"None"}
        answered(widget)
        press(widget, "Apply all")
        expect(status.locator("progress")).to_be_visible()
    finally:
        notebook.evaluate("is_slow, explorer.state.plan = False, real_plan")
    expect(status).to_have_text("Applied 300 sites.")


def test_a_long_cell_shows_a_bar_and_an_interrupt_loses_nothing(notebook):
    show(notebook, layers([1.702] * 300))
    notebook.evaluate(f"w.session.reject('y0'){SLOWED}")
    cell = notebook.type("w.session.apply_all()")
    try:
        notebook.page.keyboard.press("Shift+Enter")
        expect(cell.locator("progress")).to_be_visible()
    finally:
        notebook.command("notebook:interrupt-kernel")
        expect(cell).to_contain_text("KeyboardInterrupt")
        notebook.wait_until_idle()
        notebook.evaluate("explorer.state.plan = real_plan")
    expect(cell.locator("progress")).to_have_count(0)
    assert decisions(notebook) == ["rejected"] + ["None"] * 299
