import numpy as np
import pytest

import explorer
from explorer import ExplorerError, coreml
from tests import support
from tests.coreml import programs as p
from tests.coreml.programs import ct, mb, ops, program, swish, times

QUICK = "SIGMOID_APPROXIMATION"


def after_pass(body, *shapes, **options):
    source = program(body, *shapes, **options)
    before = explorer.load(source).model
    coreml.fuse_gelu_sigmoid_approximation(source)
    source.validate()
    inputs = {s.name: p.sample(*s.type.shape, dtype=s.type.dtype) for s in before.input_specs()}
    results = zip(
        p.run(before, **inputs), p.run(explorer.load(source).model, **inputs), strict=True
    )
    for expected, result in results:
        np.testing.assert_allclose(result, expected, 2e-3, 1e-4)
    return source


def test_the_pipeline_is_the_default_with_the_pass_after_exact_gelu():
    assert coreml.register_pass() == coreml.register_pass() == coreml.PASS_NAME
    names = list(coreml.pass_pipeline(coreml.pass_pipeline()).passes)
    assert names.pop(names.index("common::fuse_gelu_exact") + 1) == coreml.PASS_NAME
    assert names == ct.PassPipeline.DEFAULT.passes
    assert coreml.pass_pipeline(ct.PassPipeline.EMPTY).passes == [coreml.PASS_NAME]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_chain_that_ends_in_the_output(dtype):
    source = after_pass(lambda x: swish(swish(swish(x), 1), name="y"), dtype=dtype)
    assert ops(source) == {QUICK: 2, "sigmoid": 1, "mul": 1}
    assert [var.name for var in source.functions["main"].outputs] == ["y"]


def test_other_spellings_and_factors():
    def body(x, z):
        first = mb.real_div(x=x, y=p.plus(mb.exp(x=times(x, -1.702)), 1))
        gate = mb.sigmoid(x=times(first, 1.702))
        return mb.mul(x=mb.mul(x=times(first, 2), y=z), y=gate)

    assert ops(after_pass(body, (2, 4), (3, 1, 4))) == {QUICK: 2, "mul": 2}


def test_a_near_alpha_is_left():
    assert ops(after_pass(lambda x: swish(x, 1.71))) == {"mul": 2, "sigmoid": 1}


def test_a_shared_sigmoid():
    def needed_elsewhere(x):
        gate = mb.sigmoid(x=times(x, 1.702))
        return mb.add(x=mb.mul(x=x, y=gate), y=gate)

    def shared_by_two_sites(x):
        gate = mb.sigmoid(x=times(x, 1.702))
        return mb.mul(x=x, y=gate), mb.mul(x=gate, y=x)

    assert ops(after_pass(needed_elsewhere)) == {"mul": 2, "sigmoid": 1, "add": 1}
    assert ops(after_pass(shared_by_two_sites)) == {QUICK: 2}


def test_nested_blocks():
    def body(x):
        outer = swish(x)
        scaled = times(outer, 1.702)
        return mb.cond(
            pred=mb.greater(x=mb.reduce_sum(x=x), y=0.0),
            _true_fn=lambda: mb.mul(x=outer, y=mb.sigmoid(x=scaled)),
            _false_fn=lambda: swish(x),
        )

    assert ops(after_pass(body)) == {QUICK: 3, "cond": 1, "greater": 1, "reduce_sum": 1}


def quick_gelu(attribute="", signature="(float[N,4] x) => (float[N,4] y)"):
    model = support.graph(f"y = com.microsoft.QuickGelu{attribute}(x)", signature)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


@pytest.mark.parametrize(
    ("attribute", "dtype", "alpha", "expected"),
    [
        ("", "float32", 1.702, ["mul", "sigmoid", "mul"]),
        ("<alpha = 1.5>", "float32", 1.5, ["mul", "sigmoid", "mul"]),
        ("<alpha = 1.0000005>", "float32", 1, ["sigmoid", "mul"]),
        ("", "float16", 1.7021484375, ["mul", "sigmoid", "mul"]),
    ],
)
def test_the_providers_program_for_a_quick_gelu(attribute, dtype, alpha, expected):
    name = dtype.removesuffix("32")
    model = quick_gelu(attribute, f"({name}[N,4] x) => ({name}[N,4] y)")
    made = coreml.provider_program(explorer.load(model).sites[0])
    assert [
        op.op_type for op in made.functions["main"].operations if op.op_type != "const"
    ] == expected
    session = explorer.load(made)
    (site,) = session.sites
    assert (site.id, site.dtype, site.alpha) == ("y", dtype, pytest.approx(alpha))
    assert site.output.type.shape == (None, 4)
    x = p.sample(3, 4, dtype=dtype)
    np.testing.assert_allclose(p.run(session.model, x=x), support.run(model, {"x": x}), 3e-3, 1e-5)


@pytest.mark.parametrize("given", ["double[2]", "float[1,1,1,1,1,2]", "float[]"])
def test_what_the_provider_leaves_to_the_cpu(given):
    (site,) = explorer.load(quick_gelu(signature=f"({given} x) => ({given} y)")).sites
    with pytest.raises(ExplorerError, match="leaves this node to the CPU"):
        coreml.provider_program(site)
