import re
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import explorer
from explorer.drawing.plots import line_plot, sweep_svg
from tests.support import case


def texts(svg):
    return [each.text for each in ElementTree.fromstring(svg).findall("{*}text")]


def points(svg):
    curves = [each for each in ElementTree.fromstring(svg).findall("{*}path") if each.get("fill")]
    pairs = re.findall(r"[ML](\S+) ([^MLh]+)", curves[0].get("d"))
    return np.array(pairs, float).reshape(-1, 2)


def test_a_sweep_has_its_legend_and_the_real_range():
    session = explorer.load(case("float16"))
    svg = sweep_svg(session.sweep(session.sites[0]), seen=(-2.5, 3))
    legend = {"before", "after", "before, rounding each op (predicted)"}
    assert legend | {"real activations, −2.5 to 3"} <= set(texts(svg))
    assert len(svg) < 40_000


def test_labels_stay_text():
    assert "<script>" in texts(line_plot([0, 1], {"<script>": [0, 1]}, title='"&'))


def test_thinning_keeps_a_single_spike():
    y = np.zeros(100_000)
    y[50_001] = 1
    drawn = points(line_plot(np.arange(y.size), {"y": y}))
    assert len(drawn) < 1000 and np.ptp(drawn[:, 1]) > 100


@given(st.lists(st.floats(width=32), min_size=2, max_size=40), st.booleans())
def test_any_values_stay_inside_the_picture(y, log):
    svg = line_plot(np.arange(len(y)), {"y": y}, log=log)
    size = np.array(ElementTree.fromstring(svg).get("viewBox").split()[2:], float)
    assert ((points(svg) >= 0) & (points(svg) <= size)).all()


@pytest.mark.parametrize(("x", "y"), [([1, 1], [0, 1]), ([0, 1], [0, 1, 2])])
def test_bad_data_is_refused(x, y):
    with pytest.raises(explorer.ExplorerError):
        line_plot(x, {"y": y})
