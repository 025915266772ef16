"""Generated programs, generated layouts of them, and generated damage to them."""

import contextlib
import re
import warnings

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import explorer
from explorer.formats.mlir import read
from tests.mlir.support import QUICK, SYNTAXES, function, reprinted, run
from tests.mlir.test_reading import ODD

BLOCKS = [
    "{t}s = sigmoid {a}; {r} = mul {a} {t}s",
    "{t}a = mul {a} 1.702; {t}s = sigmoid {t}a; {r} = mul {t}s {a}",
    "{t}m = mul {a} {b}; {t}s = sigmoid {a}; {r} = mul {t}m {t}s",
    "{t}s = sigmoid {b}; {r} = mul {a} {t}s",
    "{t}h = mul {a} 0.5; {t}t = tanh {t}h; {t}p = add {t}t 1.0; {r} = mul {t}h {t}p",
    "{t}a = mul {a} 0.70710678; {t}e = erf {t}a; {t}p = add {t}e 1.0; {r} = mul {a} {t}p",
    "{r} = add {a} {b}",
    "{r} = tanh {a}",
]
TOKEN = re.compile(r'"[^"]*"|\w+<[^<>]*>|[%@^]?[\w.]+|->|\S')
GAPS = [" ", "\n", "\r\n", "\t ", ' // %x = a.b "{ (\n']


@st.composite
def programs(draw, syntaxes=SYNTAXES):
    names, statements = ["x", "g"], []
    for count in range(draw(st.integers(1, 5))):
        a, b = (draw(st.sampled_from(names)) for _ in "ab")
        block = draw(st.sampled_from(BLOCKS)).format(a=a, b=b, t=f"t{count}", r=f"r{count}")
        statements.append(block)
        names += re.findall(r"(\w+) =", block)
    outputs = {names[-1], *draw(st.lists(st.sampled_from(names), max_size=2))}
    syntax, shape = draw(st.sampled_from(syntaxes)), draw(st.sampled_from(["2x4", "?x4"]))
    return function(
        ";".join(statements), syntax, shape, inputs="x g", outputs=" ".join(sorted(outputs))
    )


def structure(model):
    """The graph without its names."""
    places = {value: place for place, value in enumerate(model.graphs[0].inputs)}
    rows = []
    for node in model.walk():
        (result,) = node.outputs
        places[result] = len(places)
        number = result.constant and result.constant.uniform
        rows.append((node.op, [places[value] for value in node.inputs], result.type, number))
    return rows, [places[value] for value in model.graphs[0].outputs]


def decide(session, data):
    for site in session.sites:
        if site.verdict != "lookalike":
            with warnings.catch_warnings(action="ignore"):
                data.draw(st.sampled_from([session.apply, session.repair, session.reject]))(site)
    return session


@given(programs(), st.randoms(use_true_random=True))
def test_layout_and_comments_change_nothing(text, random):
    spread = "".join(token + random.choice(GAPS) for token in TOKEN.findall(text))
    assert structure(read(spread)) == structure(read(text))
    sessions = explorer.load(text), explorer.load(spread)
    for session in sessions:
        with warnings.catch_warnings(action="ignore"):
            session.apply_all()
    assert structure(sessions[0].draft.result) == structure(sessions[1].draft.result)


@given(programs(["tosa1", "generic"]), st.booleans(), st.booleans(), st.data())
def test_we_read_what_mlir_reads(text, generic, locations, data):
    text = decide(explorer.load(text), data).result()
    printed = reprinted(text, print_generic_op_form=generic, enable_debug_info=locations)
    assert structure(read(printed)) == structure(read(text))


@settings(max_examples=max(settings().max_examples // 10, 6))
@given(programs(["tosa1", "generic"]), st.data())
def test_any_decisions_keep_the_results(text, data):
    session = decide(explorer.load(text), data)
    inputs = np.random.default_rng(0).normal(size=(2, 2, 4)).astype(np.float32)
    before, after = run(session.model, *inputs), run(session.draft.result, *inputs)
    np.testing.assert_allclose(after, before, rtol=1e-4, atol=1e-5)


def _fused(text):
    session = explorer.load(text)
    session.apply_all()
    return session.result()


SEEDS = [ODD, _fused(ODD), *(function(QUICK, syntax, "?x4") for syntax in SYNTAXES)]
SEEDS += [_fused(SEEDS[-1]), explorer.example("clip_mlp.mlir").read_text()]
PIECES = re.compile(r"[%@^#!]?[\w.]+|->|\s+|.")
SPARE = sorted({piece for seed in SEEDS for piece in PIECES.findall(seed) if len(piece) < 20})
SPARE += ["\0", "é", "\\", "{-#", "#-}", "9" * 30, "%r:0", "*", "0x", "-", "1e999"]


@settings(max_examples=settings().max_examples * 10)
@given(st.randoms(use_true_random=True))
def test_damaged_text_opens_or_is_refused(random):
    pieces = PIECES.findall(random.choice(SEEDS))
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(pieces))
        start = pieces[at][0]
        alike = [each for each in SPARE if each[0] == start] or SPARE
        new = [[], [random.choice(SPARE)], [random.choice(alike)], pieces[at : at + 9] * 2]
        pieces[at : at + random.choice([0, 1, 1, 1, 9])] = random.choice(new)
    try:
        session = explorer.load(read("".join(pieces)))
    except explorer.ExplorerError as error:
        assert re.search(r"line \d+, column \d+|no function", str(error))
        return
    for node in session.model.walk():
        assert all(isinstance(value, str) for value in node.attributes.values())
        assert all(node in value.consumers for value in node.inputs)
    with contextlib.suppress(explorer.ExplorerError), warnings.catch_warnings(action="ignore"):
        session.diagnose()
        session.lower_all()
        session.apply_all()
        assert len(session.draft.result.graphs) == len(session.model.graphs)
