import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

import explorer
from explorer.formats import open_model
from explorer.formats.onnx.opset_changes import CHANGES, NEWEST_KNOWN
from explorer.formats.onnx.upgrading import upgrade, upgrade_obstacle
from tests.onnx_format.exports import assert_same_outputs, inputs_for
from tests.support import ANSWERS, case, graph

SHAPE = (2, 4, 5, 6)
X = {"x": np.random.default_rng(0).normal(size=SHAPE).astype(np.float32)}
CONSTANTS = """float[4] channel = {1, 2, 3, 4}, float[4] up = {1, 1, 2.5, 1.7},
    float[4] down = {1, 1, 0.7, 0.4}, float[4] both = {1, 1, 2, 0.5}, float[0] none = {},
    int64[4] sizes = {2, 4, 7, 3}, int64[1,1,1,2] places = {3, 0}, float[1,1,1,2] news = {8, 9},
    float[1,4] rois = {0.5, 1, 3, 4}, int64[1] batch = {1}, int64[4] signal = {2, 20, 6, 1},
    float[2,1,2,2] grid = {0.1, -0.3, 0.8, 0.2, -0.9, 0.4, 0.3, 0.3}"""
BATCH_NORM = "(x, channel, channel, channel, channel)"


def old_model(opset, body, signature="(float[2,4,5,6] x) => (float[] y)"):
    return graph(body, signature, CONSTANTS, opset)


def upgraded(source, opset):
    model = open_model(source)
    assert upgrade_obstacle(model, opset) is None
    proto = onnx.ModelProto()
    proto.CopyFrom(model.native)
    upgrade(proto, model, opset)
    return proto


def assert_same(old, opset, inputs=X):
    new = upgraded(old, opset)
    assert new.opset_import[0].version == max(opset, old.opset_import[0].version)
    onnx.shape_inference.infer_shapes(new, check_type=True, strict_mode=True)
    assert_same_outputs(old, new, inputs, 1e-6)
    return new


RESPELLED = [
    (7, f"y = BatchNormalization<spatial=1>{BATCH_NORM}"),
    (7, "y = Upsample<scales=[1.0, 1.0, 2.5, 1.7]>(x)"),
    (7, 'y = Upsample<mode="linear", scales=[1.0, 1.0, 2.5, 1.7]>(x)'),
    (9, "y = Upsample(x, up)"),
    (7, "y, mask = Dropout<ratio=0.3>(x)"),
    (10, "y = Dropout(x)"),
    (9, "y = Slice<starts=[1, -3], ends=[3, 100], axes=[1, 3]>(x)"),
    (9, "y = Slice<starts=[1], ends=[2]>(x)"),
    (9, "y, where = TopK<k=2, axis=2>(x)"),
    (7, "y = Clip<min=-0.5, max=0.25>(x)"),
    (10, "y = Clip<max=0.25>(x)"),
    (10, "y = Pad<pads=[0, 0, 1, 2, 0, 0, 2, 1], value=1.5>(x)"),
    (10, 'y = Pad<pads=[0, 0, 1, 2, 0, 0, 2, 1], mode="reflect">(x)'),
    (10, "y = Resize(x, up)"),
    (10, "y = Resize(x, down)"),
    (10, 'y = Resize<mode="linear">(x, both)'),
    (11, "y = Resize(x, none, none, sizes)"),
    (11, "y = Resize(x, none, both)"),
    (9, "y = Scatter<axis=3>(x, places, news)"),
    (9, "y = Erf(x)"),
    *[
        (opset, f"y = {op}{axis}(x)")
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for opset, axis in ((7, ""), (11, "<axis=3>"), (11, "<axis=-1>"), (12, "<axis=-2>"))
    ],
    (11, "u = Unsqueeze<axes=[0, 3]>(x) y = Squeeze<axes=[3]>(u)"),
    (11, "u = Unsqueeze<axes=[0]>(x) y = Squeeze(u)"),
    (11, "a, y = Split<axis=1, split=[1, 3]>(x)"),
    (11, "a, b, y = Split<axis=3>(x)"),
    (13, "a, y = Split(x)"),
    (11, "y = ReduceSum<axes=[1, -1], keepdims=0>(x)"),
    (11, "y = ReduceSum(x)"),
    *[
        (13, f"a = Abs(x) y = Reduce{kind}<axes=[2]>(a)")
        for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
    ],
    (17, "s = Reshape(x, signal) y = DFT(s)"),
    (17, "s = Reshape(x, signal) y = DFT<axis=2>(s)"),
    (16, 'y = GridSample<mode="bicubic">(x, grid)'),
    (16, 'y = GridSample<mode="nearest">(x, grid)'),
    (16, "y = GridSample(x, grid)"),
]
UNCHANGED = [
    (10, "y = MaxPool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1>(x)"),
    (10, "y = AveragePool<kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, pads=[1,1,1,1]>(x)"),
    (
        11,
        """y = AveragePool<kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, pads=[1,1,1,1],
        count_include_pad=1>(x)""",
    ),
    (7, 'w = Concat<axis=0>(x, x) y = ConvTranspose<auto_pad="SAME_UPPER", strides=[2, 2]>(x, w)'),
    (14, "u = Transpose<perm=[0, 2, 3, 1]>(x) y = SimplifiedLayerNormalization(u, channel)"),
    (11, "u = Transpose<perm=[0, 2, 3, 1]>(x) y = LayerNormalization(u, channel, channel)"),
]


