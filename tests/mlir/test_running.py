from unittest.mock import Mock

import numpy as np
import pytest

import explorer
from explorer.errors import CannotRunError
from explorer.formats.mlir import engine, read
from explorer.numerics import check_models
from tests.mlir.support import (
    QUICK,
    SILU,
    SYNTAXES,
    function,
    need_torch_mlir,
    reprinted,
    run,
    swish,
)
from tests.mlir.test_fusing import ACTIVATIONS, X

need_torch_mlir()


def applied(source):
    session = explorer.load(source)
    session.apply_all()
    return session


@pytest.mark.parametrize("element", ["f16", "bf16", "f32"])
@pytest.mark.parametrize("label", ACTIVATIONS)
def test_kernels_compute_the_activation(label, element):
    session = explorer.load(function(ACTIVATIONS[label], "legacy", element=element))
    (site,) = session.sites
    kernels = session.model.kernels(site, session.preview(site))
    x = np.linspace(-8, 8, 65).astype(site.dtype)
    expected = site.match.activation(x.astype(np.float64), site.alpha)
    tolerance = {"f16": 4e-3, "bf16": 3e-2, "f32": 1e-6}[element]
    for kernel in (kernels.before, kernels.after):
        assert kernel(x).dtype == x.dtype
        np.testing.assert_allclose(kernel(x).astype(float), expected, tolerance, tolerance)


@pytest.mark.parametrize("element", ["f16", "bf16", "f32"])
def test_every_activation_passes_the_check(element):
    statements = [
        " ".join(
            word + str(place) if word.isalpha() and len(word) == 1 and word != "x" else word
            for word in body.replace(";", " ; ").split()
        )
        for place, body in enumerate(ACTIVATIONS.values())
    ]
    outputs = " ".join(f"y{place}" for place in range(len(statements)))
    session = applied(function(";".join(statements), "tosa1", "?x64", element, outputs=outputs))
    assert len(session.draft.edits) == len(ACTIVATIONS)
    check = session.check()
    assert check.passed, check


def test_the_example_passes_and_a_wrong_alpha_does_not():
    session = applied(explorer.example("clip_mlp.mlir"))
    assert session.check().passed
    with pytest.warns(explorer.ExplorerWarning, match="values change"):
        session.substitute(session.sites[0], "swish", 1.6)
    assert not session.check().passed


@pytest.mark.parametrize("syntax", [each for each in SYNTAXES if each not in ("tosa1", "generic")])
def test_other_syntaxes_are_checked_at_the_site_alone(syntax):
    session = applied(function(QUICK, syntax))
    check = session.check()
    assert not check.passed
    assert "whole model was not checked" in repr(check)
    assert session.sweep("%y").observed
    assert session.sweep("%y").agrees


def test_probes_repeated_results_and_returned_inputs():
    model = read(function(QUICK, outputs="y x y"))
    results = model.runner(["%a", "%x", "@other::%a"]).run({"%x": X})
    assert list(results) == ["%y", "%x", "%a"]
    np.testing.assert_allclose(list(results.values()), [swish(X, 1.702), X, X * 1.702], rtol=1e-5)


def test_rank_zero():
    (y,) = run(applied(function(SILU, shape="")).draft.result, np.float32(2))
    assert y == pytest.approx(swish(2.0))


def test_a_wrong_input_never_reaches_compiled_code():
    with pytest.raises(CannotRunError, match=r"`%x` is float32\[1, 4\], not float32\[2,4\]"):
        run(read(function(SILU)), X[:1])


def test_token_ids_stay_inside_the_table():
    model = read("""func.func @f(%t: tensor<1x50x4xf32>, %i: tensor<1x3xi64>) -> tensor<1x3x4xf32> {
      %0 = tosa.cast %i : (tensor<1x3xi64>) -> tensor<1x3xi32>
      %1 = tosa.gather %t, %0 : (tensor<1x50x4xf32>, tensor<1x3xi32>) -> tensor<1x3x4xf32>
      return %1 : tensor<1x3x4xf32>
    }""")
    assert [spec.bounds for spec in model.input_specs()] == [None, (0, 49)]
    with pytest.raises(CannotRunError, match="`%i` selects outside a table of 50 rows"):
        run(model, np.zeros((1, 50, 4), np.float32), np.array([[0, 50, 1]]))


def test_sites_in_tosa_control_flow():
    session = applied("""!t = tensor<2x4xf32>
    func.func @f(%x: !t, %c: tensor<i1>) -> !t {
      %z = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
      %r = tosa.cond_if %c : tensor<i1> -> !t {
        %s = tosa.sigmoid %x : (!t) -> !t
        %y = tosa.mul %x, %s, %z : (!t, !t, tensor<1xi8>) -> !t
        tosa.yield %y : !t
      } else {
        %s = tosa.sigmoid %x : (!t) -> !t
        tosa.yield %s : !t
      }
      return %r : !t
    }""")
    assert list(session.draft.edits) == ["tosa.cond_if:%r/0::%y"]
    np.testing.assert_allclose(run(session.draft.result, X, np.True_)[0], swish(X), rtol=1e-5)


