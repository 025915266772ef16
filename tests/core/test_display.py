import explorer
from tests.core.spell import spell

HOSTILE = '<img src=x onerror="alert(1)">\x1b[2J\n'


def test_names_stay_text_in_every_form():
    model = spell("s = Sigmoid(x); y = x * s", outputs=("y", "s"))
    model.graph.name = model.graph.node[0].name = HOSTILE
    model.graph.node[1].output[0] = model.graph.output[0].name = HOSTILE
    session = explorer.load(model)
    for shown in (session, session.sites, session.sites[0]):
        assert "&lt;img" in shown._repr_html_()
        assert "<img" not in shown._repr_html_()
        assert "\\x1b" in repr(shown)
        assert "\x1b" not in repr(shown)


def test_records_hold_the_public_fields():
    (record,) = explorer.load(spell("x * Sigmoid(2 * x)")).sites.to_records()
    assert record == {
        "id": "y",
        "activation": "swish",
        "alpha": 2,
        "verdict": "textbook",
        "nodes": ["Mul:t0", "Sigmoid:t1", "Mul:y"],
        "reasons": [],
        "decision": None,
    }
