import difflib
import re

import numpy as np
import pytest

import explorer
from tests.mlir.support import (
    QUICK,
    SILU,
    SYNTAXES,
    function,
    ops,
    reprinted,
    run,
    swish,
    verdicts,
)

X = np.linspace(-6, 6, 8, dtype=np.float32).reshape(2, 4)
ACTIVATIONS = {
    "GELU": "a = mul x 0.707106769; e = erf a; b = add e 1.0; h = mul 0.5 b; y = mul x h",
    "tanh GELU": "h = mul 0.5 x; p = pow x 3.0; q = mul 0.044715 p; r = add x q;"
    "u = mul 0.7978845608 r; t = tanh u; g = add t 1.0; y = mul h g",
    "HardSwish": "a = add x 3.0; b = maximum a 0.0; c = minimum b 6.0; m = mul x c;"
    "y = mul m 0.166666672",
    "Mish": "e = exp x; a = add e 1.0; l = log a; t = tanh l; y = mul x t",
    "QuickGELU": QUICK,
}


def fused(text):
    session = explorer.load(text)
    session.apply(session.sites)
    return session


def body(session):
    (generic,) = (node for node in session.draft.result.walk() if node.op == "linalg.generic")
    return generic.attributes["body"].split(", ")


def test_the_text_of_a_fused_silu():
    assert fused(function(SILU)).result().splitlines()[1:] == [
        "  %cst_y = arith.constant 1.000000e+00 : f32",
        "  %empty_y = tensor.empty() : tensor<2x4xf32>",
        "  %y = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, "
        'affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} '
        "ins(%x : tensor<2x4xf32>) outs(%empty_y : tensor<2x4xf32>) {",
        "  ^bb0(%in_y: f32, %out_y: f32):",
        "    %negf_y = arith.negf %in_y : f32",
        "    %exp_y = math.exp %negf_y : f32",
        "    %addf_y = arith.addf %exp_y, %cst_y : f32",
        "    %divf_y = arith.divf %in_y, %addf_y : f32",
        "    linalg.yield %divf_y : f32",
        "  } -> tensor<2x4xf32>",
        "  return %y : tensor<2x4xf32>",
        "}",
    ]


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize("shape", ["", "4", "?x4", "1x?x3x?x2"])
@pytest.mark.parametrize("element", ["f16", "bf16", "f32"])
def test_any_syntax_rank_and_dtype(syntax, shape, element):
    session = fused(function("a = mul 1.702 x; s = sigmoid a; y = mul s x", syntax, shape, element))
    assert body(session) == ["arith.mulf", "arith.negf", "math.exp", "arith.addf", "arith.divf"]
    (again,) = explorer.load(session.result()).sites
    assert (again.id, again.label, again.verdict) == ("%y", "QuickGELU", "fused")
    assert again.alpha == pytest.approx(session.sites[0].alpha)
    assert ('"linalg.generic"' in session.result()) == (syntax == "generic")
    assert "tosa." not in reprinted(session.result())


@pytest.mark.parametrize("element", ["f16", "bf16", "f32"])
@pytest.mark.parametrize("label", ACTIVATIONS)
def test_each_activation_fuses_and_lowers(label, element):
    session = fused(function(ACTIVATIONS[label], element=element))
    assert ops(session.draft.result) == ["tensor.empty", "linalg.generic"]
    again = explorer.load(session.result())
    assert verdicts(again) == [(label, "fused")]
    again.lower_all()
    assert all(op.startswith("tosa.") for op in ops(again.draft.result))
    assert [site.label for site in explorer.load(again.result()).sites] == [label]
    assert "linalg" not in reprinted(again.result())


def test_alpha_behind_a_reshape():
    session = fused("""func.func @f(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %k = "tosa.const"() <{value = dense<1.702> : tensor<f32>}> : () -> tensor<f32>
  %r = tosa.reshape %k {new_shape = array<i64: 1, 1>} : (tensor<f32>) -> tensor<1x1xf32>
  %a = tosa.mul %x, %r : (tensor<2x4xf32>, tensor<1x1xf32>) -> tensor<2x4xf32>
  %s = tosa.sigmoid %a : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %y = tosa.mul %x, %s : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}""")
    assert "tosa." not in session.result()
    np.testing.assert_allclose(run(session.draft.result, X)[0], swish(X, 1.702), rtol=1e-5)


def test_a_shared_sigmoid_stays():
    with pytest.warns(explorer.ExplorerWarning, match="must stay"):
        session = fused(function(SILU, outputs="y s"))
    assert ops(session.draft.result) == ["tosa.sigmoid", "tensor.empty", "linalg.generic"]
    y, s = run(session.draft.result, X)
    np.testing.assert_allclose([y, s * X], [swish(X)] * 2, rtol=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        function(SILU, element="i32"),
        function(SILU, element="i8", syntax="legacy"),
        function(SILU).replace("dense<0>", "dense<3>"),
        function(SILU, "legacy").replace("shift = 0", "shift = 3"),
        function(SILU, "newest").replace("dense<0>", "dense<1>"),
    ],
)
def test_integer_and_shifted_muls_are_no_sites(text):
    assert explorer.load(text).sites == ()


