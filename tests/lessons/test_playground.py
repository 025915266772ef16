import gc
import re
import weakref
from html import unescape

import ipywidgets
import pytest
from hypothesis import given
from hypothesis import strategies as st

from explorer import ExplorerError, Playground
from explorer.playground import GALLERY
from explorer.playground.judging import GUESSES, LONGEST_TEXT
from explorer.playground.parts import MOST_SITES

# The verdict, its reason, onnxruntime's status, the quiz's answer, and whether there is a curve.
STORIES = {
    "silu": ("textbook", None, "fuses", "clean", True),
    "quick_gelu": ("textbook", None, "fuses", "clean", True),
    "divided": ("disguised", "other-spelling", "missed", "clean", True),
    "tanh": ("disguised", "other-spelling", "missed", "clean", True),
    "boxed_alpha": ("textbook", None, "missed", "clean", True),
    "shared_gate": ("disguised", "shared-intermediate", "missed", "partly", True),
    "exported_gate": ("disguised", "intermediate-is-output", "missed", "partly", True),
    "broadcast": ("disguised", "broadcast", "missed", "partly", True),
    "gated_value": ("disguised", "outer-factor", "missed", "partly", True),
    "half_gate": ("approximate", "narrowing-cast", "missed", "approximate", True),
    "overridable_alpha": ("approximate", "overridable-constant", "missed", "approximate", True),
    "per_channel": ("lookalike", "per-channel-alpha", "look-alike", "never", False),
    "glu": ("lookalike", "gated-unit", "look-alike", "never", False),
    "biased": ("lookalike", "biased-gate", "look-alike", "never", True),
    "hard_gate": ("lookalike", "hard-gate", "look-alike", "never", True),
}
SILU = GALLERY["silu"].text


def words(markup):
    return unescape(re.sub(r"<[^>]*>", "", markup))


def view(playground):
    return playground._graph, playground._report, playground.session


@pytest.mark.parametrize("name", GALLERY)
def test_gallery_entry_is_what_its_story_says(name):
    verdict, code, status, answer, has_curve = STORIES[name]
    playground = Playground(name, quiz=True)
    playground.guess = answer
    (site,) = playground.session.sites
    report = words(playground._report)
    assert (site.verdict, [each.code for each in site.reasons][:1]) == (
        verdict,
        [code][: bool(code)],
    )
    assert not code or code in report
    assert re.search(rf"{status}[^(]*\(observed\)", report)
    assert report.startswith("Right.")
    assert ("this graph" in report and "No curve" not in report) == has_curve
    assert words(playground._story) == GALLERY[name].story
    if "SiLU" in GALLERY[name].story and verdict != "lookalike":
        assert site.label == "SiLU"


def test_report_says_what_fusing_keeps():
    assert "replaces Mul with QuickGelu, and keeps Sigmoid." in Playground("shared_gate")._report


def test_curve_says_what_it_leaves_out():
    assert "without the outer factor up." in words(Playground("gated_value")._report)
    assert "outer factor" not in Playground("silu")._report


