import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import explorer
from explorer.formats.onnx.building import build_graphs, require_linkable
from explorer.formats.onnx.reading import read
from explorer.patch import Patch
from tests.core.spell import feeds, spell
from tests.support import run

pytestmark = pytest.mark.filterwarnings("ignore::explorer.ExplorerWarning")

alphas = st.builds(
    lambda size, sign: round(size * sign, 3), st.floats(0.05, 8), st.sampled_from([1, -1])
)
SCALED = ["{x} * {a}", "{a} * {x}", "{x} / (1 / {a})", "-({x} * -({a}))", "Identity({x} * [{a}])"]
GATES = [
    "Sigmoid({m})",
    "1 / (1 + Exp(-({m})))",
    "Reciprocal(Exp(-({m})) + 1)",
    "0.5 * Tanh(({m}) / 2) + 0.5",
    "1 - Sigmoid(-({m}))",
    "f32(Sigmoid(f64({m})))",
]


@st.composite
def gates(draw, x, alpha):
    scaled = draw(st.sampled_from(SCALED)).format(x=x, a=alpha)
    return draw(st.sampled_from(GATES)).format(m=scaled)


@given(st.data(), alphas, st.booleans())
def test_any_spelling_gives_its_alpha(data, alpha, gate_first):
    gate = data.draw(gates("x", alpha))
    (site,) = explorer.load(spell(f"({gate}) * x" if gate_first else f"x * ({gate})")).sites
    assert site.verdict in ("textbook", "disguised")
    assert site.alpha == pytest.approx(alpha, rel=1e-6)


@given(st.data(), alphas, st.floats(1e-3, 1e6), st.integers(0, 4))
def test_a_spoiled_spelling_is_never_a_site(data, alpha, amount, kind):
    spoiled = [f"(x + {amount})", f"Min(x, {amount})", f"Max(x, -{amount})", "Abs(x)", "(x * x)"]
    # Far enough out, the gate is 0 or 1 to the last digit, and a clip inside it changes nothing.
    inside = kind in (0, 3, 4)
    if not inside:
        spoiled[kind] = spoiled[1 if alpha > 0 else 2]
    gate = data.draw(gates(spoiled[kind] if inside else "x", alpha))
    model = spell(f"{'x' if inside else spoiled[kind]} * ({gate})")
    assert {site.verdict for site in explorer.load(model).sites} <= {"lookalike"}


STEPS = [
    "{a} * Sigmoid({a})",
    "{a} * {b}",
    "{a} * {gate}",
    "({a} * {b}) * Sigmoid({a})",
    "Sigmoid({a})",
    "Tanh({a}) + {b}",
    "{a} * 0.75",
    "{a} - {b}",
    "Abs({a})",
    "{a} * Sigmoid({a} * [[[1.5]]])",
    "{a} * (Erf({a} / 1.4142135) + 1) * 0.5",
    "{a} * Clip({a} + 3, 0, 6) / 6",
    "{a} * Tanh(Softplus({a}))",
]


@st.composite
def graphs(draw):
    names, lines = ["x", "g"], []
    for step in range(draw(st.integers(1, 7))):
        a, b = draw(st.sampled_from(names)), draw(st.sampled_from(names))
        lines.append(f"s{step} = {draw(gates(a, draw(alphas)))}")
        template = draw(st.sampled_from([*STEPS, "{a} * {gate}; w{step} = {gate} * {a}"]))
        lines.append(f"v{step} = " + template.format(a=a, b=b, gate=f"s{step}", step=step))
        names += [f"s{step}", f"v{step}", *([f"w{step}"] if ";" in template else [])]
    exported = draw(st.sets(st.sampled_from(names[2:]), max_size=3)) | {names[-1]}
    return spell("\n".join(lines), outputs=sorted(exported))


MOVES = ["apply", "apply", "repair", "reject", "reset", "undo", "redo", "apply_all"]


@given(graphs(), st.lists(st.tuples(st.sampled_from(MOVES), st.integers(0, 99)), max_size=12))
def test_any_decisions_save_a_valid_model_that_computes_the_same(tmp_path_factory, model, moves):
    model = onnx.shape_inference.infer_shapes(model)
    session = explorer.load(model)
    sites = [site for site in session.sites if site.verdict != "lookalike"]
    for move, pick in moves:
        if move in ("undo", "redo", "apply_all"):
            getattr(session, move)()
        elif sites:
            getattr(session, move)(sites[pick % len(sites)])
    saved = session.save(tmp_path_factory.mktemp("saved") / "model.onnx")
    onnx.checker.check_model(saved, full_check=True)
    inputs = feeds(model)
    for actual, expected in zip(run(saved, inputs), run(model, inputs), strict=True):
        scale = max(1, np.abs(expected).max())
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4 * scale, strict=True)
    while session.undo():
        pass
    assert session.result() == model


@given(graphs(), st.data())
def test_a_patch_worked_out_by_difference_is_the_one_worked_out_afresh(model, data):
    session = explorer.load(model)
    sites = [site for site in session.sites if site.verdict != "lookalike"]
    given, patch = {site: session.preview(site) for site in sites}, Patch()
    for _ in range(8 if sites else 0):
        site = data.draw(st.sampled_from(sites))
        action = data.draw(st.sampled_from([None, "applied", "repaired"]))
        given[site] = action and session.preview(site, action)
        edits = list(filter(None, given.values()))
        patch, fresh = Patch(edits, like=patch), Patch(edits)
        for part in ("edits", "removed", "unused"):
            assert getattr(patch, part) == getattr(fresh, part)


names = st.sampled_from(["", "x", "w", "a", "b", "c"])


@settings(max_examples=300)
@given(st.lists(st.tuples(*[st.lists(names, max_size=2)] * 2), max_size=3), names)
def test_the_quick_check_of_a_saved_graph_refuses_what_opening_refuses(wiring, output):
    proto = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float x) => (float y) <float w = {1}> {}'
    )
    proto.graph.output[0].name = output
    proto.graph.node.extend(onnx.helper.make_node("Op", *ends) for ends in wiring)

    def refusal(check):
        try:
            check(read(proto))
        except explorer.ExplorerError as error:
            return str(error)

    assert refusal(require_linkable) == refusal(build_graphs)