@pytest.mark.parametrize(
    "change",
    [
        ("(d0, d1) -> (d0, d1)>, ", "(d0, d1) -> (d1, d0)>, "),
        ('"parallel"]', '"reduction"]'),
        ("divf %in_y", "divf %out_y"),
    ],
)
def test_a_generic_that_is_not_elementwise_is_no_site(change):
    text = fused(function(SILU, shape="4x4")).result()
    assert explorer.load(text.replace(*change)).sites == ()


WRAPPED = {
    "factor": ("m = mul x g; s = sigmoid x; y = mul m s", swish(X) * X[::-1]),
    "divisor": ("r = reciprocal g; m = mul x r; s = sigmoid x; y = mul m s", swish(X) / X[::-1]),
    "scale": ("a = mul x 1.702; s = sigmoid a; h = mul x 3.0; y = mul h s", 3 * swish(X, 1.702)),
    "exp": ("n = mul x -1.0; e = exp n; d = add e 1.0; r = reciprocal d; y = mul x r", swish(X)),
    "casts": ("w = cast:f64 x; s = sigmoid w; t = cast:f32 s; y = mul x t", swish(X)),
}


@pytest.mark.parametrize("action", ["apply", "repair"])
@pytest.mark.parametrize("name", WRAPPED)
def test_what_wraps_a_site_is_kept(name, action):
    source, expected = WRAPPED[name]
    session = explorer.load(function(source, shape="?x4", inputs="x g"))
    getattr(session, action)(session.sites)
    assert [site.verdict for site in explorer.load(session.result()).sites] == [
        "fused" if action == "apply" else "textbook"
    ]
    np.testing.assert_allclose(run(session.draft.result, X, X[::-1])[0], expected, rtol=1e-5)


def test_a_constant_that_enlarges_the_result():
    session = fused("""func.func @f(%x: tensor<1x4xf32>) -> tensor<2x4xf32> {
  %z = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %k = "tosa.const"() <{values = dense<1.5> : tensor<2x1xf32>}> : () -> tensor<2x1xf32>
  %a = tosa.mul %x, %k, %z : (tensor<1x4xf32>, tensor<2x1xf32>, tensor<1xi8>) -> tensor<2x4xf32>
  %s = tosa.sigmoid %a : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %y = tosa.mul %x, %s, %z : (tensor<1x4xf32>, tensor<2x4xf32>, tensor<1xi8>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}""")
    (y,) = run(session.draft.result, X[:1])
    np.testing.assert_allclose(y, swish(X[[0, 0]], 1.5), rtol=1e-5, strict=False)
    assert y.shape == (2, 4)


def test_fusing_arith_on_tensors_brings_in_no_tosa():
    session = fused("""func.func @f(%x: tensor<2x4xf32>, %g: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %one = arith.constant dense<1.0> : tensor<2x4xf32>
  %n = arith.negf %x : tensor<2x4xf32>
  %e = math.exp %n fastmath<fast> : tensor<2x4xf32>
  %d = arith.addf %e, %one : tensor<2x4xf32>
  %m = arith.mulf %x, %g : tensor<2x4xf32>
  %y = arith.divf %m, %d : tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}""")
    assert ops(session.draft.result) == ["tensor.empty", "linalg.generic"] * 2
    np.testing.assert_allclose(run(session.draft.result, X, X + 1)[0], swish(X) * (X + 1), 1e-5)


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_a_repair_is_in_the_files_own_syntax(syntax):
    def shapes(text):
        return {re.sub(r"%\w+|dense<.*?>", "", line) for line in text.splitlines()}

    source = "n = mul x -1.702; e = exp n; d = add e 1.0; r = reciprocal d; y = mul x r"
    session = explorer.load(function(source, syntax))
    session.repair(session.sites)
    assert shapes(session.result()) == shapes(function(QUICK, syntax))


def test_new_names_avoid_the_files_own():
    session = fused(function("empty_y = abs x; s = sigmoid empty_y; y = mul empty_y s"))
    assert "%empty2_y = tensor.empty" in session.result()
    reprinted(session.result())


def test_only_the_lines_that_must_change_do():
    path = explorer.example("clip_mlp.mlir")
    session = explorer.load(path)
    site = session.sites[0]
    session.apply(site)
    before, after = path.read_text().splitlines(), session.result().splitlines()
    expected = list(difflib.unified_diff(before, after, n=1, lineterm=""))[2:]
    removed = [line.split()[3] for line in expected if line.startswith("-")]
    assert removed == ['"tosa.const"()', "tosa.mul", "tosa.sigmoid", "tosa.mul"]
    shown = session.model.text_diff(session.preview(site)).splitlines()[2:]
    assert [line[:120] for line in shown] == [line[:120] for line in expected]


