"""The reference evaluation against coremltools' own value inference, and the macOS path."""

import sys

import numpy as np
import pytest

import explorer
from explorer.errors import CannotRunError
from explorer.formats.coreml.library import coremltools
from explorer.numerics import check_models
from tests.coreml import programs as p
from tests.coreml.programs import ct, mb, program, swish

X = p.sample(2, 3, 4) / 2
ONE_INPUT = (
    "abs cos cosh erf exp exp2 floor ceil round identity relu relu6 sigmoid sign sin sinh softplus "
    "softsign square tanh inverse gelu softmax shape cumsum flatten2d reduce_argmax reduce_mean "
    "reduce_max reduce_l2_norm reduce_log_sum_exp"
)
TWO_INPUTS = "add sub mul real_div floor_div mod maximum minimum less greater_equal not_equal"
CALLS = [
    *((op, {}) for op in ONE_INPUT.split()),
    *((op, {"y": X[0, :1] + 0.1}) for op in TWO_INPUTS.split()),
    *(("gelu", {"mode": m}) for m in ("TANH_APPROXIMATION", "SIGMOID_APPROXIMATION")),
    *((op, {"alpha": 0.3}) for op in ("elu", "leaky_relu", "threshold", "thresholded_relu")),
    *(
        (op, {"alpha": 0.3, "beta": 1.5})
        for op in ("clip", "clamped_relu", "scaled_tanh", "linear_activation", "sigmoid_hard")
    ),
    ("layer_norm", {"axes": [1], "gamma": X[0, :, 0], "beta": X[1, :, 0]}),
    ("layer_norm", {"axes": [-2, -1], "gamma": X[0]}),
    ("matmul", {"y": X[0], "transpose_y": True}),
    ("matmul", {"y": X[0], "transpose_x": True}),
    ("reduce_sum", {"axes": [0, -1], "keep_dims": True}),
    ("reshape", {"shape": [0, -1, 2]}),
    ("transpose", {"perm": [-1, 0, 1]}),
    ("expand_dims", {"axes": [0, -1]}),
    ("tile", {"reps": [1, 2, 1]}),
    ("split", {"split_sizes": [1, 3], "axis": -1}),
    ("split", {"num_splits": 2, "axis": 0}),
    *(("pad", {"pad": [1, 0, 2, 1], "mode": m}) for m in ("constant", "reflect", "replicate")),
    ("slice_by_size", {"begin": [1, 0, 1], "size": [1, -1, 2]}),
    (
        "slice_by_index",
        {
            "begin": [0, 1, 3],
            "end": [2, 0, 0],
            "stride": [1, 1, -2],
            "end_mask": [False, True, False],
        },
    ),
    (
        "slice_by_index",
        {
            "begin": [-1, 1, 0],
            "end": [0, 3, 0],
            "stride": [1, 1, -1],
            "squeeze_mask": [True, False, False],
            "begin_mask": [False, True, True],
            "end_mask": [False, False, True],
        },
    ),
    ("gather", {"indices": [[2, 0]], "axis": 1}),
    ("gather_along_axis", {"indices": np.ones((2, 3, 1), np.int32), "axis": 2}),
    ("band_part", {"lower": 1, "upper": 0}),
]


@pytest.mark.parametrize(("op", "settings"), CALLS, ids=[op for op, _ in CALLS])
def test_an_op_agrees_with_value_inference(op, settings):
    expected = []

    def body(x):
        folded = getattr(mb, op)(x=X.copy(), **settings)
        result = getattr(mb, op)(x=x, **settings)
        many = isinstance(result, tuple | list)
        expected.extend(var.val for var in (folded if many else [folded]))
        return [mb.cast(x=var, dtype="fp32") for var in (result if many else [result])]

    results = p.run(explorer.load(program(body, X.shape)).model, x=X)
    for result, value in zip(results, expected, strict=True):
        assert result.shape == np.shape(value)
        np.testing.assert_allclose(result, value, 1e-5, 1e-5)


