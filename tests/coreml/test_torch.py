"""Real architectures, narrowed, through `ct.convert`, against torch."""

from functools import cache

import numpy as np
import pytest

import explorer
from explorer import coreml
from tests.coreml import programs as p
from tests.coreml.programs import ct
from tests.support import missing

try:
    import torch
    import transformers
except ImportError:
    missing("torch and transformers")

pytestmark = [
    # coremltools calls its own deprecated function for each op that it converts.
    pytest.mark.filterwarnings("ignore:Function _TORCH_OPS_REGISTRY:DeprecationWarning"),
    # torch.export copies its own deprecated class.
    pytest.mark.filterwarnings("ignore:.*LeafSpec:FutureWarning"),
]

SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
IDS = torch.tensor([[5, 63, 0, 17, 9, 2]], dtype=torch.int32)


class Hidden(torch.nn.Module):
    def __init__(self, inner, **extra):
        super().__init__()
        self.inner, self.extra = inner, extra

    def forward(self, x):
        return self.inner(x, **self.extra)[0]


def clip_text():
    config = transformers.CLIPTextConfig(
        vocab_size=64, num_attention_heads=2, bos_token_id=0, eos_token_id=2, **SIZES
    )
    # Its first output is pooled at the last token, which takes an argmax and a gather.
    return Hidden(transformers.CLIPTextModelWithProjection(config)), IDS


def clip_vision():
    config = transformers.CLIPVisionConfig(
        num_attention_heads=2, image_size=16, patch_size=8, **SIZES
    )
    return Hidden(transformers.CLIPVisionModel(config)), torch.randn(1, 3, 16, 16)


def efficientnet():
    config = transformers.EfficientNetConfig(
        width_coefficient=0.1, hidden_dim=128, in_channels=[32, 16], out_channels=[16, 24],
        kernel_sizes=[3, 5], strides=[1, 2], num_block_repeats=[1, 2], expand_ratios=[1, 6],
        depth_coefficient=1.0,
    )  # fmt: skip
    return Hidden(transformers.EfficientNetModel(config)), torch.randn(1, 3, 16, 16)


def llama():
    config = transformers.LlamaConfig(
        vocab_size=64, num_attention_heads=4, num_key_value_heads=2, use_cache=False, **SIZES
    )
    # With a ready mask, transformers leaves out ops that coremltools 9.0 cannot convert.
    mask = torch.full((1, 1, 6, 6), -1e4).triu(1)
    return Hidden(transformers.LlamaModel(config), attention_mask=mask), IDS


@cache
def exported(make):
    torch.manual_seed(0)
    module, x = make()
    for name, parameter in module.named_parameters():
        # The initial weights are so small that an activation would hardly matter.
        is_scale = parameter.ndim == 1 and name.endswith("weight")
        spread = 0.3 if parameter.ndim == 1 else 1.5 / parameter[0].numel() ** 0.5
        torch.nn.init.normal_(parameter, float(is_scale), spread)
    with torch.no_grad():
        graph = torch.export.export(module.eval(), (x,)).run_decompositions({})
        return graph, x.numpy(), module(x).numpy()


def converted(make, **options):
    graph, x, y = exported(make)
    return (
        p.convert(graph, inputs=[ct.TensorType("x", x.shape, dtype=x.dtype.type)], **options),
        x,
        y,
    )


IOS18 = {"minimum_deployment_target": ct.target.iOS18, "compute_precision": ct.precision.FLOAT16}


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({}, 2e-5), (IOS18, 1e-2), ({"convert_to": "neuralnetwork"}, 2e-5)],
    ids=["float32", "float16", "neuralnetwork"],
)
@pytest.mark.parametrize(
    ("make", "count"), [(clip_text, 2), (clip_vision, 2), (efficientnet, 10), (llama, 2)]
)
def test_the_reference_agrees_with_torch_before_and_after(make, count, options, tolerance):
    model, x, y = converted(make, **options)
    session = explorer.load(model)
    assert sum(site.verdict in ("textbook", "fused") for site in session.sites) == count
    session.lower_all()
    session.apply_all()
    assert np.abs(y).max() > 0.5
    for each in (session.model, session.draft.result):
        np.testing.assert_allclose(p.run(each, x=x)[0], y, atol=tolerance * np.abs(y).max())
    if session.decisions:
        assert session.check().passed


def test_the_pass_fuses_clip_during_conversion():
    model, x, y = converted(clip_text, pass_pipeline=coreml.pass_pipeline(), **IOS18)
    counts = p.ops(p.reloaded(model))
    assert (counts["SIGMOID_APPROXIMATION"], "sigmoid" in counts) == (2, False)
    np.testing.assert_allclose(p.run(explorer.load(model).model, x=x)[0], y, atol=0.03)
