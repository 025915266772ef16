"""Large modules report progress, can be stopped at any report, and cost no more than their size."""

from contextlib import suppress

import pytest

import explorer
from explorer import progress
from explorer.formats.mlir import engine
from explorer.progress import watched
from tests.mlir import support
from tests.mlir.support import function
from tests.watchers import Stop, reports_of, stopping_at, stops_among

SITES = 300


def chain(sites=SITES):
    steps = (
        f"a{n} = mul y{n} 1.702; s{n} = sigmoid a{n}; y{n + 1} = mul y{n} s{n}"
        for n in range(sites)
    )
    return function("; ".join(steps), inputs="y0", outputs=f"y{sites}")


def small_functions():
    return "".join(chain(1).replace("@f(", f"@f{n}(") for n in range(SITES))


def one_body():
    head, *body, _, _ = chain().splitlines()
    kind = "tensor<2x4xf32>"
    end = [f"scf.yield %y{SITES} : {kind}", "}", f"return %r : {kind}", "}"]
    return "\n".join([head, f"%r = scf.execute_region -> {kind} {{", *body, *end])


@pytest.mark.parametrize("text", [chain, small_functions, one_body])
def test_reading_reports_however_the_ops_are_grouped(text):
    heard = reports_of(lambda: explorer.load(text()))
    for stage in ("Reading the text", "Reading the nodes"):
        fractions = [fraction for name, fraction in heard if name == stage]
        assert fractions
        assert fractions == sorted(fractions)
        assert 0 < fractions[0] <= fractions[-1] <= 1


def test_a_stop_at_any_report_loses_nothing(tmp_path, monkeypatch):
    # The child's reports come by the clock, so they have a test of their own.
    monkeypatch.setattr(engine, "is_installed", lambda: False)
    text, path = chain(), tmp_path / "out.mlir"

    def work(session):
        statuses = [each.status for each in session.diagnose(observe=False).values()]
        session.apply_all()
        session.save(path)
        return statuses

    session = explorer.load(text)
    heard = reports_of(lambda: work(session))
    expected = path.read_bytes(), work(session)
    assert {"Predicting", "Writing the edits", "Reading the text"} <= dict(heard).keys()
    for place in stops_among(heard):
        path.write_bytes(b"old")
        session = explorer.load(text)
        with pytest.raises(Stop), stopping_at(place):
            work(session)
        assert [(each, each.read_bytes()) for each in tmp_path.iterdir()] == [(path, b"old")]
        work(session)
        assert (path.read_bytes(), work(session)) == expected


def test_waiting_for_torch_mlir_can_be_stopped(monkeypatch):
    support.need_torch_mlir()
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_UPDATES", 0.001)
    child, stages = engine.Engine(), []

    def stop(stage, fraction):
        stages.append(stage)
        raise Stop

    with watched(stop), suppress(Stop):
        child.ask("as_text", chain(1).encode())
    assert stages == ["Reading the bytecode"]
    # Not the answer that was never collected.
    assert child.ask("as_text", chain(2).encode()).count(b"tosa.sigmoid") == 2


def test_sites_on_one_sigmoid_do_not_each_list_all_the_others():
    names = [f"y{n}" for n in range(40)]
    body = "; ".join(["s = sigmoid x", *(f"{name} = mul x s" for name in names)])
    diagnoses = explorer.load(function(body, outputs=" ".join(names))).diagnose(observe=False)
    assert len(diagnoses) == 40
    for diagnosis in diagnoses.values():
        (reason,) = diagnosis.reasons
        assert (reason.code, len(reason.nodes)) == ("sigmoid-has-other-uses", 5)
        assert "and more" in reason.message