def test_pools_norms_and_upsampling_agree_with_numpy():
    def body(x):
        window = {"kernel_sizes": [2, 2], "strides": [2, 2], "pad_type": "valid"}
        return (
            mb.avg_pool(x=x, **window),
            mb.max_pool(x=x, **window),
            mb.instance_norm(x=x, gamma=np.float32([1, 2]), epsilon=0.0),
            mb.batch_norm(x=x, mean=np.float32([1, 2]), variance=np.float32([4, 4]), epsilon=0.0),
            mb.prelu(x=x, alpha=np.float32([0.5, 2])),
            mb.upsample_nearest_neighbor(x=x, scale_factor_height=2, scale_factor_width=3),
            mb.conv_transpose(
                x=x, weight=np.ones((2, 1, 2, 2), np.float32), strides=[2, 2], groups=2
            ),
        )

    x = p.sample(1, 2, 4, 4)
    blocks, per_channel = x.reshape(1, 2, 2, 2, 2, 2), np.reshape([1, 2], (2, 1, 1))
    expected = [
        blocks.mean((3, 5)),
        blocks.max((3, 5)),
        (x - x.mean((2, 3), keepdims=True)) / x.std((2, 3), keepdims=True) * per_channel,
        (x - per_channel) / 2,
        np.where(x > 0, x, x * np.reshape([0.5, 2], (2, 1, 1))),
        x.repeat(2, 2).repeat(3, 3),
        x.repeat(2, 2).repeat(2, 3),
    ]
    results = p.run(explorer.load(program(body, x.shape)).model, x=x)
    for result, value in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, value, 1e-5, 1e-5)


def test_ops_of_several_tensors_agree_with_numpy():
    allowed = np.tril(np.ones((3, 3), bool))
    scales = np.float32([0.1, 0.2, 0.3])

    def body(x):
        positive = mb.logical_and(x=mb.greater(x=x, y=0.0), y=mb.logical_not(x=mb.less(x=x, y=1.0)))
        steps = mb.quantize(input=x, scale=scales, axis=1, output_dtype="int8")
        length = mb.gather(x=mb.shape(x=x), indices=2)
        return (
            mb.concat(values=[x, mb.fill_like(ref_tensor=x, value=2.0)], axis=-1),
            mb.stack(values=[x, mb.fill(shape=mb.shape(x=x), value=3.0)], axis=1),
            mb.squeeze(x=mb.reduce_min(x=x, axes=[1], keep_dims=True), axes=[0, 1]),
            mb.select(cond=positive, a=x, b=-1.0),
            mb.gather_nd(x=x, indices=[[1, 2], [0, 1]]),
            mb.range_1d(start=1, end=length, step=2),
            mb.dequantize(input=steps, scale=scales, axis=1),
            mb.scaled_dot_product_attention(query=x, key=x, value=x, attn_mask=allowed),
            mb.upsample_bilinear(x=x, scale_factor_height=1, scale_factor_width=2),
        )

    weights = np.exp(X @ X.swapaxes(1, 2) / 2) * allowed
    expected = [
        np.concatenate([X, np.full_like(X, 2)], -1),
        np.stack([X, np.full_like(X, 3)], 1),
        X.min(1),
        np.where(X >= 1, X, -1),
        X[[1, 0], [2, 1]],
        [1, 3],
        np.rint(X / scales[:, None]) * scales[:, None],
        weights / weights.sum(-1, keepdims=True) @ X,
        np.apply_along_axis(lambda row: np.interp(np.linspace(0, 3, 8), range(4), row), -1, X),
    ]
    results = p.run(explorer.load(program(body, X.shape, target="iOS18")).model, x=X)
    for result, value in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, value, 1e-5, 1e-5)


def test_large_half_precision_weights_serve_both_branches():
    weight = p.sample(64, 48, dtype="float16")

    def body(x):
        shared = mb.const(val=weight)
        return mb.cond(
            pred=mb.greater(x=mb.reduce_sum(x=x), y=np.float16(0)),
            _true_fn=lambda: mb.linear(x=x, weight=shared),
            _false_fn=lambda: mb.linear(x=mb.abs(x=x), weight=shared),
        )

    model = explorer.load(program(body, (1, 48), dtype="float16")).model
    for sign in (1, -1):
        (result,) = p.run(model, x=np.full((1, 48), sign, np.float16))
        np.testing.assert_allclose(result[0], weight.astype(np.float32).sum(1), 1e-3)