def test_an_edit_changes_the_findings_and_drops_the_story():
    playground = Playground("quick_gelu")
    playground.text = playground.text.replace("1.702", "1.5")
    assert playground.session.sites[0].alpha == 1.5
    assert "α = 1.5" in playground._report
    assert playground._story == ""
    playground.pick("glu")
    assert playground.text == GALLERY["glu"].text
    assert "gated-unit" in playground._report


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SILU.replace("Sigmoid(x)", "Sigmoid(x))"), "Line 5: "),
        (SILU.replace("}", ""), "Line 6: "),
        (SILU.replace("Sigmoid", "Sigmod"), "Sigmod"),
        (SILU.replace("Sigmoid(x)", "Sigmoid(z)"), "`z`"),
        (SILU.replace("Mul(x, gate)", "Mul(x)"), "input size 1"),
        (SILU.replace("[2,4] y", "[2,5] y"), "(4) vs (5)"),
        ("model.onnx", "Line 1: "),
        (" \n", "Type a graph"),
        (SILU + " " * LONGEST_TEXT, "20,000 characters"),
    ],
    ids=lambda each: "text" if len(each) > 20 else each,
)
def test_a_slip_is_named_and_keeps_the_last_good_view(text, cause):
    playground = Playground("biased")
    before = view(playground)
    playground.text = text
    assert cause in playground.error
    assert "last valid graph" in playground._error
    assert view(playground) == before
    playground.text = SILU
    assert (playground.error, playground._error, playground._line) == ("", "", 0)
    assert "textbook" in playground._report


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("1.702", "1,2", 4, "`alpha` has 2 values, and its shape holds 1. A comma"),
        ("1.702", "1,702", 4, "decimals take a point"),
        ("float alpha", "float[4] alpha", 4, "`alpha` has 1 value, and its shape holds 4."),
        ("Mul(x, alpha)", "Constant<value = float {1,2}>()", 0, "A constant has 2 values"),
        ("x, gate", "x, Div(one, sum)", 7, "cannot be nested. Give `Div` a line"),
        ("x, gate", "HardSigmoid<alpha = 0.5>(x), x", 7, "Give `HardSigmoid` a line"),
        ("x, gate", "x, 2.0", 7, "not numbers such as 2.0."),
        ("x, gate", "-2, x", 7, "not numbers such as -2."),
        ("y = Mul(x, gate)", '"ééé" = Mul(x, 2.0)', 7, "not numbers such as 2.0."),
        ("Mul(x, gate)", "x * gate", 7, "has no `*`"),
        ("x, gate", "x, -gate", 7, "has no `-`"),
        ("x, gate", "x gate", 7, "Expected `)` before `gate`."),
        ("float[2,4] x", "float32[2,4] x", 2, "`float32` is not a type"),
        ("float[2,4] y", "flaot[2,4] y", 3, "`flaot` is not a type"),
        ("float alpha", "float64 alpha", 4, "`float64` is not a type"),
        ("x, alpha)", "x, alpha", 5, "`)` is missing"),
        ("x, alpha)", "x,  # (a)\n", 5, "`)` is missing"),
        ("] x)", "] x", 2, "`)` is missing"),
        ("17]>", "17]", 1, "`>` is missing"),
        ("\n}", "", 7, "The closing `}` is missing."),
        ("Sigmoid", "HardSigmoid<alpha = 1>", 6, "type float, not int. Write `1.0`."),
        ("Sigmoid", "com.microsoft.QuickGelu<alpha = 2>", 6, "Write `2.0`."),
        ("Sigmoid", "Cast<to = 1.0>", 6, "`to` of `Cast` must be of type int, not float."),
        ("Sigmoid", "sigmoid", 6, "Unknown op `sigmoid`. Did you mean `Sigmoid`?"),
        ("Sigmoid", "SiLU", 6, "Did you mean `Swish`?"),
        ("Sigmoid", "gelu", 6, "Did you mean `Gelu`?"),
        ("Sigmoid", "QuickGelu", 6, "Did you mean `com.microsoft.QuickGelu`?"),
        ("Sigmoid", "com.microsoft.QuikGelu", 6, "Did you mean `com.microsoft.QuickGelu`?"),
        ("Sigmoid", "Swish", 6, "`Swish` needs opset 24, and `opset_import` has 17."),
    ],
)
def test_a_slip_is_explained_on_its_own_line(old, new, line, cause):
    text = GALLERY["quick_gelu"].text.replace("[", '["com.microsoft" : 1, ', 1)
    playground = Playground(text.replace(old, new))
    assert cause in playground.error
    assert playground._line == line


@pytest.mark.parametrize("op", ["com.microsoft.QuickGelu<alpha = 1.0>", "mine.Gate", "mine.Own"])
def test_ops_beyond_the_standard_are_no_slip(op):
    text = SILU.replace("[", '["com.microsoft" : 1, "mine" : 1, ', 1).replace("Sigmoid", op)
    function = '<domain: "mine", opset_import: ["" : 17]> Gate (a) => (b) { b = Sigmoid(a) }'
    assert Playground(text + function).error == ""


