"""Diagnosis of wide models: its work, its memory, its messages and its reports."""

import gc
import sys
import tracemalloc

import pytest

import explorer
from explorer.backends.onnxruntime.lazy import lazy
from explorer.backends.onnxruntime.simplified import Simplified
from explorer.collecting import collector_paused
from explorer.progress import watched
from tests.watchers import Stop, reports_of

pytestmark = pytest.mark.filterwarnings("ignore::explorer.ExplorerWarning")

SILU = "s# = Sigmoid(r#) y# = Mul(r#, s#)"
BRANCH = """y# = If(c) <
    then_branch = a () => (float[1,4] p#) { s# = Sigmoid(X) p# = Mul(X, s#) },
    else_branch = b () => (float[1,4] q#) { q# = Relu(X) }>"""
FUNCTION = '<domain: "local", opset_import: ["" : 17]> '
BODY = " (a) => (b) { s = Sigmoid(a) b = Mul(a, s) }"
OWN = "k# = Constant<value_float = 2.#1>() "


def repeated(text, count, between=" "):
    """In each copy # is its number, and $ the one before."""
    copies = (text.replace("#", str(n)).replace("$", str(n - 1)) for n in range(1, count + 1))
    return between.join(copies)


def wide(each, count, start="", functions=""):
    return f"""<ir_version: 10, opset_import: ["" : 17, "local" : 1]>
        g (float[1,4] x, bool c) => ({repeated("float[1,4] y#", count, ", ")})
        <float k = {{1.702}}, float one = {{1}}> {{ {start} {repeated(each, count)} }}
        {functions}"""


def wide_function(count):
    body = repeated("r# = Relu(a) " + SILU, count)
    function = f"{FUNCTION} F (a) => (b) {{ {body} b = Sum({repeated('y#', count, ', ')}) }}"
    return wide("y# = local.F(x)", 2, functions=function)


MODELS = {
    "twins": lambda n: wide("r# = Relu(x) " + SILU, n),
    "siblings": lambda n: wide("r# = LeakyRelu<alpha = 0.#1>(x) " + SILU, n),
    "shared sigmoid": lambda n: wide("y# = Mul(x, s)", n, "s = Sigmoid(x)"),
    "shared constant": lambda n: wide(
        "n# = Neg(x) e# = Exp(n#) a# = Add(e#, one) y# = Div(x, a#)", n
    ),
    "twin gates": lambda n: wide(
        OWN + "m# = Mul(x, k) s# = Sigmoid(m#) w# = Mul(x, k#) y# = Mul(w#, s#)", n
    ),
    "copies": lambda n: wide("r# = Identity(r$) " + SILU, n, "r0 = Relu(x)"),
    "ifs in a row": lambda n: wide(BRANCH.replace("X", "y$"), n, "y0 = Relu(x)"),
    "ifs side by side": lambda n: wide(BRANCH.replace("X", "x"), n),
    "functions": lambda n: wide("y# = local.F#(x)", n, "", repeated(f"{FUNCTION} F#{BODY}", n)),
    "calls": lambda n: wide("y# = local.F(x)", n, "", f"{FUNCTION} F{BODY}"),
    "wide function": wide_function,
}


def everything(session):
    session.diagnose()
    session.repair_all()
    session.apply_all()
    session.reproducer(session.sites[-1])


def calls_made(work):
    """Of any function, and each step of a generator."""
    made = 0

    def count(frame, event, argument):
        nonlocal made
        made += event in ("call", "c_call")

    usual = sys.getprofile()
    sys.setprofile(count)
    try:
        work()
    finally:
        sys.setprofile(usual)
    return made


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", MODELS)
def test_work_grows_as_the_model_does(name):
    def work(count):
        session = explorer.load(MODELS[name](count))
        return calls_made(lambda: everything(session))

    work(2)
    assert work(160) < 4.3 * work(40)


def test_memory_grows_as_the_model_does():
    def peak(count):
        session = explorer.load(MODELS["twins"](count))
        session.apply_all()
        return peak_bytes(session.diagnose)

    peak(2)
    assert peak(400) < 5 * peak(100)


@pytest.mark.parametrize("name", ["twins", "calls"])
def test_views_are_freed_without_the_cycle_collector(name):
    def held():
        return sum(type(each) is Simplified and bool(vars(each)) for each in gc.get_objects())

    session = explorer.load(MODELS[name](40))
    with collector_paused():
        before = held()
        everything(session)
        assert held() == before


@pytest.mark.parametrize("name", ["twins", "shared sigmoid", "twin gates"])
def test_a_reason_names_few_nodes(name):
    diagnoses = explorer.load(MODELS[name](200)).diagnose(observe=False)
    reasons = [reason for each in diagnoses.values() for reason in each.reasons]
    assert max(len(reason.nodes) for reason in reasons) < 40
    assert max(len(reason.message) for reason in reasons) < 300


def test_many_calls_give_few_reasons():
    function = f"{FUNCTION} F (a) => (b) {{ s = HardSigmoid<alpha = 0.16666667>(a) b = Mul(a, s) }}"
    model = wide("r# = Relu(x) y# = local.F(r#)", 100, functions=function)
    (diagnosis,) = explorer.load(model).diagnose(observe=False).values()
    assert 1 < len(diagnosis.reasons) <= 16


@pytest.mark.parametrize(("second", "fuses"), [("x", False), ("n", True)])
def test_parameters_that_a_call_makes_equal_have_twins(second, fuses):
    body = "s = Sigmoid(a) t = Sigmoid(d) m = Mul(a, s) b = Add(m, t)"
    start = f"n = Neg(x) e = Exp(x) r = Relu(x) u = local.F(e, r) v = local.F(x, {second})"
    model = wide("y# = Add(u, v)", 1, start, f"{FUNCTION} F (a, d) => (b) {{ {body} }}")
    (diagnosis,) = explorer.load(model).diagnose().values()
    assert (diagnosis.prediction.fuses, diagnosis.fuses) == (fuses, fuses)


@pytest.mark.parametrize(
    ("name", "stages"),
    [
        ("twins", {"Finding equal nodes", "Finding the sites in the optimized graph"}),
        ("ifs in a row", {"Predicting", "Naming the nodes", "Reading the optimized graph"}),
        ("calls", {"Predicting each call"}),
    ],
)
def test_each_stage_reports_and_can_be_stopped(name, stages):
    model = MODELS[name](300)
    whole, session = explorer.load(model), explorer.load(model)
    heard = reports_of(whole.diagnose)
    assert stages <= {stage for stage, _ in heard}
    for stage in stages:

        def stop_midway(heard, fraction, stage=stage):
            if heard == stage and fraction > 0:
                raise Stop

        with pytest.raises(Stop), watched(stop_midway):
            session.diagnose()
    assert session.diagnose().to_record() == whole.diagnose().to_record()


def test_a_lazy_list_is_read_as_far_as_needed_and_many_times():
    source = iter(range(100))
    items = lazy(source)
    assert next(iter(items)) == 0
    assert source.__length_hint__() > 50
    assert list(zip(items, items, strict=True)) == [(n, n) for n in range(100)]