def compressions():
    o = coremltools("optimize.coreml")
    blocks = {"dtype": "int4", "granularity": "per_block", "block_size": 16, "mode": "linear"}
    groups = {"granularity": "per_grouped_channel", "group_size": 16}
    for target in ("iOS16", "iOS18"):
        yield target, o.linear_quantize_weights, o.OpLinearQuantizerConfig(mode="linear")
        yield target, o.palettize_weights, o.OpPalettizerConfig("uniform", nbits=6)
        yield target, o.prune_weights, o.OpMagnitudePrunerConfig(target_sparsity=0.6)
    yield "iOS18", o.linear_quantize_weights, o.OpLinearQuantizerConfig(**blocks)
    yield "iOS18", o.palettize_weights, o.OpPalettizerConfig("uniform", nbits=3, **groups)


@pytest.mark.parametrize(("target", "compress", "config"), list(compressions()))
def test_compressed_weights_agree_with_coremltools_decompression(target, compress, config):
    optimize = coremltools("optimize.coreml")
    source = program(lambda x: swish(p.dense(x, 64)), (2, 48), target=target)
    model = p.convert(source, minimum_deployment_target=ct.target[target])
    small = compress(model, optimize.OptimizationConfig(config))
    session = explorer.load(small)
    assert any(node.op.startswith("constexpr_") for node in session.model.walk())
    session.apply_all()
    x = p.sample(2, 48)
    expected = p.run(explorer.load(optimize.decompress_weights(small)).model, x=x)
    np.testing.assert_allclose(
        p.run(explorer.load(session.result()).model, x=x), expected, atol=1e-4
    )


def test_an_explicit_cast_rounds():
    source = program(lambda x: mb.cast(x=mb.cast(x=x, dtype="fp16"), dtype="fp32"), X.shape)
    np.testing.assert_array_equal(p.run(explorer.load(source).model, x=X)[0], np.float16(X))


def test_a_state_starts_at_zero_and_is_an_output():
    specs = [mb.TensorSpec((1, 4), p.types.fp16), mb.StateTensorSpec((2, 4), p.types.fp16)]

    @mb.program(input_specs=specs, opset_version=ct.target.iOS18)
    def source(x, cache):
        row = mb.slice_update(x=mb.read_state(input=cache), update=x, begin=[1, 0], end=[2, 4])
        return mb.reduce_sum(x=mb.coreml_update_state(state=cache, value=row), axes=[0])

    x = p.sample(1, 4, dtype="float16")
    total, cache = p.run(explorer.load(source).model, x=x)
    np.testing.assert_array_equal(total, x[0])
    np.testing.assert_array_equal(cache, [[0] * 4, x[0]])