def test_text_without_a_brace_is_not_taken_for_a_name():
    assert Playground(SILU.replace("{", "")).error == "Line 5: Expected `{` before `gate`."


@pytest.mark.parametrize(
    ("name", "product", "formula"),
    [
        ("silu", "Mul(gate, gate)", "x * x, where x stands for gate"),
        ("biased", "Mul(shifted, gate)", "x * sigmoid(x), where x stands for shifted"),
        ("biased", "Mul(x, gate)", "x * sigmoid(x + 1)"),
    ],
)
def test_curve_says_which_tensor_x_is(name, product, formula):
    report = Playground(GALLERY[name].text.replace("Mul(x, gate)", product))._report
    assert words(re.search(r'"fx-formula">(.*?)</div>', report)[1]) == formula


def test_alpha_is_shown_in_full():
    text = GALLERY["quick_gelu"].text
    assert "α = 1.702<" in Playground(text)._report
    assert "α = 0.16666667<" in Playground(text.replace("1.702", "0.16666667"))._report


def test_may_start_from_invalid_text():
    playground = Playground("{")
    assert playground.session is None
    assert "Line 1" in repr(playground)
    assert "last valid" not in playground._error


@pytest.mark.parametrize(("source", "cause"), [("sliu", "silu"), (None, "NoneType")])
def test_refuses_what_is_neither_text_nor_a_name(source, cause):
    with pytest.raises(ExplorerError, match=cause):
        Playground(source)


def test_text_as_windows_saves_it():
    assert Playground("\ufeff" + SILU.replace("\n", "\r\n"))._report == Playground(SILU)._report


@given(st.sampled_from(list(GALLERY)), st.data())
def test_no_keystroke_raises_or_breaks_a_part(name, data):
    text = GALLERY[name].text
    at = data.draw(st.integers(0, len(text)))
    typed = data.draw(st.text('xy019-.,()[]{}<>="# \né', max_size=2))
    playground = Playground(text[:at] + typed + text[at + data.draw(st.integers(0, 3)) :] + "#{")
    assert bool(playground.error) != bool(playground._report)
    assert "Unexpected" not in playground._graph + playground._report
    playground.close()


def test_edits_leave_no_widget_or_session_behind():
    playground = Playground()
    first = weakref.ref(playground.session)
    widgets = set(ipywidgets.widgets.widget._instances)
    for name in GALLERY:
        playground.pick(name)
    gc.collect()
    assert set(ipywidgets.widgets.widget._instances) == widgets
    assert first() is None


def test_names_stay_text():
    name = "<b>gate</b> & co"
    playground = Playground(GALLERY["exported_gate"].text.replace("gate", f'"{name}"'))
    assert name in words(playground._report)
    assert "<b>gate" not in playground._graph + playground._report
    playground.text = playground.text.replace("Sigmoid(x)", 'Sigmoid("<i>z</i>")')
    assert "<i>z</i>" in words(playground._error)


def test_many_sites_and_none():
    nodes = [f"g{n} = Sigmoid(x{n}) x{n + 1} = Mul(x{n}, g{n})" for n in range(MOST_SITES + 2)]
    body = f"x0 = Relu(x) {' '.join(nodes)} y = Relu(x{len(nodes)})"
    playground = Playground(f"{SILU.partition('{')[0]}{{ {body} }}")
    assert playground._report.count("fx-finding") == MOST_SITES
    assert "And 2 more sites" in playground._report
    playground.text = SILU.replace("Sigmoid", "Neg").replace("Mul", "Add")
    assert "No candidate" in playground._report


def test_quiz_gives_nothing_away_until_a_guess():
    playground = Playground("glu", quiz=True)
    shown = words(playground._story + playground._graph + playground._report)
    assert not re.search("look-alike|gated|unit", shown, re.IGNORECASE)
    assert all(text in shown for text in GUESSES.values())
    playground.guess = "clean"
    assert words(playground._report).startswith(f"Not quite. {GUESSES['never']}")
    assert "look-alike" in words(playground._graph)
    playground.text = SILU
    assert words(playground._report).startswith("Verdict")