@pytest.mark.parametrize(("opset", "body"), RESPELLED + UNCHANGED)
def test_an_old_op_computes_the_same(opset, body):
    for target in (14, 18, 20, 24):
        assert_same(old_model(opset, body), target)


def test_an_attribute_becomes_an_input_of_the_datas_type():
    old = graph("y = Clip<min=0.1, max=3.4e38>(x)", "(float16[9] x) => (float16[9] y)", opset=10)
    assert_same(old, 14, inputs_for(old))


def test_roi_align_keeps_its_coordinates():
    assert_same(old_model(10, "y = RoiAlign<output_height=2>(x, rois, batch)"), 20)


def test_every_schema_that_loses_an_attribute_or_changes_a_default_has_a_remedy():
    covered = {(op, since) for since, ops, _ in CHANGES for op in ops}
    for new in onnx.defs.get_all_schemas_with_history():
        op, since = new.name, new.since_version
        if new.domain or not 7 < since <= NEWEST_KNOWN or not onnx.defs.has(op, since - 1):
            continue
        old = onnx.defs.get_schema(op, since - 1)
        survives = all(
            name in new.attributes and new.attributes[name].default_value == each.default_value
            for name, each in old.attributes.items()
        )
        if not survives or new.deprecated or new.min_input > old.min_input:
            assert (op, since) in covered


@given(
    st.lists(st.integers(0, 3), min_size=1, max_size=4), st.data(), st.sampled_from(["", "known"])
)
def test_softmax_at_any_axis_and_rank(shape, data, rank):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    dims = ",".join("?" * len(shape)) if rank else ""
    old = graph(f"y = Softmax<axis={axis}>(x)", f"(float[{dims}] x) => (float[] y)", opset=11)
    assert_same(old, 24, {"x": np.random.default_rng(0).normal(size=shape).astype(np.float32)})


@pytest.mark.parametrize(
    ("opset", "body", "cause"),
    [
        (7, f"y = BatchNormalization<spatial=0>{BATCH_NORM}", "spatial=0"),
        (9, f"y, a, b, c, d = BatchNormalization{BATCH_NORM}", "training mode"),
        (7, "a, y = Dropout(x)", "mask"),
        (10, "y = Resize(x, both)", "enlarge and shrink"),
        (
            11,
            'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn">(x, none, up)',
            "tf_half_pixel_for_nn",
        ),
        (9, "i = Erf(sizes) y = Cast<to=1>(i)", "integers"),
        (18, "y = GroupNormalization<num_groups=4>(x, channel, channel)", "by group"),
        (9, "y = ImageScaler(x)", "not an op of opset 9"),
        (17, "y = RandomNormalLike(x)", "no kernel at 24"),
    ],
)
def test_what_cannot_be_kept_is_refused_and_nothing_changes(opset, body, cause):
    session = explorer.load(old_model(opset, f"s = Sigmoid(x) z = Mul(x, s) {body}"), target="onnx")
    with pytest.raises(explorer.ExplorerError, match=cause):
        session.apply("z")
    assert session.decisions == ()


