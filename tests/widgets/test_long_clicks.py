"""A click that turns out long: it moves off the kernel's thread, in order, and can be stopped."""

import signal
import threading
from contextlib import contextmanager

import pytest

import explorer
from explorer import state
from explorer.formats.onnx import saving
from explorer.progress import report
from explorer.widgets import clicks
from tests.drawing.models import layers
from tests.widgets.driving import commands, post, send, settle, svg, text

SITES = 300


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(clicks, "PATIENCE_SECONDS", -1)


@pytest.fixture
def widget():
    return explorer.explore(layers([1.702] * SITES))


@contextmanager
def held(owner, name, start):
    """While the block runs, the work that `start` begins is inside `owner.name` on its thread."""
    real, reached, released = getattr(owner, name), threading.Event(), threading.Event()

    def waiting(*arguments, **options):
        if threading.current_thread().name.startswith("explorer") and not released.is_set():
            report("Waiting", 0.5)
            reached.set()
            assert released.wait(30)
            report("Going on", 0.6)
        return real(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, waiting)
        threads = start()
        assert reached.wait(30)
        try:
            yield
        finally:
            released.set()
            for thread in threads:
                thread.join()


def applying_all(widget):
    return held(state, "plan", lambda: post(widget, "apply_all"))


def decided(widget):
    return [site.decision for site in widget.session.sites]


@pytest.mark.parametrize(
    "script",
    [
        [("apply_all",), ("undo",), ("redo",), ("lower_all",), ("undo",), ("target", "onnx")],
        [("overview",), ("fold_shapes", False), ("back",), ("search", "sigmoid"), ("repair_all",)],
        [("choose", "tab", "partitions"), ("apply_all",), ("highlight_break", "Relu"), ("undo",)],
    ],
)
def test_a_click_made_again_has_the_effect_of_one(script, monkeypatch):
    def outcome():
        widget, seen = explorer.explore(layers([1.702] * SITES)), []
        for command in script:
            send(widget, *command)
            seen.append((svg(widget), widget._status, widget._toolbar, widget._graphbar))
        return seen, widget.session.to_python()

    moved = outcome()
    monkeypatch.setattr(clicks, "PATIENCE_SECONDS", 3600)
    assert moved == outcome()


def test_later_clicks_wait_their_turn(widget):
    sites = widget.session.sites
    with applying_all(widget):
        assert "Waiting" in text(widget._status)
        post(widget, "decide", "reject", "y1")
        post(widget, "painted")
        assert not any(site.decision for site in sites)
    assert decided(widget)[:3] == ["applied", "rejected", "applied"]
    assert "progress" not in widget._status


def test_stop_drops_the_click_and_those_that_counted_on_it(widget):
    widget.session.reject("y0")
    with applying_all(widget):
        post(widget, "undo")
        post(widget, *commands(widget._status)[0])
    assert decided(widget) == ["rejected"] + [None] * (SITES - 1)
    assert "Nothing has changed" in text(widget._status)
    send(widget, "apply_all")
    assert decided(widget).count("applied") == SITES - 1


@pytest.mark.parametrize(
    "applied",
    [
        lambda session: [node.op_type for node in session.result().graph.node].count("QuickGelu"),
        lambda session: sum(site.decision == "applied" for site in session.sites),
        lambda session: SITES * (session.site("y0").decision == "applied"),
        lambda session: SITES * session.can_undo,
    ],
)
def test_a_cell_waits_for_the_click_before_it(widget, applied):
    results = []
    cell = threading.Thread(target=lambda: results.append(applied(widget.session)))
    with applying_all(widget):
        cell.start()
        cell.join(0.05)
    cell.join()
    assert results == [SITES]


def test_a_dropped_click_is_answered_in_its_own_widget(widget):
    sites = explorer.SiteList(widget.session)
    with applying_all(widget):
        post(sites, "select_site", "y7")
        post(widget, "stop_click")
    assert (sites._answered, sites.selected_site) == ("test:1", "y0")


def test_a_save_is_stopped_without_waiting_for_a_long_click(widget, tmp_path):
    path = tmp_path / "m.onnx"
    with held(saving, "_stage", lambda: post(widget, "save", ["model"], False, str(path))):
        with applying_all(widget):
            post(widget, "stop")
            assert widget._space.job.is_stopping
            post(widget, "stop_click")
        assert not path.exists()
    assert (path.exists(), "was stopped" in text(widget._status)) == (False, True)


def test_an_interrupt_waits_until_the_widget_is_redrawn(widget):
    widget._space.listeners.insert(0, lambda only: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        widget.session.apply_all()
    assert ["undo"] in commands(widget._toolbar)
    assert "QuickGelu" in svg(widget)


def test_a_failing_observer_does_not_strand_later_clicks(widget):
    widget.observe(lambda change: 1 / 0, "_states")
    with applying_all(widget):
        post(widget, "select_site", "y7")
    assert widget.selected_site == "y7"


@pytest.mark.parametrize(("step", "is_saved"), [("_stage", False), ("_commit", True)])
def test_a_stopped_save_says_whether_the_file_was_written(step, is_saved, tmp_path, monkeypatch):
    widget, path = explorer.explore(layers([1.702] * SITES)), tmp_path / "m.onnx"
    real = getattr(saving, step)

    def stopped(*arguments):
        post(widget, "stop")
        return real(*arguments)

    monkeypatch.setattr(saving, step, stopped)
    send(widget, "save", ["model"], False, str(path))
    said = text(widget._status)
    assert (path.exists(), "Saved" in said, "was stopped" in said) == (
        is_saved,
        is_saved,
        not is_saved,
    )


@pytest.mark.parametrize("command", [("decide", "apply"), ("choose", "tab", "site")])
def test_a_panels_work_ends_when_nobody_wants_its_answer(command, monkeypatch):
    widget = explorer.explore(layers([1.702] * 600))
    send(widget, "choose", "tab", "backend")
    finished = []
    monkeypatch.setattr(explorer.Session, "diagnose", lambda *_, **__: finished.append(True))
    with held(explorer.Session, "diagnose", lambda: post(widget, "painted")):
        send(widget, *command)
    assert finished == []


def test_the_overview_of_a_large_model_is_ready_before_it_is_asked_for():
    widget = explorer.explore(layers([1.702] * 800))
    settle(widget)
    assert post(widget, "overview") == []
    assert "layers.0" in svg(widget)
