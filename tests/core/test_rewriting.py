import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import explorer
from tests.core.spell import spell
from tests.support import case, graph, run

X = np.linspace(-5, 5, 8, dtype=np.float32).reshape(2, 4)


def ops(model):
    return [node.op_type for node in model.graph.node]


def fused(source, **options):
    session = explorer.load(source, **options)
    session.apply_all()
    return session.result()


def assert_same(before, after, inputs):
    onnx.checker.check_model(after, full_check=True)
    for actual, expected in zip(run(after, inputs), run(before, inputs), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, strict=True)


def test_the_fused_op_has_the_models_own_alpha_and_dead_producers_go():
    model = fused(case("alpha_1_5"))
    (node,) = model.graph.node
    assert (node.domain, node.op_type, node.attribute[0].f) == ("com.microsoft", "QuickGelu", 1.5)
    assert not model.graph.initializer


def test_a_shared_producer_stays_and_the_cost_is_told():
    session = explorer.load(case("sigmoid_fanout"))
    with pytest.warns(explorer.ExplorerWarning, match="done twice"):
        session.apply("y")
    assert ops(session.result()) == ["Mul", "Sigmoid", "QuickGelu", "Neg"]


def test_two_sites_free_the_sigmoid_that_they_share():
    model = spell("s = Sigmoid(x); a = x * s; b = s * x", outputs=("a", "b"))
    assert ops(fused(model)) == ["QuickGelu", "QuickGelu"]


def test_everything_else_is_untouched():
    model = graph(
        "dead = Neg(x) m = Mul(x, k) s = Sigmoid(m) a = Mul(x, s) y = Add(a, w)",
        constants="float w = {3}, float k = {1.702}, float spare = {7}",
    )
    model = onnx.shape_inference.infer_shapes(model)
    helper.set_model_props(model, {"author": "é"})
    model.doc_string = model.graph.doc_string = model.graph.node[4].doc_string = "kept"
    values, indices = np.array([1], np.float32), np.array([2], np.int64)
    sparse = map(numpy_helper.from_array, (values, indices), ("sparse", "at"))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*sparse, [4]))
    model.training_info.add()
    expected = onnx.ModelProto.FromString(model.SerializeToString())
    del expected.graph.node[1:4], expected.graph.initializer[1], expected.graph.value_info[1:3]

    result = fused(model)
    del result.graph.node[1], result.opset_import[1]
    assert result == expected


def test_changing_the_callers_proto_does_not_reach_the_session():
    model = spell("x * Sigmoid(x)")
    session = explorer.load(model)
    model.Clear()
    assert ops(session.result()) == ["Sigmoid", "Mul"]


def test_new_names_avoid_the_models_own():
    model = spell("y__QuickGelu = Abs(g); y = (x * y__QuickGelu) * Sigmoid(x)")
    model = onnx.shape_inference.infer_shapes(model)
    assert_same(model, fused(model), {"x": X, "g": X})


def test_nodes_out_of_order_are_sorted():
    model = graph("y = Mul(x, s) s = Sigmoid(m) m = Mul(x, k)", constants="float k = {2}")
    assert ops(fused(model)) == ["QuickGelu"]


def test_a_broadcast_stays_at_opset_7():
    model = graph(
        "m = Mul(x, k) s = Sigmoid(m) y = Mul(x, s)",
        "(float[2,4] x) => (float[1,2,4] y)",
        "float[1,1,1] k = {2}",
        opset=7,
    )
    assert_same(model, fused(model), {"x": X})


def test_a_dynamic_dimension_may_be_one():
    model = graph(
        "m = Mul(x, k) s = Sigmoid(m) y = Mul(x, s)",
        "(float[2,N] x) => (float[2,4] y)",
        "float[4] k = {2, 2, 2, 2}",
    )
    assert_same(model, fused(model), {"x": X[:, :1]})


LOOP = """y = Loop(n, , x) <body = b (int64 i, bool go, float[2,4] v) => (bool on, float[2,4] w) {
    on = Identity(go) m = Mul(v, k) s = Sigmoid(m) w = Mul(v, s) }>"""
SCAN = """y = Scan(x) <num_scan_inputs = 1, body = b (float[4] v) => (float[4] w) {
    m = Mul(v, k) s = Sigmoid(m) w = Mul(v, s) }>"""
ACROSS = """m = Mul(x, k) s = Sigmoid(m) c = Cast<to = 9>(n) y = If(c) <
    then_branch = a () => (float[2,4] w) { w = Mul(x, s) },
    else_branch = b () => (float[2,4] w) { w = Neg(x) }>"""


