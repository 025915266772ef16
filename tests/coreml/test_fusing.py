import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import explorer
from explorer import ExplorerError, ExplorerWarning
from tests.coreml import programs as p
from tests.coreml.programs import mb, program, result_ops, swish, times

QUICK = "SIGMOID_APPROXIMATION"


def fused(source):
    session = explorer.load(source)
    session.apply_all()
    return session


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("rank", range(1, 6))
@pytest.mark.parametrize(("constant_first", "gate_first"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_quick_gelu_that_is_the_output_fuses_and_keeps_its_name(
    dtype, rank, constant_first, gate_first
):
    def product(a, b, swap, **options):
        return mb.mul(x=b, y=a, **options) if swap else mb.mul(x=a, y=b, **options)

    def body(x):
        gate = mb.sigmoid(x=product(x, p.number(x, 1.702), constant_first))
        return product(x, gate, gate_first, name="result")

    session = fused(program(body, (2,) * rank, dtype=dtype))
    assert [(site.id, site.verdict) for site in session.sites] == [("result", "textbook")]
    main = p.reloaded(session.result()).functions["main"]
    assert [op.op_type for op in main.operations] == ["const", "gelu"]
    assert (main.outputs[0].name, main.outputs[0].op.mode.val) == ("result", QUICK)
    p.assert_same_results(session, 2e-3 if dtype == "float16" else 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("body", "op"),
    [
        (lambda x: swish(x, 1), "silu"),
        (lambda x: mb.real_div(x=x, y=p.plus(mb.exp(x=times(x, -1.702)), 1)), QUICK),
        (lambda x: mb.mul(x=x, y=mb.sigmoid(x=mb.real_div(x=x, y=p.number(x, 1 / 1.702)))), QUICK),
        (p.gelu, "EXACT"),
        (p.tanh_gelu, "TANH_APPROXIMATION"),
    ],
)
def test_each_activation_gets_its_op_and_lowers_again(body, op, dtype):
    session = fused(program(lambda x: body(x), dtype=dtype))
    assert result_ops(session) == {op: 1}
    p.assert_same_results(session, 3e-3 if dtype == "float16" else 1e-5)

    again = explorer.load(session.result())
    assert [site.verdict for site in again.sites] == ["fused"]
    again.lower_all()
    assert not {"silu", QUICK, "EXACT", "TANH_APPROXIMATION"} & set(result_ops(again))
    p.assert_same_results(again, 3e-3 if dtype == "float16" else 1e-5)
    (lowered,) = explorer.load(again.result()).sites
    assert (lowered.verdict, lowered.label) == ("textbook", session.sites[0].label)


def test_lowering_silu_has_no_first_mul():
    session = explorer.load(program(lambda x: mb.gelu(x=mb.silu(x=x), mode=QUICK)))
    session.lower(session.sites[0])
    assert result_ops(session) == {"sigmoid": 1, "mul": 1, QUICK: 1}
    session.lower(session.sites[1])
    assert result_ops(session) == {"sigmoid": 2, "mul": 3}


@pytest.mark.parametrize(
    ("alpha", "dtype", "op"),
    [
        (1.71, "float32", QUICK),
        (1.7021484375, "float32", QUICK),
        (1.703125, "float16", QUICK),
        (1.1, "float32", "silu"),
    ],
)
def test_another_alpha_is_approximate_and_shows_its_error(alpha, dtype, op):
    session = fused(program(lambda x: swish(x, alpha), dtype=dtype))
    (site,) = session.sites
    assert (site.verdict, site.reasons[0].code) == ("approximate", "alpha-not-held")
    assert site.decision is None
    with pytest.warns(ExplorerWarning, match="values change by up to"):
        session.apply(site)
    assert result_ops(session) == {op: 1}


def test_an_intermediate_that_is_an_output_stays():
    def body(x):
        scaled = times(x, 1.702, name="scaled")
        return mb.mul(x=x, y=mb.sigmoid(x=scaled), name="y"), scaled

    with pytest.warns(ExplorerWarning, match="must stay"):
        session = fused(program(body))
    assert [reason.code for reason in session.sites[0].reasons] == ["intermediate-is-output"]
    assert result_ops(session) == {"mul": 1, QUICK: 1}
    p.assert_same_results(session)


def test_different_inputs_to_the_two_muls_are_never_fused():
    source = program(lambda x, z: mb.mul(x=z, y=mb.sigmoid(x=times(x, 1.702))), (2, 4), (2, 4))
    session = fused(source)
    assert [site.verdict for site in session.sites] == ["lookalike"]
    assert result_ops(session) == {"mul": 2, "sigmoid": 1}


def upcast(x, z):
    wide = mb.cast(x=x, dtype="fp32")
    return mb.mul(x=x, y=mb.cast(x=mb.sigmoid(x=wide), dtype="fp16"))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (lambda x, z: mb.mul(x=mb.mul(x=x, y=z), y=mb.sigmoid(x=x)), {"silu": 1, "mul": 1}),
        (
            lambda x, z: mb.mul(x=mb.real_div(x=x, y=z), y=mb.sigmoid(x=x)),
            {"silu": 1, "real_div": 1},
        ),
        (lambda x, z: mb.mul(x=times(x, 3), y=mb.sigmoid(x=x)), {"silu": 1, "mul": 1}),
        (
            lambda x, z: mb.mul(x=x, y=mb.sigmoid(x=times(x, np.full((5, 1, 1), 1.702)))),
            {QUICK: 1, "mul": 1},
        ),
        (upcast, {"silu": 1}),
    ],
)
def test_factors_casts_and_broadcasts_stay(body, expected):
    session = fused(program(lambda x, z: body(x, z), (2, 4), (3, 2, 1), dtype="float16"))
    assert result_ops(session) == expected
    p.assert_same_results(session, 5e-3)


