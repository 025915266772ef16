from itertools import product

import numpy as np
import onnx
import onnx.reference
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import explorer
from explorer import ExplorerError
from tests.onnx_format.exports import (
    WITH_WEIGHTS,
    assert_same_outputs,
    inputs_for,
    saved_at_extended,
)
from tests.support import case, cases_of, graph, run

CONV = "(float[1,2,6,6] x, float[4,1,3,3] w, float[4] b, float[1,4,3,6] z) => (float[1,4,3,6] y)"
CONV_ATTRIBUTES = "group=2, strides=[2,1], pads=[1,1,1,1]"
GEMM = "(float[3,2] a, float[4,3] b, float[4] c) => (float[2,4] y)"
MATRICES = "(float[3,3] a, float[3,3] b) => (float[3,3] y)"


def contrib(body, signature="(float[2,4] x) => (float[2,4] y)", opset=17):
    model = graph(body, signature, opset=opset)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def ops(model):
    return [node.op_type for node in model.graph.node if node.op_type != "Constant"]


def lowered(model, inputs=None):
    """Lowers all, and holds the result to what onnxruntime's own kernel computes."""
    session = explorer.load(model)
    outcome = session.lower_all()
    assert outcome.sites and not outcome.skipped
    result = session.result()
    assert list(result.opset_import) == [
        e for e in model.opset_import if e.domain != "com.microsoft"
    ]
    onnx.shape_inference.infer_shapes(result, check_type=True, strict_mode=True)
    assert_same_outputs(model, result, inputs or inputs_for(model))
    return result


@pytest.mark.parametrize("dtype", ["float", "float16"])
@pytest.mark.parametrize(
    ("op", "alpha"),
    [
        ("com.microsoft.QuickGelu", 1.702),
        ("com.microsoft.QuickGelu<alpha=1.5>", 1.5),
        ("com.microsoft.QuickGelu<alpha=1.0>", None),
        ("com.microsoft.QuickGelu<alpha=1.0000005>", None),
        ("com.microsoft.QuickGelu<alpha=1.00001>", 1.00001),
        ("Swish", None),
        ("Swish<alpha=1.5>", 1.5),
    ],
)
def test_swish_keeps_its_first_mul_unless_alpha_is_one(op, alpha, dtype):
    make = graph if op.startswith("Swish") else contrib
    result = lowered(make(f"y = {op}(x)", f"({dtype}[2,4] x) => ({dtype}[2,4] y)", opset=24))
    assert ops(result) == ["Mul", "Sigmoid", "Mul"][alpha is None :]
    if alpha:
        stored = onnx.numpy_helper.to_array(result.graph.node[0].attribute[0].t)
        assert stored == np.array(alpha, "float32" if dtype == "float" else dtype)


@pytest.mark.parametrize("opset", [7, 17])
@pytest.mark.parametrize("inputs", ["x, w", "x, w, b", "x, w, b, z", 'x, w, "", z'])
@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        *[(name, None) for name in (None, "Relu", "Sigmoid", "Tanh", "HardSwish")],
        ("HardSwish", [0.1, 0.4]),
        ("LeakyRelu", [0.3]),
        ("Clip", [-0.5, 2.0]),
        ("HardSigmoid", [0.1, 0.4]),
    ],
)
def test_fused_conv(activation, parameters, inputs, opset):
    attributes = CONV_ATTRIBUTES + (f', activation="{activation}"' if activation else "")
    attributes += f", activation_params={parameters}" if parameters else ""
    result = lowered(contrib(f"y = com.microsoft.FusedConv<{attributes}>({inputs})", CONV, opset))
    last = {None: [], "HardSwish": ["HardSigmoid", "Mul"]}.get(activation, [activation])
    assert ops(result) == ["Conv", *["Add"] * inputs.endswith("z"), *last]


@pytest.mark.parametrize(
    "activation",
    [
        *("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish", "Elu<alpha=0.5>"),
        *("LeakyRelu<alpha=0.2>", "ThresholdedRelu<alpha=0.2>", "Selu<gamma=2.0>", "Selu"),
        *("HardSigmoid<alpha=0.3>", "ScaledTanh<alpha=2.0, beta=0.3>"),
        "ParametricSoftplus<alpha=2.0, beta=0.3>",
    ],
)
@pytest.mark.parametrize(
    ("head", "signature"),
    [
        ("Gemm<transA=1, transB=1, alpha=0.5, beta=2.0>(a, b, c)", GEMM),
        (f"Conv<{CONV_ATTRIBUTES}>(x, w, b)", CONV),
    ],
    ids=["Gemm", "Conv"],
)
def test_whatever_onnxruntime_folds_into_gemm_or_conv(tmp_path, head, signature, activation):
    retired = activation.startswith(("Scaled", "Parametric"))
    original = graph(f"h = {head} y = {activation}(h)", signature, opset=9 if retired else 14)
    session = explorer.load(saved_at_extended(original, tmp_path / "extended.onnx"))
    assert not session.lower_all().skipped
    assert not any(node.domain for node in session.result().graph.node)
    assert_same_outputs(original, session.result(), inputs_for(original))