@pytest.mark.parametrize("body", [LOOP, SCAN, ACROSS], ids=["loop", "scan", "across"])
def test_a_site_in_a_body_fuses(body):
    model = graph(body, constants="float k = {1.5}, int64 n = {2}")
    result = fused(model)
    assert [(site.verdict, site.alpha) for site in explorer.load(result).sites] == [("fused", 1.5)]
    assert "k" not in [tensor.name for tensor in result.graph.initializer]
    assert_same(model, result, {"x": X})


def test_branches_that_reuse_names_are_separate_sites():
    branch = "() => (float[2,4] w) { s = Sigmoid(x) w = Mul(x, s) }"
    model = graph(
        f"y = If(c) <then_branch = a {branch}, else_branch = b {branch}>",
        "(float[2,4] x, bool c) => (float[2,4] y)",
    )
    session = explorer.load(model)
    assert len({node for site in session.sites for node in site.nodes}) == 4
    session.apply("y.else_branch::w")
    assert [site.verdict for site in explorer.load(session.result()).sites] == ["textbook", "fused"]


def with_function(calls, function):
    return onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 18, "local" : 1]> '
        f"g (float[2,4] x) => (float[2,4] y) <float p = {{2}}, float q = {{3}}> {{ {calls} }} "
        f'<domain: "local", opset_import: ["" : 18]> {function}'
    )


BY_ATTRIBUTE = """Act <a> (x) => (y) {
    k = Constant<value_float: float = @a>() m = Mul(x, k) s = Sigmoid(m) y = Mul(x, s) }"""
BY_INPUT = "Act (x, k) => (y) { m = Mul(x, k) s = Sigmoid(m) y = Mul(x, s) }"


@pytest.mark.parametrize(
    ("calls", "function", "alpha"),
    [
        ("h = local.Act<a = 2.0>(x) y = local.Act<a = 2.0>(h)", BY_ATTRIBUTE, 2),
        ("h = local.Act<a = 2.0>(x) y = local.Act<a = 3.0>(h)", BY_ATTRIBUTE, None),
        ("h = local.Act(x, p) y = local.Act(h, p)", BY_INPUT, 2),
        ("h = local.Act(x, p) y = local.Act(h, q)", BY_INPUT, None),
    ],
)
def test_a_functions_alpha_counts_when_all_callers_agree(calls, function, alpha):
    model = with_function(calls, function)
    assert [site.alpha for site in explorer.load(model).sites] == [alpha]
    assert_same(model, fused(model), {"x": X})


def test_a_function_that_is_called_with_two_dtypes_is_repaired_for_both():
    model = with_function(
        "a = local.Act(x) d = Cast<to = 11>(a) b = local.Act(d) y = Cast<to = 1>(b)",
        "Act (x) => (y) { m = Add(x, x) s = Sigmoid(m) y = Mul(x, s) }",
    )
    session = explorer.load(model)
    session.repair(session.sites)
    assert_same(model, session.result(), {"x": X})


def test_an_unknown_op_is_kept_and_hides_nothing():
    model = graph("h = my.ops.Mystery(x) s = Sigmoid(h) y = Mul(h, s)")
    model.opset_import.append(helper.make_opsetid("my.ops", 1))
    assert ops(fused(model)) == ["Mystery", "QuickGelu"]


GELU = "x * (Erf(x / 1.4142135) + 1) * 0.5"
TANH_GELU = "0.5 * x * (1 + Tanh(0.7978845608 * (x + 0.044715 * x ** 3)))"


@pytest.mark.parametrize(
    ("source", "opset", "target", "op", "new_opset"),
    [
        ("x * Sigmoid(x)", 24, "onnxruntime", "com.microsoft.QuickGelu", 24),
        ("x * Sigmoid(1.5 * x)", 17, "onnx", ".Swish", 24),
        (GELU, 11, "onnxruntime", "com.microsoft.Gelu", 11),
        (GELU, 20, "onnxruntime", ".Gelu", 20),
        (GELU, 11, "onnx", ".Gelu", 20),
        (TANH_GELU, 17, "onnxruntime", "com.microsoft.FastGelu", 17),
        (TANH_GELU, 21, "onnx", ".Gelu", 21),
        ("x * Clip(x + 3, 0, 6) / 6", 14, "onnxruntime", ".HardSwish", 14),
        ("x * Tanh(Softplus(x))", 13, "onnx", ".Mish", 18),
    ],
)
def test_each_target_gets_its_own_op(source, opset, target, op, new_opset):
    model = onnx.shape_inference.infer_shapes(spell(source, opset=opset))
    result = fused(model, target=target)
    assert [f"{node.domain}.{node.op_type}" for node in result.graph.node] == [op]
    assert result.opset_import[0].version == new_opset
    assert_same(model, result, {"x": X})


