"""Long work can be watched, and stopped at any report with nothing lost."""

import gc
import signal
import threading
import weakref
from functools import partial
from itertools import count

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

import explorer
from explorer import collecting, loading, progress
from explorer.decisions import History
from explorer.formats import open_model
from explorer.formats.onnx import inferring, sessions
from explorer.progress import awaited, report, shown, tracked, watched
from tests.drawing.models import layers
from tests.support import case
from tests.watchers import Stop, reports_of, stopping_at, stops_among

SITES = 260
MODEL = layers([1.702] * SITES)


def facts(session):
    decided = [site.decision for site in session.sites]
    saved = session.result().SerializeToString()
    return decided, session.target, session.can_undo, session.can_redo, saved


@given(st.integers(0, 1500))
def test_tracking_keeps_the_items_and_reports_the_share_done(length):
    seen, reports = [], []
    with watched(lambda stage, fraction: reports.append((fraction, len(seen) / length))):
        for item in tracked(range(length), "Counting"):
            seen.append(item)
    assert seen == list(range(length))
    assert all(said == true for said, true in reports)
    assert len(reports) >= length // 300


WORK = {
    "apply_all": lambda session: session.apply_all().summary,
    "repair_all": lambda session: session.repair_all().summary,
    "lower_all": lambda session: session.lower_all().summary,
    "reject": lambda session: session.reject(session.sites).summary,
    "undo": lambda session: session.undo(),
    "target": lambda session: setattr(session, "target", "onnx"),
    "check": lambda session: session.check().summary,
    "diagnose": lambda session: session.diagnose().summary,
    "partitions": lambda session: session.partitions().summary,
}


def prepared(name):
    session = explorer.load(MODEL)
    if name not in ("apply_all", "repair_all"):
        session.apply_all()
    return session


@pytest.mark.parametrize("name", WORK)
@settings(max_examples=4)
@given(share=st.floats(0, 1))
def test_work_stopped_at_any_report_changes_nothing_and_can_be_repeated(name, share):
    undisturbed, session, reports = prepared(name), prepared(name), []
    with watched(lambda *told: reports.append(told)):
        expected = WORK[name](undisturbed)
    # How often a library call is polled depends on the clock, and it repeats the last report.
    distinct = len(set(reports))
    with pytest.raises(Stop), stopping_at(round(share * (distinct - 1))):
        WORK[name](session)
    assert facts(session) == facts(prepared(name))
    assert WORK[name](session) == expected
    assert facts(session) == facts(undisturbed)


