import io
from xml.etree import ElementTree

import pygraphviz
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import explorer
from explorer.drawing import Picture, site_svg
from explorer.drawing.markup import tag
from explorer.drawing.scene import Box, Scene
from explorer.drawing.side_by_side import side_by_side
from tests.drawing.models import HOSTILE, hostile, layers
from tests.support import ANSWERS, case, graph

SVG = "{http://www.w3.org/2000/svg}"


def texts(svg):
    return ["".join(text.itertext()) for text in ElementTree.fromstring(svg).iter(f"{SVG}text")]


def marked(svg):
    return {each.get("data-site") for each in ElementTree.fromstring(svg).iter()} - {None}


@pytest.mark.filterwarnings("ignore::explorer.ExplorerWarning")
@pytest.mark.parametrize("name", ANSWERS)
def test_every_site_is_marked_before_and_after_fusing(name):
    session = explorer.load(case(name))
    for _ in range(2):
        for site in session.sites:
            assert marked(site_svg(session, site)) == {site.id}
        session.apply_all()


def test_an_applied_site_is_drawn_as_its_fused_op_and_states_are_in_words():
    session = explorer.load(layers([1.702]))
    before = texts(site_svg(session, "y0"))
    assert {"Sigmoid", "B = 1.702", "2×4", "● QuickGELU · textbook"} <= set(before)
    session.apply("y0")
    after = texts(site_svg(session, "y0"))
    assert {"QuickGelu", "alpha = 1.702", "✓ QuickGELU · applied"} <= set(after)
    assert "Sigmoid" not in after


def test_a_shared_sigmoid_stays_in_the_picture():
    session = explorer.load(case("sigmoid_fanout"))
    with pytest.warns(explorer.ExplorerWarning):
        session.apply(session.sites[0])
    assert {"Sigmoid", "QuickGelu"} <= set(texts(site_svg(session, session.sites[0])))


def test_hostile_names_stay_text_in_every_export():
    picture = explorer.explore(hostile()).picture()
    tags = {each.tag.removeprefix(SVG) for each in ElementTree.fromstring(picture.to_svg()).iter()}
    assert tags <= {"svg", "style", "g", "rect", "path", "text", "tspan", "title"}
    assert set(HOSTILE[:3]) <= marked(picture.to_svg())
    drawn = pygraphviz.AGraph(string=picture.to_digraph().source).draw(format="svg", prog="dot")
    assert 'a"b\\n' in texts(drawn)
    assert any(text.startswith("back\\slash") for text in texts(drawn))


@given(st.text(alphabet='<>"\\&;Nnl{}|amp', min_size=1, max_size=12))
def test_graphviz_draws_any_name_as_it_is(name):
    picture = Picture(Scene({"key": Box("key", "op", name)}))
    drawn = pygraphviz.AGraph(string=picture.to_digraph().source).draw(format="svg", prog="dot")
    assert texts(drawn) == [name]


@given(st.text())
def test_any_text_survives_as_content_and_as_an_attribute(text):
    element = ElementTree.fromstring(tag("p", text, title=text))
    assert len(element) == 0
    assert len(element.get("title")) == len(element.text or "") == len(text)
    if text.isprintable():
        assert element.get("title") == text


@pytest.mark.parametrize(("theme", "paper"), [("light", (247, 248, 250)), ("dark", (23, 25, 29))])
def test_png_is_the_view_in_its_theme(theme, paper):
    image = Image.open(io.BytesIO(explorer.explore(layers([1])).picture(theme).to_png()))
    assert image.convert("RGB").getpixel((0, 0)) == paper
    assert (0xA0, 0x43, 0x2E) in {colour for _, colour in image.convert("RGB").getcolors(2**20)}


def test_export_goes_by_the_suffix(tmp_path):
    widget = explorer.explore(layers([1]))
    assert marked(widget.export(tmp_path / "é view.SVG").read_text("utf-8")) == {"y0"}
    assert widget.export(tmp_path / "view.dot").read_text("utf-8").startswith("digraph")
    with pytest.raises(explorer.ExplorerError, match="svg, png, dot"):
        widget.export(tmp_path / "view.gif")
    with pytest.raises(explorer.ExplorerError, match="Cannot write"):
        widget.export(tmp_path / "absent" / "view.svg")


def test_a_model_with_no_nodes_is_drawn():
    widget = explorer.explore(graph("", "(float[2] x) => (float[2] x)"))
    assert texts(widget.picture().to_svg()) == ["x"]


def test_a_comparison_draws_each_kind_of_site_once():
    before = layers([1.702] * 6)
    after = explorer.load(before)
    after.apply(after.sites[1:])
    rows = ElementTree.fromstring(side_by_side(explorer.compare(before, after))).findall(
        ".//tbody/tr"
    )
    assert [row.find("td/b").text for row in rows] == [
        "1 × QuickGELU: left",
        "5 × QuickGELU: fused",
    ]
    assert ["QuickGelu" in "".join(row[2].itertext()) for row in rows] == [False, True]