def test_ops_that_are_not_covered_are_named_and_nothing_passes(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    session = explorer.load(program(lambda x: mb.argsort(x=mb.reverse(x=swish(x), name="flip"))))
    session.apply_all()
    check = session.check()
    assert not check.passed
    for words in ("not checked", "reverse (`flip`)", "argsort"):
        assert words in str(check).lower()


def test_the_check_is_labelled_and_can_fail(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    session = explorer.load(program(lambda x: p.dense(swish(x, 1.6))))
    with pytest.warns(explorer.ExplorerWarning):
        session.apply(session.sites)
    check = session.check()
    assert not check.passed
    assert "not Apple's runtime" in str(check)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_site_kernels(dtype):
    session = explorer.load(program(lambda x: swish(x, 1.5), dtype=dtype))
    (site,) = session.sites
    kernels = session.model.kernels(site, session.preview(site))
    x = np.linspace(-6, 6, 49, dtype=dtype)
    for kernel, alpha in ((kernels.before, 1.5), (kernels.after, 1.702)):
        assert kernel(x).dtype == dtype
        np.testing.assert_allclose(kernel(x), x / (1 + np.exp(-alpha * np.float64(x))), 1e-3, 1e-6)


def test_token_ids_are_bounded_by_their_table():
    table = p.sample(37, 4)
    source = program(
        lambda ids: mb.gather(x=table, indices=ids), (1, 5), dtype="int32", target="iOS17"
    )
    model = p.convert(source, minimum_deployment_target=ct.target.iOS17, compute_precision=None)
    assert [spec.bounds for spec in explorer.load(model).model.input_specs()] == [(0, 36)]


def test_macos_uses_predict(monkeypatch):
    """With a stand-in for `predict`: this shows what we hand it, not that Core ML accepts it."""
    image = ct.ImageType("x", (1, 3, 2, 2), color_layout=ct.colorlayout.BGR)
    source = program(lambda x: swish(mb.reduce_mean(x=x, axes=[2, 3]), name="y"), (1, 3, 2, 2))
    options = {"inputs": [image], "classifier_config": ct.ClassifierConfig(list("abc"))}
    session = explorer.load(p.convert(source, **options))
    given = []

    def predict(self, inputs):
        given.append(inputs)
        if len(given) > 1:
            raise RuntimeError("no plan")
        return {"classLabel": "c", "classLabel_probs": {"c": 0.7, "a": 0.1, "b": 0.2}}

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(ct.models.MLModel, "predict", predict)
    probe = session.sites[0].match.input.id
    runner = session.model.runner([probe])
    pixels = np.broadcast_to(np.float32([10, 20, 30]).reshape(1, 3, 1, 1), (1, 3, 2, 2))
    results = runner.run({"x": pixels})
    assert runner.engine.startswith("Core ML")
    assert given[0]["x"].getpixel((0, 0)) == (30, 20, 10)
    np.testing.assert_allclose(results["classLabel_probs"], [0.1, 0.2, 0.7])
    np.testing.assert_allclose(results[probe], [[10, 20, 30]])
    with pytest.raises(CannotRunError, match="Core ML says: no plan"):
        runner.run({"x": pixels})


def test_a_wrong_second_function_fails_though_its_output_is_a_site():
    def model(seed):
        source = coremltools("converters.mil").Program()
        for name, own in (("first", 0), ("second", seed)):
            made = program(lambda x: swish(p.dense(x, seed=own), name="y"), target="iOS18")  # noqa: B023
            source.add_function(name, made.functions["main"])
        return explorer.load(source).model

    assert check_models(model(0), model(0)).passed
    wrong = check_models(model(0), model(1))
    assert wrong.status == "failed"
    assert "second.y" in wrong.cause


@pytest.mark.parametrize("kind", ["mlprogram", "neuralnetwork"])
@pytest.mark.parametrize(("labels", "others"), [("abc", "cba"), ((1, 2, 3), (1, 2, 4))])
def test_a_classifier_with_other_labels_fails(kind, labels, others):
    def model(classes):
        source = program(
            lambda x: mb.softmax(x=swish(p.dense(x, 3)), name="p"), (1, 4), target="iOS15"
        )
        config = ct.ClassifierConfig(list(classes))
        return explorer.load(p.convert(source, convert_to=kind, classifier_config=config)).model

    assert check_models(model(labels), model(labels)).passed
    assert "class labels" in check_models(model(labels), model(others)).cause


def test_topk():
    x = p.sample(2, 4)
    source = program(lambda x: mb.topk(x=x, k=2, ascending=True))
    values, places = p.run(explorer.load(source).model, x=x)
    np.testing.assert_array_equal(values, np.sort(x)[:, :2])
    np.testing.assert_array_equal(places, np.argsort(x)[:, :2])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (lambda x: mb.reduce_l2_norm(x=x, axes=[1]), lambda x: np.linalg.norm(x, axis=1)),
        (lambda x: mb.reduce_l1_norm(x=x, axes=[1]), lambda x: np.abs(x).sum(1)),
        (lambda x: mb.reduce_prod(x=x, axes=[0]), lambda x: x.prod(0)),
        (lambda x: mb.reduce_argmin(x=x, axis=1), lambda x: x.argmin(1)),
        (
            lambda x: mb.gather_along_axis(
                x=x, indices=mb.reduce_argmax(x=x, axis=1, keep_dims=True), axis=1
            ),
            lambda x: x.max(1, keepdims=True),
        ),
    ],
)
def test_a_networks_reductions(body, expected):
    model = p.convert(program(body, target="iOS15"), convert_to="neuralnetwork")
    x = p.sample(2, 4)
    np.testing.assert_allclose(p.run(explorer.load(model).model, x=x)[0], expected(x), rtol=1e-5)