@given(st.integers(4, 9), st.integers(1, 4), st.integers(1, 4), st.integers(0, 1))
def test_a_pool_is_refused_exactly_where_its_shape_would_change(size, kernel, stride, pad):
    window = f"kernel_shape=[{kernel}], strides=[{stride}], pads=[{pad}, {pad}]"
    body = f"y = MaxPool<{window}, ceil_mode=1>(x)"
    old, new = (graph(body, f"(float[1,1,{size}] x) => (float[] y)", opset=n) for n in (12, 22))
    before, after = (onnx.shape_inference.infer_shapes(each).graph.output for each in (old, new))
    assert (upgrade_obstacle(open_model(old), 24) is None) == (before == after)


NESTED = """
<ir_version: 8, opset_import: ["" : 11, "local" : 1], doc_string: "model", producer_name: "p",
 metadata_props: ["key" : "value"]>
g (float[2,4,5,6] x) => (float[] y) <bool yes = {1}> {
    [gate] s = Sigmoid(x)
    [product] a = Mul(x, s)
    [call] m = local.Mean<over=[1]>(a)
    y = If(yes) <
        then_branch = t () => (float[] p) { [inner] p = Softmax<axis=3>(m) },
        else_branch = e () => (float[] q) { q_axes = Neg(m) q = Squeeze<axes=[1]>(q_axes) }>
}
<domain: "local", opset_import: ["" : 11]>
Mean <over> (v) => (w) { [reduce] w = ReduceMean<axes: ints = @over>(v) }
"""


def test_functions_subgraphs_and_everything_else_are_kept():
    old = onnx.parser.parse_model(NESTED)
    old.graph.doc_string = old.graph.node[2].doc_string = old.functions[0].doc_string = "kept"
    old.functions[0].node[0].metadata_props.add(key="origin", value="mean")
    values, places = np.ones(1, np.float32), np.zeros(1, np.int64)
    tensors = numpy_helper.from_array(values, "sparse"), numpy_helper.from_array(places)
    old.graph.sparse_initializer.append(helper.make_sparse_tensor(*tensors, [3]))
    new = assert_same(old, 24)

    function, branch = new.functions[0], new.graph.node[3].attribute[0].g
    assert (new.ir_version, function.opset_import[0].version) == (12, 24)
    assert (function.doc_string, function.node[-1].name) == ("kept", "reduce")
    assert function.node[-1].metadata_props == old.functions[0].node[0].metadata_props
    assert [node.name for node in branch.node] == ["inner"]
    for model in (old, new):
        del model.graph.node[3]
        for field in ("ir_version", "opset_import", "functions"):
            model.ClearField(field)
    assert new == old


def test_an_attribute_that_a_caller_leaves_out_is_an_obstacle():
    model = open_model(NESTED.replace("<over=[1]>", ""))
    assert "`reduce` (ReduceMean) needs its `axes`" in upgrade_obstacle(model, 18)
    assert upgrade_obstacle(model, 14) is None


def test_initializers_of_ir_3_stay_constants():
    old = open_model(case("const_input_ir3")).native
    new = upgraded(old, 24)
    assert [each.name for each in new.graph.input] == ["x"]
    assert new.graph.initializer == old.graph.initializer


def test_nodes_that_a_lowering_adds_are_upgraded_too():
    old = old_model(
        10,
        """s = Sigmoid(x) a = Mul(x, s)
        y = com.microsoft.FusedConv<activation="Clip", activation_params=[-1.0, 2.0]>(a, x)""",
    )
    old.opset_import.add(domain="com.microsoft", version=1)
    session = explorer.load(old, target="onnx")
    session.apply("a")
    session.lower("y")
    assert_same_outputs(old, session.result(), X, 1e-4)


@pytest.mark.parametrize("name", ANSWERS)
def test_every_case_is_valid_and_the_same_at_opset_24(name):
    model = open_model(case(name))
    new = upgraded(model, 24)
    onnx.checker.check_model(new, full_check=True)
    if name != "bfloat16":  # onnxruntime has no CPU kernels for it.
        assert_same(model.native, 24, inputs_for(model.native))


def test_every_real_model_is_the_same_at_opset_24(models, tmp_path):
    for path in sorted(models.glob("*.onnx")):
        session = explorer.load(path, target="onnx")
        assert not any("opset" in cause for cause in session.apply_all().skipped.values())
        result = session.result()
        assert result.opset_import[0].version == 24
        if "smollm2" in path.name:
            assert result.graph.initializer == session.model.native.graph.initializer
            continue
        saved = session.save(tmp_path / path.name)
        onnx.checker.check_model(saved)
        assert_same_outputs(path, saved, inputs_for(result), 1e-4)