def test_a_save_stopped_at_any_report_leaves_the_old_files(tmp_path):
    model = layers([1.702] * 70)
    model.graph.initializer.append(numpy_helper.from_array(np.ones(2**19, "f"), "large"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    (old := tmp_path / "out.onnx").write_bytes(b"precious")
    session, before = explorer.load(tmp_path / "m.onnx"), set(tmp_path.iterdir())
    for stops in count():
        try:
            with stopping_at(stops):
                session.save(old)
            break
        except Stop:
            assert (set(tmp_path.iterdir()), old.read_bytes()) == (before, b"precious")
    assert stops > 2
    assert len(explorer.load(old).sites) == 70


def test_an_interrupt_waits_until_a_decision_is_whole(monkeypatch):
    session, told, record = explorer.load(layers([1.702] * 3)), [], History.record

    def interrupted(history, decisions):
        step = record(history, decisions)
        signal.raise_signal(signal.SIGINT)
        return step

    session.observe(lambda: told.append(len(session.draft.edits)))
    monkeypatch.setattr(History, "record", interrupted)
    with pytest.raises(KeyboardInterrupt):
        session.apply_all()
    assert ([site.decision for site in session.sites], told) == (["applied"] * 3, [3])
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_call_to_a_library_is_cancelled_and_not_waited_for():
    cancelled, released = threading.Event(), threading.Event()
    with pytest.raises(Stop), stopping_at(0):
        awaited(released.wait, cancelled.set)
    released.set()
    assert cancelled.is_set()


def test_work_that_was_left_ends_at_its_next_report():
    released, ended, steps = threading.Event(), threading.Event(), []

    def work():
        try:
            released.wait()
            report("Going on", 0.5)
            steps.append("went on")
        finally:
            ended.set()

    with pytest.raises(Stop), stopping_at(0):
        awaited(work)
    released.set()
    assert ended.wait(30) and not steps


def test_a_small_model_that_runs_long_can_be_stopped_and_still_runs_whole(monkeypatch):
    monkeypatch.setattr(sessions, "_QUICK_SECONDS", 0.001)
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_UPDATES", 0.001)
    steps = " ".join(f"m{n + 1} = MatMul(m{n}, m0)" for n in range(100))
    runner = explorer.load(f"""<ir_version: 8, opset_import: ["": 17]>
        g (float[1] x) => (float m100) <int64[2] size = {{256, 256}}>
        {{ m0 = Expand(x, size) {steps} }}""").model.runner()
    inputs = {"x": np.float32([1 / 256])}
    with pytest.raises(Stop), stopping_at(0):
        runner.run(inputs)
    np.testing.assert_array_equal(runner.run(inputs)["m100"], np.full((256, 256), 1 / 256))


@pytest.mark.parametrize("name", ["efficientnet.onnx", "missed_matches.onnx"])
def test_shapes_inferred_in_another_process_are_the_same_and_can_be_stopped(name, monkeypatch):
    def types(model):
        return [value.type for node in model.walk() for value in node.outputs]

    model = open_model(explorer.example(name))
    expected = types(model)
    monkeypatch.setattr(inferring, "_MOST_WORK_IN_PROCESS", 0)
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_UPDATES", 0.001)
    with pytest.raises(Stop), stopping_at(0):
        inferring.inferred(model.native)
    assert types(open_model(explorer.example(name))) == expected


def test_a_callback_hears_inner_reports_as_rising_shares_and_keeps_its_own_error():
    session, heard, calls = prepared("check"), [], count(1)
    session.check(progress=lambda stage, share: heard.append(share))
    assert heard == sorted(heard) and heard.count(0) > 1

    def failing(stage, share):
        if next(calls) == 2:
            raise ValueError("mine")

    with pytest.raises(ValueError, match="mine"):
        session.check(progress=failing)


def test_a_stopped_replay_keeps_the_target(tmp_path):
    source = explorer.load(MODEL, target="onnx")
    source.apply_all()
    path = source.save_decisions(tmp_path / "d.json")
    for stop in stops_among(reports_of(partial(explorer.load(MODEL).replay, path))):
        session = explorer.load(MODEL)
        with pytest.raises(Stop), stopping_at(stop):
            session.replay(path)
        assert (session.target, session.decisions) == ("onnxruntime", ())


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_gets_a_bar(is_terminal, monkeypatch, capsys):
    drawn = threading.Event()
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "printable", lambda stage: drawn.set() or stage)
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    with shown():
        report("Counting", 0.25)
        assert drawn.wait(30)
    out, err = capsys.readouterr()
    assert (out, "Counting  25%" in err, bool(err)) == ("", is_terminal, is_terminal)


@pytest.mark.parametrize("decide", ["apply", "substitute"])
def test_a_warning_points_at_the_users_line(decide):
    session = explorer.load(case("overridable_alpha"))
    with pytest.warns(explorer.ExplorerWarning) as caught:
        getattr(session, decide)(session.sites[0], *["gelu"] * (decide == "substitute"))
    assert {each.filename for each in caught} == {__file__}


def test_discarded_models_do_not_pile_up(monkeypatch):
    model = layers([1.702])
    model.graph.initializer.append(numpy_helper.from_array(np.ones(2**18, "f"), "large"))
    monkeypatch.setattr(collecting, "_WORTH_COLLECTING", 2**21)
    monkeypatch.setattr(loading, "_OPENED", collecting.Ledger())
    gc.disable()
    try:
        opened = [weakref.ref(explorer.load(model).model) for _ in range(12)]
        assert sum(each() is not None for each in opened) <= 2
    finally:
        gc.enable()


def test_what_a_program_froze_stays_frozen():
    gc.freeze()
    try:
        with collecting.collector_paused(lasting=True):
            made = [[] for _ in range(30_000)]
        assert len(made) < gc.get_freeze_count()
    finally:
        gc.unfreeze()