def test_quantization_inside_is_approximate():
    def body(x):
        steps = mb.quantize(input=mb.sigmoid(x=x), scale=1 / 255, output_dtype="uint8")
        return mb.mul(x=x, y=mb.dequantize(input=steps, scale=1 / 255))

    session = explorer.load(program(body, target="iOS17"))
    (site,) = session.sites
    assert (site.verdict, site.reasons[0].code) == ("approximate", "quantized-inside")
    with pytest.warns(ExplorerWarning):
        session.apply(site)
    assert result_ops(session) == {"silu": 1}
    p.assert_same_results(session, 0.03)


def test_the_epsilon_of_inverse_counts():
    def site(epsilon, one=1):
        def body(x):
            below = p.plus(mb.exp(x=times(x, -1)), one)
            return mb.mul(x=x, y=mb.inverse(x=below, epsilon=epsilon))

        return explorer.load(program(body)).sites[0]

    assert (site(1e-4).verdict, site(1e-4).reasons[0].code) == ("approximate", "epsilon-inside")
    assert site(0.0).verdict == site(0.5, one=0.5).verdict == "disguised"
    assert site(0.5).verdict == "lookalike"


def test_nested_blocks():
    def body(x):
        def turn(count, value):
            return mb.add(x=count, y=1), swish(value)

        _, looped = mb.while_loop(
            _cond=lambda count, value: mb.less(x=count, y=3), _body=turn, loop_vars=(0, x)
        )
        positive = mb.greater(x=mb.reduce_sum(x=x), y=0.0)
        return mb.cond(
            pred=positive, _true_fn=lambda: swish(looped, 1), _false_fn=lambda: swish(looped)
        )

    session = fused(program(body))
    assert len({site.graph for site in session.sites}) == 3
    counts = result_ops(session)
    assert (counts[QUICK], counts["silu"], "sigmoid" in counts) == (2, 1, False)
    for x in (np.abs(p.sample()), p.sample() - 3):
        expected = x
        for alpha in (1.702, 1.702, 1.702, 1 if x.sum() > 0 else 1.702):
            expected = expected / (1 + np.exp(-alpha * expected))
        np.testing.assert_allclose(p.run(session.draft.result, x=x)[0], expected, atol=1e-5)


@pytest.mark.parametrize(("body", "title"), [(p.hardswish, "HardSwish"), (p.mish, "Mish")])
def test_an_activation_that_core_ml_lacks_is_found_and_refused(body, title):
    session = explorer.load(program(lambda x: body(x)))
    (site,) = session.sites
    assert (site.label, site.verdict) == (title, "textbook")
    with pytest.raises(ExplorerError, match=f"Core ML has no {title} op"):
        session.apply(site)
    assert "Core ML has no" in session.apply_all().skipped[site.id]


