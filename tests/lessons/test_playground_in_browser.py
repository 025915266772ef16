"""The playground in real JupyterLab, used with the keyboard and the mouse."""

import pytest

from explorer.playground import GALLERY
from tests.browser.lab import PATIENCE_SECONDS, chromium, find_chromium, jupyterlab
from tests.support import missing

if not find_chromium():
    missing("Chromium")

from playwright.sync_api import expect

expect.set_options(timeout=PATIENCE_SECONDS * 250)


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    with (
        jupyterlab(tmp_path_factory.mktemp("lab")) as lab,
        chromium() as browser,
        lab.notebook(browser) as notebook,
    ):
        yield notebook
        assert notebook.errors == []


def test_pick_type_slip_and_recover(notebook):
    cell = notebook.run("from explorer import Playground; play = Playground(); play")
    editor, picker = cell.get_by_label("ONNX text"), cell.get_by_label("Gallery")
    report, error = cell.locator(".fx-play-report"), cell.get_by_role("alert")
    keyboard = notebook.page.keyboard
    expect(report).to_contain_text("fuses as QuickGelu")
    count = "import ipywidgets; print(len(ipywidgets.widgets.widget._instances))"
    widgets = notebook.evaluate(count)

    picker.select_option(label=GALLERY["biased"].title)
    expect(report).to_contain_text("biased-gate")
    expect(cell.locator(".fx-play-story")).to_have_text(GALLERY["biased"].story)

    editor.click()
    editor.evaluate("(e) => e.setSelectionRange(e.value.indexOf('x, gate)'), e.value.length - 3)")
    keyboard.type("shifted, gate")
    expect(error).to_contain_text("Line 7: A ( is not closed")
    expect(cell.locator(".fx-play-fault")).to_have_count(1)
    expect(report).to_contain_text("biased-gate")
    expect(cell.locator(".fx-play-graph svg")).to_be_visible()

    # Slow enough for answers to arrive between keys, which must not move the caret.
    keyboard.type(")  # add x", delay=150)
    expect(report).to_contain_text("textbook")
    expect(error).to_be_hidden()
    typed = GALLERY["biased"].text.replace("x, gate)", "shifted, gate)  # add x")
    expect(editor).to_have_value(typed)
    keyboard.press("Control+z")
    expect(editor).not_to_have_value(typed)
    keyboard.press("Control+Shift+z")

    picker.select_option(label=GALLERY["glu"].title)
    expect(report).to_contain_text("gated-unit")
    picker.select_option(label="Your own graph")
    expect(editor).to_have_value(typed)

    expect(report).to_contain_text("textbook")
    notebook.evaluate("play.pick('divided')")
    expect(editor).to_have_value(GALLERY["divided"].text)
    assert notebook.evaluate(count) == widgets


def test_quiz_reveals_on_a_click(notebook):
    cell = notebook.run("import explorer; explorer.Playground('shared_gate', quiz=True)")
    cell.get_by_role("button", name="another op is still needed").click()
    expect(cell.locator(".fx-quiz")).to_contain_text("Right.")
    expect(cell.locator(".fx-play-report")).to_contain_text("shared-intermediate")
