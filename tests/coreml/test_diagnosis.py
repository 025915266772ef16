import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import explorer
from explorer.formats.coreml.library import version
from tests.coreml import programs as p
from tests.coreml.programs import mb, plus, program, swish, times

pytestmark = pytest.mark.filterwarnings("ignore::explorer.ExplorerWarning")


def shared(x):
    gate = mb.sigmoid(x=x)
    return mb.add(x=mb.mul(x=x, y=gate), y=gate)


def exported(x):
    gate = mb.sigmoid(x=x)
    return mb.mul(x=x, y=gate), gate


def upcast(x):
    half = mb.cast(x=x, dtype="fp16")
    gate = mb.sigmoid(x=mb.cast(x=half, dtype="fp32"))
    return mb.abs(x=mb.mul(x=half, y=mb.cast(x=gate, dtype="fp16")))


def wide_half(x):
    return times(mb.mul(x=x, y=plus(mb.erf(x=times(x, 0.5**0.5)), 1)), np.full(4, 0.5))


def in_a_branch(x):
    positive = mb.greater(x=mb.reduce_sum(x=x), y=0.0)
    return mb.cond(pred=positive, _true_fn=lambda: swish(x, 1), _false_fn=lambda: mb.abs(x=x))


def twin_gelu(x):
    return times(mb.mul(x=mb.abs(x=x), y=plus(mb.erf(x=times(mb.abs(x=x), 0.5**0.5)), 1)), 0.5)


# The program, the reasons for a miss, and whether a repair cures it.
CASES = {
    "silu": (lambda x: swish(x, 1), [], False),
    "identity": (lambda x: mb.mul(x=x, y=mb.sigmoid(x=mb.identity(x=times(x, 1)))), [], False),
    "twin x": (lambda x: mb.mul(x=mb.abs(x=x), y=mb.sigmoid(x=mb.abs(x=x))), [], False),
    "twin sites": (lambda x: mb.add(x=swish(x, 1), y=swish(x, 1)), [], False),
    "in a branch": (in_a_branch, [], False),
    "gelu": (p.gelu, [], False),
    "tanh gelu": (p.tanh_gelu, [], False),
    "quick": (swish, ["no-coreml-pass"], False),
    "alpha 1.5": (lambda x: swish(x, 1.5), ["no-coreml-op"], False),
    "hardswish": (p.hardswish, ["no-coreml-op"], False),
    "mish": (p.mish, ["no-coreml-op"], False),
    "shared": (shared, ["shared-intermediate"], False),
    "exported": (exported, ["intermediate-is-output"], False),
    "twin sigmoid": (
        lambda x: mb.add(x=swish(x, 1), y=mb.sigmoid(x=x)),
        ["coreml-merged-sigmoid"],
        False,
    ),
    "exp": (
        lambda x: mb.real_div(x=x, y=plus(mb.exp(x=times(x, -1)), 1)),
        ["coreml-spelling"],
        True,
    ),
    "cube": (
        lambda x: p.tanh_gelu(x, lambda x: mb.mul(x=x, y=mb.mul(x=x, y=x))),
        ["coreml-spelling"],
        True,
    ),
    "factor": (
        lambda x: mb.mul(x=mb.mul(x=x, y=p.dense(x, 4)), y=mb.sigmoid(x=x)),
        ["outer-factor"],
        True,
    ),
    "upcast": (upcast, ["coreml-cast"], True),
    "wide half": (wide_half, ["coreml-constant-shape"], True),
    "twin gelu": (twin_gelu, ["duplicate-producer"], True),
}


def first_diagnosis(session):
    diagnosis = session.diagnose("coremltools")[session.sites[0].id]
    assert diagnosis.observed
    return diagnosis