def test_a_target_with_no_op_says_so():
    session = explorer.load(spell("x * Tanh(Softplus(x))", opset=13))
    assert "no Mish op at opset 13" in session.apply_all().skipped["y"]
    with pytest.raises(explorer.ExplorerError, match="raises the opset to 18"):
        session.apply("y")


@pytest.mark.parametrize("opset", [14, 18, 22])
@pytest.mark.parametrize("target", ["onnxruntime", "onnx"])
@pytest.mark.parametrize("source", ["x * Clip(x + 3, 0, 6) / 6", "x * Tanh(Log(1 + Exp(x)))"])
def test_a_float64_model_that_ran_still_runs(source, target, opset):
    model = onnx.shape_inference.infer_shapes(spell(source, "float64", opset))
    assert_same(model, fused(model, target=target), {"x": X.astype(np.float64)})


def test_new_node_names_do_not_collide():
    model = onnx.shape_inference.infer_shapes(spell("a = x * Sigmoid(x); y = a * Sigmoid(a)"))
    model.graph.node[3].name = "a"
    assert_same(model, fused(model), {"x": X})


@pytest.mark.parametrize(
    ("body", "extra", "constants", "fed"),
    [
        ("k = DequantizeLinear(q, p)", "float p", "int8 q = {3}, float p = {0.5}", np.float32(1)),
        ("k = Expand(c, p)", "int64[2] p", "float c = {2}, int64[2] p = {1, 4}", np.int64([2, 4])),
    ],
)
def test_an_input_with_a_default_is_not_frozen(body, extra, constants, fed):
    signature = f"(float[1,4] x, {extra}) => (float[N,4] y)"
    model = graph(f"{body} m = Mul(x, k) s = Sigmoid(m) y = Mul(x, s)", signature, constants)
    assert_same(model, fused(model), {"x": X[:1], "p": np.asarray(fed)})


def test_integer_arithmetic_is_not_read_as_real():
    body = """n = Shape(x) f = ConstantOfShape<value = int64[1] {3}>(n) h = Div(f, two)
        k = Cast<to = 1>(h) m = Mul(x, k) s = Sigmoid(m) y = Mul(x, s)"""
    model = graph(body, constants="int64 two = {2}")
    assert_same(model, fused(model), {"x": X})


def test_a_function_that_integers_call_too_is_left():
    model = with_function(
        "a = local.F(x) i = Cast<to = 7>(a) b = local.F(i) y = Cast<to = 1>(b)",
        """F (x) => (y) { c = Constant<value_int = 3>() t = CastLike(c, x) six = Add(t, t)
            zero = Sub(t, t) a = Add(x, t) g = Clip(a, zero, six)
            m = Mul(x, g) y = Div(m, six) }""",
    )
    assert_same(model, fused(model), {"x": X})


def test_a_sigmoid_wrapped_in_a_function_is_seen():
    model = with_function("s = local.Gate(x) y = Mul(x, s)", "Gate (v) => (w) { w = Sigmoid(v) }")
    assert ops(fused(model)) == ["QuickGelu"]


def doubling_calls(depth):
    header = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    calls = "h = local.F{0}<a: float = @a>(x) y = local.F{0}<a: float = @a>(h)"
    levels = [f"F{n} <a> (x) => (y) {{ {calls.format(n + 1)} }}" for n in range(depth)]
    functions = f" {header} ".join([BY_ATTRIBUTE.replace("Act", f"F{depth}"), *levels])
    return with_function("y = local.F0<a = 2.0>(x)", functions)


def test_an_attribute_is_followed_through_nested_calls():
    assert [site.alpha for site in explorer.load(doubling_calls(8)).sites] == [2]


@pytest.mark.parametrize(("depth", "cause"), [(40, "expand to more than"), (70, "calls deep")])
def test_calls_past_the_limits_are_refused(depth, cause):
    with pytest.raises(explorer.ExplorerError, match=cause):
        explorer.load(doubling_calls(depth))


def test_a_quantized_alpha_is_approximate():
    body = """q = QuantizeLinear(c, step) k = DequantizeLinear(q, step) m = Mul(x, k)
        t = Sigmoid(m) u = QuantizeLinear(t, step) s = DequantizeLinear(u, step) y = Mul(x, s)"""
    (site,) = explorer.load(graph(body, constants="float c = {1.702}, float step = {0.25}")).sites
    assert (site.verdict, site.alpha) == ("approximate", 1.75)


def test_a_fused_op_whose_alpha_differs_by_call_is_listed_and_not_lowered():
    model = with_function(
        "h = local.Act<a = 2.0>(x) y = local.Act<a = 3.0>(h)",
        "Act <a> (x) => (y) { y = com.microsoft.QuickGelu<alpha: float = @a>(x) }",
    )
    (cause,) = explorer.load(model).lower_all().skipped.values()
    assert "do not agree on its `alpha`" in cause