def test_an_unranked_site_is_refused():
    session = explorer.load(function(SILU, shape="*"))
    with pytest.raises(explorer.ExplorerError, match=r"%y: .*known rank"):
        session.apply("%y")


def test_a_users_activation_cannot_replace_another():
    explorer.define_activation("xtanh", lambda x: x * np.tanh(x), "XTanh", domain="my")
    try:
        session = explorer.load(function(SILU))
        with pytest.raises(explorer.ExplorerError, match="%y: xtanh cannot be written as MLIR"):
            session.substitute("%y", "xtanh")
    finally:
        explorer.forget_activation("xtanh")


def test_saving_protects_the_source_and_refuses_an_invalid_result(tmp_path):
    source = tmp_path / "m.mlir"
    source.write_text(function(SILU))
    reprinted(source.read_text())
    session = fused(source)
    with pytest.raises(explorer.ExplorerError, match="overwrite"):
        session.save(source)
    with pytest.raises(explorer.ExplorerError, match=r"ends in \.mlir"):
        session.save(tmp_path / "m.onnx")
    session.draft.result.data = session.draft.result.data.replace(b"math.exp", b"math.nope")
    with pytest.raises(explorer.ExplorerError, match=r"was not saved.*math\.nope"):
        session.save(source, overwrite=True)
    assert source.read_text() == function(SILU)


STATIC, DYNAMIC = "tensor<2x4xf32>", "tensor<?x4xf32>"


@pytest.mark.parametrize(("given", "yielded"), [(STATIC, DYNAMIC), (DYNAMIC, STATIC)])
def test_a_size_that_only_one_of_the_types_states(given, yielded):
    text = f"""func.func @f(%x: {given}) -> {yielded} {{
      %s = tosa.sigmoid %x : ({given}) -> {given}
      %y = tosa.mul %x, %s : ({given}, {given}) -> {yielded}
      return %y : {yielded}
    }}"""
    assert verdicts(explorer.load(reprinted(fused(text).result()))) == [("SiLU", "fused")]


@pytest.mark.parametrize(
    "site",
    [
        "%s = tosa.sigmoid %x : (T) -> T\n%y = tosa.mul %x, %s : (T, T) -> T",
        "%one = arith.constant dense<1.0> : T\n%n = arith.negf %x : T\n%e = math.exp %n : T\n"
        "%d = arith.addf %e, %one : T\n%y = arith.divf %x, %d : T",
    ],
    ids=["tosa", "arith"],
)
@pytest.mark.parametrize(
    "around",
    [
        "%r = scf.for %i = %k to %k step %k iter_args(%x = %a) -> (T) {\nSITE\nscf.yield %y : T\n}",
        "%x = my.load @weights : T\nSITE\n%r = math.absf %y : T",
        "%x = math.fpowi %a, %p : T, tensor<2x4xi32>\nSITE\n%r = math.absf %y : T",
    ],
    ids=["loop", "unknown-op", "two-types"],
)
def test_the_type_of_x_comes_from_its_readers(around, site):
    head = "func.func @f(%a: T, %p: tensor<2x4xi32>, %k: index) -> T {"
    text = f"{head}\n{around.replace('SITE', site)}\nreturn %r : T\n}}".replace("T", STATIC)
    assert [each.dtype for each in explorer.load(text).sites] == ["float32"]
    assert verdicts(explorer.load(fused(text).result())) == [("SiLU", "fused")]


def test_a_long_neighbour_does_not_bury_the_diff():
    text = function(SILU, "legacy").replace("  return", f"  // {'weights' * 100}\n  return")
    session = explorer.load(text)
    shown = session.model.text_diff(session.preview("%y")).splitlines()
    assert shown[-1].endswith("…")
    assert len(shown[-1]) < 130
    assert not any(line.endswith("…") for line in shown if line[0] in "+-")


@pytest.mark.parametrize(("shape", "verdict"), [("2x1", "disguised"), ("1x2", "lookalike")])
def test_a_reshape_hides_a_site_only_if_it_moves_something(shape, verdict):
    x, moved = "tensor<2x1xf32>", f"tensor<{shape}xf32>"
    y = x if moved == x else "tensor<2x2xf32>"
    session = explorer.load(f"""func.func @f(%x: {x}) -> {y} {{
      %r = tosa.reshape %x {{new_shape = array<i64: {shape.replace("x", ", ")}>}} : ({x}) -> {moved}
      %s = tosa.sigmoid %x : ({x}) -> {x}
      %y = tosa.mul %r, %s : ({moved}, {x}) -> {y}
      return %y : {y}
    }}""")
    assert [site.verdict for site in session.sites] == [verdict]
    session.apply_all()
    assert ("tosa.reshape" in session.result()) == (verdict == "lookalike")