def test_fused_conv_with_silu_which_only_newer_builds_run():
    call = f'y = com.microsoft.FusedConv<{CONV_ATTRIBUTES}, activation="Silu">(x, w)'
    session = explorer.load(contrib(call, CONV))
    session.lower("y")
    meant = graph(f"h = Conv<{CONV_ATTRIBUTES}>(x, w) s = Sigmoid(h) y = Mul(h, s)", CONV)
    assert_same_outputs(meant, session.result(), inputs_for(meant))


@pytest.mark.parametrize("opset", [9, 17])
@pytest.mark.parametrize("inputs", ["a, b", "a, b, c"])
def test_fused_gemm(inputs, opset):
    attributes = 'transA=1, transB=1, beta=2.0, activation="LeakyRelu", activation_alpha=0.3'
    result = lowered(contrib(f"y = com.microsoft.FusedGemm<{attributes}>({inputs})", GEMM, opset))
    assert ops(result) == ["Gemm", "LeakyRelu"]


@pytest.mark.parametrize(("op", "gate"), [("BiasGelu", "Erf"), ("FastGelu", "Tanh")])
def test_gelu_with_a_bias(op, gate):
    signature = "(float[2,4] x, float[4] b) => (float[2,4] y)"
    result = lowered(contrib(f"y = com.microsoft.{op}(x, b)", signature, opset=11))
    assert ops(result)[0] == "Add" and gate in ops(result)


def stored(logical, batch, swap):
    """The shape that FusedMatMul's flags turn into `logical`."""
    shape = list(logical)
    if swap:
        shape[-2:] = shape[-2:][::-1]
    return [shape[-2], *shape[:-2], shape[-1]] if batch else shape


def check_matmul(left, right, flags, ranked, opset=17, alpha=0.5):
    shapes = {"a": stored(left, *flags[:2]), "b": stored(right, *flags[2:])}
    names = ("transBatchA", "transA", "transBatchB", "transB")
    attributes = ", ".join(f"{name}={flag}" for name, flag in zip(names, flags, strict=True))
    typed = ", ".join(f"float{shape if ranked else []} {name}" for name, shape in shapes.items())
    body = f"y = com.microsoft.FusedMatMul<alpha={alpha}, {attributes}>(a, b)"
    random = np.random.default_rng(0)
    inputs = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    return lowered(contrib(body, f"({typed}) => (float[] y)", opset), inputs)


@pytest.mark.parametrize("flags", list(product((0, 1), repeat=4)), ids=str)
def test_fused_matmul_with_every_transpose(flags):
    result = check_matmul((2, 3, 4, 5), (2, 3, 5, 6), flags, ranked=True)
    assert ops(result) == ["Transpose"] * (any(flags[:2]) + any(flags[2:])) + ["MatMul", "Mul"]
    for opset in (7, 11, 21):
        check_matmul((2, 3, 4, 5), (2, 3, 5, 6), flags, ranked=False, opset=opset)


@given(st.data(), st.booleans(), st.sampled_from([1.0, -2.0]), st.sampled_from([9, 13, 18]))
def test_fused_matmul_on_vectors_and_broadcast_batches(data, ranked, alpha, opset):
    left = data.draw(st.sampled_from([(4,), (3, 4), (2, 3, 4), (5, 1, 3, 4), (1, 4)]))
    right = data.draw(st.sampled_from([(4,), (4, 6), (2, 4, 1), (1, 2, 4, 6)]))
    flags = (0, data.draw(st.integers(0, 1)), 0, data.draw(st.integers(0, 1)))
    assume(not (flags[1] and len(left) > 1 and len(right) == 1))
    assert ("Mul" in ops(check_matmul(left, right, flags, ranked, opset, alpha))) == (alpha != 1)


def test_a_transposed_matrix_times_a_vector_follows_the_definition():
    # Here onnxruntime 1.32's kernel transposes the shape of A but not its data.
    signature = "(float[4,3] a, float[4] b) => (float[3] y)"
    model = contrib("y = com.microsoft.FusedMatMul<transA=1, transB=1>(a, b)", signature)
    session, inputs = explorer.load(model), inputs_for(model)
    session.lower("y")
    np.testing.assert_allclose(run(session.result(), inputs)[0], inputs["a"].T @ inputs["b"], 1e-5)


def test_fused_matmul_of_unknown_rank_on_an_empty_batch():
    check_matmul((0, 3, 4), (0, 4, 5), (0, 1, 0, 1), ranked=False)