def test_repair_respells_hardswish():
    source = program(lambda x: times(mb.mul(x=x, y=mb.relu6(x=p.plus(x, 3))), 1 / 6))
    session = explorer.load(source)
    session.repair(session.sites)
    assert result_ops(session) == {"sigmoid_hard": 1, "mul": 1}
    p.assert_same_results(session)


def test_substitution():
    session = explorer.load(program(lambda x: mb.gelu(x=x)))
    with pytest.raises(ExplorerError, match=r"alpha 1 and 1\.702 only, not 1\.5"):
        session.substitute(session.sites, "swish", 1.5)
    with pytest.warns(ExplorerWarning, match=r"up to 0\.020"):
        session.substitute(session.sites, "swish")
    assert result_ops(session) == {QUICK: 1}


@pytest.mark.parametrize(
    ("op", "domain", "refusal"),
    [("Softsign", "", None), ("Soft", "my.ops", r"no op my\.ops\.Soft")],
)
def test_a_users_activation(op, domain, refusal):
    explorer.define_activation("soft", lambda x: x / (1 + np.abs(x)), op, domain=domain)
    try:
        session = explorer.load(program(lambda x: mb.real_div(x=x, y=p.plus(mb.abs(x=x), 1))))
        if refusal:
            with pytest.raises(ExplorerError, match=refusal):
                session.apply(session.sites)
        else:
            session.apply(session.sites)
            assert result_ops(session) == {"softsign": 1}
            p.assert_same_results(session)
    finally:
        explorer.forget_activation("soft")


def test_inputs_have_their_parameter_names():
    session = explorer.load(program(lambda x: swish(p.dense(x))))
    linear = session.sites[0].match.input.producer
    gelu = session.preview(session.sites[0]).nodes[-1]
    assert linear.graph.input_names_of(linear) == ("x", "bias", "weight")
    assert gelu.graph.input_names_of(gelu) == ("x", "mode")


def test_inline_constants():
    spec = explorer.load(program(lambda x: swish(x))).model.spec
    function = spec.mlProgram.functions["main"]
    operations = function.block_specializations[function.opset].operations
    operations[1].inputs["y"].arguments[0].value.CopyFrom(operations[0].attributes["val"])
    del operations[0]
    assert result_ops(fused(spec)) == {QUICK: 1}


def test_a_program_is_left_as_it_was_even_with_odd_and_repeated_names():
    def body(x):
        first = swish(x, name="0.a")
        return mb.add(x=swish(first, 1, name="0.a"), y=first, name="y")

    source = program(body)
    before = str(source)
    session = fused(source)
    assert str(source) == before
    assert [site.id for site in session.sites] == ["var_0_a", "var_0_a_1"]
    assert result_ops(session) == {QUICK: 1, "silu": 1, "add": 1}


STEPS = {
    "quick": lambda a, b: swish(a),
    "silu": lambda a, b: swish(a, 1),
    "gelu": lambda a, b: p.gelu(a),
    "fused": lambda a, b: mb.gelu(x=a, mode=QUICK),
    "regrouped": lambda a, b: mb.mul(x=mb.mul(x=a, y=b), y=mb.sigmoid(x=a)),
    "sigmoid": lambda a, b: mb.sigmoid(x=a),
    "scale": lambda a, b: times(a, 1.702),
    "mul": lambda a, b: mb.mul(x=a, y=b),
    "add": lambda a, b: mb.add(x=a, y=b),
}


@pytest.mark.filterwarnings("ignore::explorer.ExplorerWarning")
@settings(max_examples=settings().max_examples // 2)
@given(st.data())
def test_any_decisions_give_a_valid_program_with_the_same_results(data):
    def body(x):
        values = [mb.tanh(x=x)]
        for _ in range(data.draw(st.integers(1, 6))):
            a, b = (values[data.draw(st.integers(0, len(values) - 1))] for _ in "ab")
            values.append(STEPS[data.draw(st.sampled_from(sorted(STEPS)))](a, b))
        return [each for each in values[:-1] if data.draw(st.booleans())] + values[-1:]

    session = explorer.load(program(body))
    for site in session.sites:
        if site.verdict == "fused":
            data.draw(st.sampled_from([session.lower, session.reject]))(site)
        elif site.verdict in ("textbook", "disguised"):
            data.draw(st.sampled_from([session.apply, session.repair, session.reject]))(site)
    assert result_ops(session)
    p.assert_same_results(session, 1e-4)
