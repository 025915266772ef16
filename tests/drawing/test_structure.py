"""The overview's groups, the families of sites, and search."""

from graphlib import TopologicalSorter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import explorer
from explorer.drawing.atlas import Atlas
from explorer.drawing.families import group_sites
from explorer.drawing.outline import Group, Outline
from explorer.drawing.views import MOST_NODES
from tests.drawing.models import layers, model, op


def outline_of(source):
    session = explorer.load(source)
    graphs = session.model.graphs
    return session, Outline(Atlas(graphs, session.sites), graphs[0], True)


def test_groups_follow_modules_and_count_their_sites():
    _, outline = outline_of(layers([1.702] * 12))
    assert [(group.title, len(group.sites)) for group in outline.root.children] == [
        (f"layers.{at}", 1) for at in range(12)
    ]


@given(st.integers(1, 150), st.booleans(), st.randoms())
def test_any_expansion_is_bounded_and_holds_each_node_once(count, named, random):
    session, outline = outline_of(layers([1.702] * count, named))
    expanded = outline.first_expanded()
    for key in random.choices(list(outline.groups), k=12):
        expanded = outline.expanding(expanded, key)
    items = outline.visible(expanded)
    parts = [item.nodes if isinstance(item, Group) else [item] for item in items]
    assert len(items) <= MOST_NODES
    assert [node for part in parts for node in part] == session.model.graphs[0].nodes
    for site in session.sites:
        assert len({outline.parent[node] for node in site.members}) == 1


def test_a_module_that_is_called_again_makes_no_circle():
    names = [f"/{'ab'[at // 3 % 2]}/Relu_{at}" for at in range(60)]
    nodes = [op("Relu", [f"t{at - 1}" if at else "x"], f"t{at}", n) for at, n in enumerate(names)]
    scene = explorer.explore(model(nodes, ["t59"])).picture().scene
    order = TopologicalSorter()
    for link in scene.links:
        order.add(link.target, link.source)
    assert len(list(order.static_order())) == 22


def test_equal_sites_are_one_family_and_the_odd_one_is_flagged():
    session = explorer.load(layers([1.702] * 7 + [1.6] + [1.702] * 4))
    families, odd = group_sites(session.sites)
    assert [family.title for family in families] == [
        "11 × QuickGELU in layers.*.act",
        "1 × Swish in layers.*.act",
    ]
    assert [site.id for site in odd] == ["y7"]
    assert "1.6" in odd[session.site("y7")]


def test_two_even_families_have_no_odd_one():
    assert group_sites(explorer.load(layers([1.702, 1.5] * 6)).sites)[1] == {}


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("SIGMOID", ["/layers.0/act/Sigmoid", "/layers.1/act/Sigmoid"]),
        ("layers.1 relu", ["/layers.1/Relu"]),
        ("gate0", ["/layers.0/act/Sigmoid"]),
        ("1.702", ["/layers.0/act/Mul"]),
        ("1.70", ["/layers.0/act/Mul"]),
        ("1.5", ["/layers.1/act/Mul"]),
        ("[]", ["/layers.0/act/Mul", "/layers.1/act/Mul"]),
        ("2", []),
        ("2x5", []),
        ("(", []),
        (" ", []),
    ],
)
def test_search(query, found):
    widget = explorer.explore(layers([1.702, 1.5]))
    assert widget.search(query) == found == list(widget.highlighted)


@pytest.mark.parametrize("query", ["[2, 4]", "2x4", "2×4", "*x4"])
def test_search_by_shape(query):
    assert len(explorer.explore(layers([1.702])).search(query)) == 4


def test_real_exports_are_grouped_by_their_modules(models):
    for name, title in {
        "llama_80l_narrow.ts.onnx": "80 × SiLU in model.layers.*.mlp.act_fn",
        "smollm2_135m.dynamo.onnx": "30 × SiLU in model.model.layers.*.mlp.act_fn",
    }.items():
        families, odd = group_sites(explorer.load(models / name).sites)
        assert ([family.title for family in families], odd) == ([title], {})
