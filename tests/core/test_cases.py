from collections import Counter

import onnx
import pytest

import explorer
from tests.support import ANSWERS, case, cases_of

VERDICTS = {
    "plain": {"textbook", "disguised"},
    "shared": {"disguised"},
    "wrapped": {"disguised"},
    "approximate": {"approximate"},
    "fused": {"fused"},
}


@pytest.mark.parametrize("name", cases_of(*VERDICTS))
def test_swish_is_found_with_its_alpha(name):
    (site,) = explorer.load(case(name)).sites
    assert site.activation == "swish"
    assert site.verdict in VERDICTS[ANSWERS[name]["kind"]]
    assert site.alpha == pytest.approx(float(ANSWERS[name]["alpha"]), rel=1e-7)
    assert bool(site.reasons) == (site.verdict not in ("textbook", "fused"))


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("glu", "gated-unit"),
        ("split_halves", "gated-unit"),
        ("per_channel_alpha", "per-channel-alpha"),
        ("runtime_alpha", "runtime-alpha"),
        ("bias_in_gate", "biased-gate"),
        ("hard_sigmoid", "hard-gate"),
        ("exp_plus_two", "other-function"),
        ("clipped_far_out", "other-function"),
    ],
)
def test_a_lookalike_says_what_it_is_and_never_fuses(name, code):
    assert ANSWERS[name]["kind"] == "no"
    session = explorer.load(case(name))
    (site,) = session.sites
    assert (site.verdict, site.reasons[0].code) == ("lookalike", code)
    assert not session.apply_all().sites
    with pytest.raises(explorer.ExplorerError, match="another function"):
        session.apply(site)


@pytest.mark.filterwarnings("ignore::explorer.ExplorerWarning")
@pytest.mark.parametrize("name", cases_of("plain", "shared", "wrapped", "approximate"))
def test_fusing_gives_a_valid_model_with_the_same_interface(name):
    session = explorer.load(case(name))
    session.apply(session.sites[0])
    before, after = session.model.native, session.result()
    onnx.checker.check_model(after, full_check=True)
    assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output)
    assert [site.verdict for site in explorer.load(after).sites] == ["fused"]


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("sigmoid_fanout", "shared-intermediate"),
        ("sigmoid_is_output", "intermediate-is-output"),
        ("sigmoid_captured_by_if", "captured-by-subgraph"),
        ("overridable_alpha", "overridable-constant"),
        ("silu_qdq_inside", "quantized-inside"),
        ("narrowing_cast_in_gate", "narrowing-cast"),
    ],
)
def test_apply_all_reports_what_it_skips(name, code):
    session = explorer.load(case(name))
    (site,) = session.sites
    assert [reason.code for reason in site.reasons] == [code]
    assert list(session.apply_all().skipped) == [site.id]
    assert site.decision is None


@pytest.mark.parametrize(
    ("name", "count", "alpha", "gates"),
    [
        ("efficientnet_b0.ts.onnx", 49, 1, 16),
        ("clip_text_narrow.ts.onnx", 12, 1.702, 0),
        ("clip_text_narrow.dynamo.onnx", 12, 1.702, 0),
        ("clip_vision_narrow_fp16.ts.onnx", 12, 1.7021484375, 0),
        ("smollm2_135m.dynamo.onnx", 30, 1, 0),
        ("llama_80l_narrow.ts.onnx", 80, 1, 0),
    ],
)
def test_real_exports(models, name, count, alpha, gates):
    sites = explorer.load(models / name).sites
    assert Counter(site.verdict for site in sites) == Counter(textbook=count, lookalike=gates)
    for site in sites:
        if site.verdict == "textbook":
            assert site.alpha == pytest.approx(alpha, rel=1e-7)
        else:
            assert site.reasons[0].message.startswith("squeeze-excite gate")


@pytest.mark.parametrize("exporter", ["ts", "dynamo"])
def test_both_exporters_tell_the_module(models, exporter):
    site = explorer.load(models / f"clip_text_narrow.{exporter}.onnx").sites[3]
    expected = ("model", "encoder", "layers.3", "mlp", "activation_fn")
    assert site.graph.module_of(site.root) == expected