def test_a_float16_product_is_scaled_before_it_can_overflow():
    signature = MATRICES.replace("float", "float16")
    session = explorer.load(contrib("y = com.microsoft.FusedMatMul<alpha=0.125>(a, b)", signature))
    session.lower_all()
    large = np.full((3, 3), 200, np.float16)
    # onnxruntime would hide the overflow, by working in float32.
    (y,) = onnx.reference.ReferenceEvaluator(session.result()).run(None, {"a": large, "b": large})
    np.testing.assert_array_equal(y, np.full((3, 3), 15000, np.float16))


def test_in_a_function_and_in_a_branch():
    lowered(
        onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 17, "local" : 1, "com.microsoft" : 1]>
        g (float[3,3] a, float[3,3] b, bool c) => (float[3,3] y) {
            p = local.Product<scale=0.25>(a, b)
            y = If(c) <
                then_branch = t () => (float[3,3] q) {
                    q = com.microsoft.FusedMatMul<transA=1>(p, b)
                },
                else_branch = e () => (float[3,3] r) { r = com.microsoft.QuickGelu(p) }>
        }
        <domain: "local", opset_import: ["" : 17, "com.microsoft" : 1]>
        Product <scale> (u, v) => (w) {
            w = com.microsoft.FusedMatMul<alpha: float = @scale, transB=1>(u, v)
        }""")
    )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ('FusedConv<activation="Mystery">(a, b)', "activation 'Mystery' is unknown"),
        ('FusedConv<activation="Clip", activation_params=[1.0]>(a, b)', r"needs .*\[min, max\]"),
        ('FusedConv<activation="LeakyRelu">(a, b)', r"needs activation_params \[alpha\]"),
        ("FusedConv<channels_last=1>(a, b)", "`channels_last` is unknown"),
        ("FusedConv<activation=3>(a, b)", "`activation` is not of type str"),
        ("FusedConv(a)", "has the inputs"),
        ('FusedGemm<activation="Mystery">(a, b)', "activation 'Mystery' is unknown"),
        ('FusedGemm<activation="ScaledTanh">(a, b)', "needs activation_alpha"),
        ("FusedMatMul<transBatchA=1>(a, b)", "at least 3"),
    ],
)
def test_attributes_that_cannot_be_lowered_change_nothing(call, cause):
    model = contrib(f"y = com.microsoft.{call}", MATRICES)
    session = explorer.load(model)
    with pytest.raises(ExplorerError, match=f"y: this Fused.*{cause}"):
        session.lower("y")
    assert list(session.lower_all().skipped) == ["y"]
    assert not session.can_undo
    assert session.result() == model


def test_lowering_never_raises_the_opset():
    session = explorer.load(contrib("y = com.microsoft.BiasGelu(a, b)", MATRICES, opset=8))
    with pytest.raises(ExplorerError, match="Erf, which opset 8 does not have"):
        session.lower("y")


def test_lowering_is_previewed_undone_checked_and_saved(tmp_path):
    model = contrib(
        "h = com.microsoft.FusedMatMul<transB=1>(a, b) y = com.microsoft.QuickGelu(h)", MATRICES
    )
    session = explorer.load(model)
    assert [site.verdict for site in session.sites] == ["fused", "fused"]
    assert [node.op for node in session.preview("h").nodes] == ["Transpose", "MatMul"]
    session.lower("h")
    assert "com.microsoft" in [each.domain for each in session.result().opset_import]
    session.lower("y")
    assert session.check().passed
    saved = onnx.load(session.save(tmp_path / "out.onnx"))
    onnx.checker.check_model(saved, full_check=True)
    assert [each.domain for each in saved.opset_import] == [""]
    assert session.undo() and session.undo()
    assert session.result() == model


@pytest.mark.parametrize("target", ["onnxruntime", "onnx"])
@pytest.mark.parametrize("name", sorted(set(cases_of("plain", "wrapped")) - {"bfloat16"}))
def test_fusing_and_then_lowering_computes_the_same(name, target):
    fusing = explorer.load(case(name), target=target)
    assert fusing.apply_all().sites
    lowering = explorer.load(fusing.result())
    assert lowering.lower_all().sites
    assert not {"QuickGelu", "Swish"} & {node.op for node in lowering.draft.result.walk()}
    original = fusing.model.native
    assert_same_outputs(original, lowering.result(), inputs_for(original))


@pytest.mark.parametrize("name", WITH_WEIGHTS)
def test_what_onnxruntime_saved_at_extended(models, tmp_path, name):
    extended = saved_at_extended(models / name, tmp_path / "extended.onnx")
    session = explorer.load(extended)
    assert not session.lower_all().skipped
    saved = session.save(tmp_path / "lowered.onnx")
    added = {node.op for edit in session.draft.edits.values() for node in edit.nodes}
    assert "Shape" not in added, "a transpose was spelled as if its rank were unknown"
    assert not {"QuickGelu", "FusedConv", "FusedMatMul", "FusedGemm"} & set(ops(onnx.load(saved)))
    assert_same_outputs(extended, saved, inputs_for(session.model.native), 1e-4)