def test_a_failed_assertion_ends_only_the_child():
    runner = read("""func.func @f(%x: tensor<?xf32>) -> tensor<?xf32> {
      %zero = arith.constant 0 : index
      %size = tensor.dim %x, %zero : tensor<?xf32>
      %some = arith.cmpi ne, %size, %zero : index
      cf.assert %some, "empty"
      return %x : tensor<?xf32>
    }""").runner()
    with pytest.raises(CannotRunError, match="crashed"):
        runner.run({"%x": X[0, :0]})
    np.testing.assert_array_equal(runner.run({"%x": X[0]})["%x"], X[0])


def test_an_interrupt_leaves_no_stale_answer(monkeypatch):
    child = engine.Engine()
    with monkeypatch.context() as patch:
        patch.setattr(engine.pickle, "load", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            child.ask("as_text", function(QUICK).encode())
    assert b"1.702" not in child.ask("as_text", function(SILU).encode())


def test_without_the_extra_the_check_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr(engine, "is_installed", lambda: False)
    session = applied(function(SILU))
    check = session.check()
    assert not check.passed
    assert "fusion-explorer[mlir]" in repr(check)
    assert session.save(tmp_path / "fused.mlir").read_text() == session.result()


def test_another_tools_numbering_is_matched_by_position():
    before = read(reprinted(function(f"{QUICK}; z = abs y", outputs="z y")))
    fused = applied(function(f"{QUICK}; z = abs y", outputs="z y")).result()
    after = read(reprinted(fused).replace("%arg0", "%input")).named_like(before)
    old, new = (model.runner().run({"%arg0": X}) for model in (before, after))
    assert list(new) == list(old)
    np.testing.assert_allclose(list(new.values()), list(old.values()), rtol=1e-5)


def test_every_public_function_is_compared():
    text = function(SILU) + function(f"{QUICK}; z = abs y", outputs="z").replace("@f", "@g")
    renumbered = reprinted(applied(text).result())
    check = check_models(read(text), read(renumbered))
    assert check.passed
    assert all(site.seen for site in check.sites)
    wrong = check_models(read(text), read(renumbered.replace("tosa.abs", "tosa.exp")))
    assert wrong.status == "failed"
    assert "@g::result0" in wrong.cause


def test_a_function_that_cannot_be_run_is_named_and_does_not_stop_the_entry():
    other = function("y = abs x").replace("@f", "@g").replace("tosa.abs %x", '"my.op"(%x)')
    assert "could not run @g" in str(applied(function(SILU) + other).check())


def test_a_public_function_that_the_entry_calls():
    kind = "tensor<2x4xf32>"
    main = f"""func.func @main(%x: {kind}) -> {kind} {{
      %y = call @f(%x) : ({kind}) -> {kind}
      return %y : {kind}
    }}"""
    results = applied(function(QUICK) + main).draft.result.runner(["@f::%x"]).run({"%x": X})
    np.testing.assert_allclose(results["%y"], swish(X, 1.702), rtol=1e-5)
    np.testing.assert_allclose(results["@f::result0"], swish(results["@f::%x"], 1.702), rtol=1e-5)


def test_a_function_in_nested_modules():
    assert applied(f"module {{ module @inner {{\n{function(QUICK)}}} }}").check().passed


@pytest.mark.filterwarnings("ignore:.*values change:explorer.ExplorerWarning")
@pytest.mark.parametrize("syntax", ["tosa1", "legacy"])
def test_a_substitution_is_timed_in_the_child(monkeypatch, syntax):
    # Were the parent to time it, this clock would make every figure zero.
    monkeypatch.setattr("explorer.backends.timing.perf_counter", lambda: 0.0)
    monkeypatch.setattr("explorer.backends.timing._MOST_ROUNDS", 10)
    session = explorer.load(function(ACTIVATIONS["GELU"], syntax, shape="16x256"))
    session.substitute(session.sites, "swish")
    timings = [session.measure("%y"), *([session.measure()] if syntax == "tosa1" else [])]
    for timing in timings:
        assert "torch-mlir" in timing.engine
        assert len(timing.before) == len(timing.after) == 10
        assert min(*timing.before, *timing.after) > 0


@pytest.mark.parametrize(
    ("body", "element"),
    [
        ("t = tanh x; y = mul x t", "f32"),
        ("t = tanh x; a = mul x 2.0; y = mul a t", "f32"),
        ("w = cast:f32 x; t = tanh w; m = mul w t; y = cast:f16 m", "f16"),
    ],
)
def test_a_users_activation_fuses_with_its_own_arithmetic(body, element):
    explorer.define_activation("xtanh", lambda x: x * np.tanh(x), "XTanh", domain="my")
    try:
        session = applied(function(body, element=element))
        assert session.check().passed
        (site,) = explorer.load(reprinted(session.result())).sites
        assert (site.activation, site.verdict) == ("xtanh", "fused")
    finally:
        explorer.forget_activation("xtanh")