@pytest.mark.parametrize("name", CASES)
def test_prediction_and_observation_agree(name):
    body, codes, repairable = CASES[name]
    if name == "quick" and not version().startswith("9.0"):
        pytest.skip("later versions have a pass of their own")
    session = explorer.load(program(lambda x: body(x)))
    diagnosis = first_diagnosis(session)
    assert diagnosis.fuses == diagnosis.prediction.fuses == (not codes)
    assert [reason.code for reason in diagnosis.reasons] == codes
    assert all(node in session.model.nodes for each in diagnosis.reasons for node in each.nodes)
    assert diagnosis.repairable == repairable
    if repairable:
        session.repair_all()
        assert first_diagnosis(session).fuses


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case[1]])
def test_a_reproducer_shows_the_same_miss_without_weights(name):
    body, _, _ = CASES[name]
    session = explorer.load(program(lambda x: body(p.dense(x, 4))))
    reproducer = session.reproducer(session.sites[0])
    assert "linear" not in reproducer.text
    assert not explorer.load(reproducer.model).model.weights
    expected, found = (first_diagnosis(s) for s in (session, explorer.load(reproducer.model)))
    assert [r.code for r in found.reasons] == [r.code for r in expected.reasons]


def test_the_message_names_the_version_and_alpha():
    session = explorer.load(explorer.example("clip_mlp.mlpackage"))
    reasons = first_diagnosis(session).reasons
    if version() == "9.0":
        assert [str(each) for each in reasons] == ["coremltools 9.0 has no pass for alpha 1.702."]
    session.lower_all()
    assert session.diagnose()[session.sites[2].id].fuses


def test_a_fusion_that_changes_values_is_reported():
    diagnosis = first_diagnosis(explorer.load(program(lambda x: p.gelu(x, root=1.414))))
    assert diagnosis.fuses
    assert [fault.code for fault in diagnosis.faults] == ["coreml-changes-values"]


@settings(max_examples=settings().max_examples // 2)
@given(st.data())
def test_they_agree_on_generated_spellings(data):
    def choose(*options):
        return options[data.draw(st.integers(0, len(options) - 1))]

    def either_way(op, a, b):
        return choose(lambda: op(x=a, y=b), lambda: op(x=b, y=a))()

    def body(x):
        extra = []

        def seen(value):
            choose(*[lambda: None] * 6, lambda: extra.append(mb.cos(x=value)))()
            return choose(*[lambda: value] * 4, lambda: mb.identity(x=value))()

        def scaled(value, by):
            product = lambda: either_way(mb.mul, value, p.number(x, by))  # noqa: E731
            return choose(product, lambda: mb.real_div(x=value, y=p.number(x, 1 / by)))()

        def halved(gate):
            gate = either_way(mb.add, seen(gate), p.number(x, 1))
            return choose(
                lambda: scaled(either_way(mb.mul, x, gate), 0.5),
                lambda: either_way(mb.mul, x, seen(scaled(gate, 0.5))),
                lambda: either_way(mb.mul, scaled(x, 0.5), gate),
            )()

        def cubic():
            return either_way(mb.add, x, scaled(mb.pow(x=x, y=p.number(x, 3)), 0.044715))

        result = choose(
            lambda: either_way(mb.mul, x, seen(mb.sigmoid(x=seen(x)))),
            lambda: halved(mb.tanh(x=scaled(x, 0.5))),
            lambda: halved(mb.erf(x=seen(scaled(x, 0.5**0.5)))),
            lambda: halved(mb.tanh(x=scaled(seen(cubic()), (2 / np.pi) ** 0.5))),
        )()
        return [mb.sin(x=result), *extra]

    session = explorer.load(program(body, dtype=choose("float32", "float16")))
    assert session.sites
    for diagnosis in session.diagnose().values():
        assert diagnosis.observed
        assert diagnosis.fuses == diagnosis.prediction.fuses


@pytest.mark.parametrize(("shape", "verdict"), [([2, 1], "disguised"), ([1, 2], "lookalike")])
def test_a_reshape_hides_a_site_only_if_it_moves_something(shape, verdict):
    def body(x):
        return mb.mul(x=mb.reshape(x=x, shape=shape), y=mb.sigmoid(x=x))

    session = explorer.load(program(body, (2, 1)))
    (site,) = session.sites
    assert site.verdict == verdict
    for observe in (False, True):
        assert session.diagnose(observe=observe)[site.id].fuses == (verdict == "disguised")
    session.apply_all()
    p.assert_same_results(session)
