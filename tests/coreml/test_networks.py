"""The older NeuralNetwork format."""

import numpy as np
import pytest

import explorer
from explorer import ExplorerError
from tests.coreml import programs as p
from tests.coreml.programs import ct, mb, swish


def network(body, shape=(2, 4), **options):
    source = p.program(lambda x: body(x), shape, target="iOS14")
    pipeline = ct.PassPipeline.DEFAULT
    pipeline.remove_passes({"common::fuse_gelu_exact", "common::fuse_gelu_tanh_approximation"})
    return p.convert(source, convert_to="neuralnetwork", pass_pipeline=pipeline, **options)


def kinds(layers):
    return [layer.WhichOneof("layer") for layer in layers]


@pytest.mark.parametrize(("body", "mode"), [(p.gelu, 0), (p.tanh_gelu, 1), (swish, 2)])
def test_fusing_saving_and_lowering(body, mode, tmp_path):
    session = explorer.load(network(body))
    session.apply_all()
    saved = session.save(tmp_path / "out.mlmodel")
    (layer,) = ct.utils.load_spec(str(saved)).neuralNetwork.layers
    assert (layer.WhichOneof("layer"), layer.gelu.mode) == ("gelu", mode)
    p.assert_same_results(session)

    again = explorer.load(saved)
    again.lower_all()
    assert "gelu" not in kinds(again.result().get_spec().neuralNetwork.layers)
    p.assert_same_results(again)
    assert [site.verdict for site in explorer.load(again.result()).sites] == ["textbook"]


def test_silu_has_no_layer():
    session = explorer.load(network(lambda x: swish(x, 1)))
    with pytest.raises(ExplorerError, match="no SiLU layer"):
        session.apply(session.sites)
    (diagnosis,) = session.diagnose().values()
    assert [reason.code for reason in diagnosis.reasons] == ["no-silu-layer"]
    assert not diagnosis.observed


def test_a_classifier_with_an_image_input():
    def body(x):
        return mb.softmax(x=p.dense(swish(mb.reduce_mean(x=x, axes=[2, 3])), width=2))

    image = ct.ImageType("x", (1, 3, 4, 4), scale=1 / 255, bias=[-1, 0, 1])
    options = {"inputs": [image], "classifier_config": ct.ClassifierConfig(["a", "b"])}
    model = network(body, (1, 3, 4, 4), **options)
    session = explorer.load(model)
    session.apply_all()
    result = session.result().get_spec()
    assert result.description == model.get_spec().description
    assert "gelu" in kinds(result.neuralNetworkClassifier.layers)
    pixels = np.random.default_rng(0).uniform(0, 255, (1, 3, 4, 4)).astype(np.float32)
    scaled = pixels / 255 + np.float32([-1, 0, 1]).reshape(3, 1, 1)
    expected = p.run(explorer.load(p.program(body, (1, 3, 4, 4))).model, x=scaled)
    np.testing.assert_allclose(p.run(session.draft.result, x=pixels), expected, atol=1e-6)


def test_sites_in_loops_and_branches():
    def body(x):
        _, looped = mb.while_loop(
            _cond=lambda count, value: mb.less(x=count, y=3),
            _body=lambda count, value: (mb.add(x=count, y=1), swish(value)),
            loop_vars=(0, x),
        )
        positive = mb.greater(x=mb.reduce_sum(x=x), y=0.0)
        return mb.cond(pred=positive, _true_fn=lambda: swish(looped), _false_fn=lambda: mb.abs(x=x))

    session = explorer.load(network(body))
    assert len(session.apply_all().sites) == 2
    layers = {x.WhichOneof("layer"): x for x in session.result().get_spec().neuralNetwork.layers}
    for inner in (layers["loop"].loop.bodyNetwork, layers["branch"].branch.ifBranch):
        assert "gelu" in kinds(inner.layers)
        assert "multiply" not in kinds(inner.layers)
    assert "loop" in str(session.check())


def test_a_blob_that_is_written_again_is_another_tensor():
    spec = network(lambda x: swish(mb.relu(x=x, name="h"))).get_spec()
    layers = spec.neuralNetwork.layers
    overwrite = type(layers[0])(name="again", input=["x"], output=["h"])
    overwrite.activation.tanh.SetInParent()
    layers.insert(len(layers) - 1, overwrite)
    assert [site.verdict for site in explorer.load(spec).sites] == ["lookalike"]
