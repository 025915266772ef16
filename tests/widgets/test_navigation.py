import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import explorer
from explorer.drawing.views import MOST_NODES
from tests.drawing.models import fan, layers
from tests.support import case, graph
from tests.widgets.driving import commands, example, send, svg, text, titles


def test_it_opens_on_the_first_site_and_a_small_model_is_whole():
    assert len(titles(explorer.explore(layers([1.702] * 10)))) == 42
    large = explorer.explore(layers([1.702] * 500))
    assert large.selected_site == "y0"
    assert 'data-site="y0"' in svg(large)
    assert len(titles(large)) < 30


def test_residual_edges_do_not_pull_in_far_blocks():
    boxes = example("efficientnet.onnx").picture().scene.boxes
    assert not [
        key for key in boxes if key.startswith(("n:/blocks/blocks.2", "n:/blocks/blocks.3"))
    ]


def test_follow_widen_and_back():
    widget = explorer.explore(layers([1.702] * 100))
    first = titles(widget)
    send(widget, *commands(svg(widget), "follow")[0])
    followed = titles(widget)
    send(widget, "widen")
    assert len(first) < len(followed) < len(titles(widget))
    send(widget, "back")
    assert titles(widget) == followed
    send(widget, "back")
    assert titles(widget) == first


def test_following_a_wide_fan_reaches_every_reader_in_bounded_views():
    widget, seen = explorer.explore(fan(200)), set()
    for _ in range(40):
        boxes = widget.picture().scene.boxes
        assert sum(box.shape == "op" for box in boxes.values()) <= MOST_NODES
        seen.update(key for key in boxes if key.startswith("n:relu"))
        send(widget, *boxes["to:y"].command)
    assert len(seen) == 200


@pytest.mark.parametrize("name", ["inside_if", "inside_function"])
def test_stepping_out_of_a_subgraph_and_in_again(name):
    widget = explorer.explore(case(name))
    assert "Sigmoid" in titles(widget)
    send(widget, *commands(widget._graphbar, "leave")[0])
    assert "Sigmoid" not in titles(widget)
    assert "1 site" in text(svg(widget))
    send(widget, *commands(svg(widget), "enter")[0])
    assert "Sigmoid" in titles(widget)


def test_shape_arithmetic_is_folded_until_asked_for():
    body = "s = Shape(x) back = Gather(s, order) y = Reshape(x, back)"
    widget = explorer.explore(
        graph(body, "(float[a,b] x) => (float[b,a] y)", "int64[2] order = {1,0}")
    )
    assert titles(widget) == ["Reshape", "x", "y"]
    assert "‹shape›" in svg(widget)
    send(widget, "fold_shapes", False)
    assert titles(widget) == ["Shape", "Gather", "Reshape", "x", "y"]


def test_select_and_highlight_from_python():
    widget = explorer.explore(layers([1.702] * 100))
    seen = []
    widget.observe(lambda change: seen.append(change.new), "selected_site")
    widget.select("y70")
    assert widget.selection is widget.session.site("y70")
    widget.selected_node = "/layers.3/Relu"
    assert "Outputs" in text(widget._panel)
    widget.selected_site = "y5"
    assert (seen, widget.selected_node) == (["y70", None, "y5"], None)
    widget.highlight(widget.session.site("y90"))
    assert widget.highlighted == widget.session.site("y90").nodes
    assert svg(widget).count(" lit") == 3
    for bad in (lambda: widget.select("nope"), lambda: setattr(widget, "selected_site", "nope")):
        with pytest.raises(explorer.ExplorerError, match="nope"):
            bad()
    assert widget.selected_site == "y5"


def test_pieces_of_one_session_are_linked_and_others_are_not():
    session = explorer.load(layers([1.702] * 30))
    view, sites = explorer.GraphView(session), explorer.SiteList(session)
    other = explorer.explore(layers([1.702] * 30))
    send(sites, "select_site", "y20")
    assert 'data-site="y20"' in svg(view)
    assert (explorer.NumericsPlot(session).selected_site, other.selected_site) == ("y20", "y0")
    view.close()
    send(sites, "select_site", "y2")
    assert (view.selected_site, sites.selected_site) == ("y20", "y2")


@pytest.mark.parametrize(
    "name", ["missed_matches.onnx", "llama.onnx", "clip_mlp.mlir", "clip_mlp.mlpackage"]
)
@settings(max_examples=6)
@given(random=st.randoms(use_true_random=True))
def test_no_run_of_clicks_breaks_the_widget(name, random):
    widget = example(name)
    slow = {"save", "check", "measure", "ask_reproducer", "copy", "export"}
    for _ in range(30):
        parts = [svg(widget), widget._graphbar, widget._toolbar, widget._heading, widget._panel]
        # Fields and menus would need a value.
        part = widget._dialog or random.choice(parts)
        tags = [each for each in part.split("<") if not each.startswith(("select", "input"))]
        usable = [each for each in commands("<".join(tags)) if each[0] not in slow]
        send(widget, *random.choice(usable or [["step", 1]]))
        assert "Unexpected" not in widget._status + widget._panel + svg(widget)
        assert svg(widget).startswith("<svg")


def test_search_follows_the_decisions():
    widget = explorer.explore(layers([1.702] * 2))
    assert widget.search("QuickGelu") == []
    widget.session.apply("y1")
    assert widget.search("QuickGelu") == ["/layers.1/act/Mul_1"]
    assert "QuickGelu" in text(widget._hits)
    assert widget.search("sigmoid") == ["/layers.0/act/Sigmoid"]
    widget.session.apply("y0")
    assert (text(widget._hits), widget.highlighted) == ("0 nodesClear", ())
    widget.session.reset(widget.session.sites)
    assert len(widget.highlighted) == 2
    widget.highlight("y0")
    widget.session.reject("y1")
    assert (widget._hits, widget.highlighted) == ("", widget.session.site("y0").nodes)


def test_modules_that_only_metadata_names_are_searched_and_shown(models):
    widget = explorer.explore(models / "clip_text_narrow.dynamo.onnx")
    (found,) = widget.search("layers.3.mlp sigmoid")
    widget.select(found)
    assert "layers.3.mlp.activation_fn" in text(widget._panel)


def test_a_node_that_a_decision_took_away_says_so():
    widget = explorer.explore(layers([1.702]))
    widget.select("/layers.0/act/Sigmoid")
    assert "original model" not in text(widget._panel)
    widget.session.apply("y0")
    assert "original model" in text(widget._panel)


def test_with_nothing_selected_the_graphs_own_tensors_are_shown():
    widget = explorer.explore(graph("y = Relu(x)", "(float[a,7] x) => (float[a,7] y)"))
    assert text(widget._panel).count("float32[a,7]") == 2
    send(widget, *commands(widget._panel, "select_node")[0])
    assert "Relu" in text(widget._heading)


def test_a_piece_takes_its_first_selection_as_any_widget_takes_a_trait():
    view = explorer.GraphView(explorer.load(layers([1.702] * 30)), selected_site="y20")
    assert view.selection.id == "y20"
    assert 'data-site="y20"' in svg(view)


def test_the_strip_is_shaded_from_end_to_end_when_all_is_on_show():
    assert json.loads(explorer.explore(layers([1.702]))._place)["span"] == [0, 1]
