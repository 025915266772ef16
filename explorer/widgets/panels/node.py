"""The details of the selected node."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from explorer.drawing import labels
from explorer.drawing.markup import Markup, join, shorten, tag
from explorer.graph import Graph, Node, Value
from explorer.patch import Patch
from explorer.widgets.panels.controls import link, note, row, section, table

_MOST_VALUES = 40
_MOST_LINKS = 6
_LARGEST_CONSTANT = 64


def heading(node: Node) -> Markup:
    domain = bool(node.domain) and tag("span.fx-faint", node.domain)
    return join(row(tag("h3", node.op), domain), tag("div.fx-id", node.id))


def panel(node: Node, patch: Patch) -> Markup:
    attributes = [
        (name, tag("code", shorten(labels.value_text(value), 400)))
        for name, value in labels.attributes_of(node).items()
    ]
    module = ".".join(node.graph.module_of(node))
    return join(
        patch.current(node) != (node,)
        and note("As in the original model: a decision replaced it."),
        bool(module) and section("Module", tag("div.fx-id", module)),
        bool(attributes) and section("Attributes", table(attributes)),
        _values("Inputs", node.inputs, lambda at: labels.input_name(node, at)),
        _values("Outputs", node.outputs),
    )


def graph_panel(graph: Graph) -> Markup:
    return join(
        note("Click a node for its details."),
        _values("Inputs", graph.inputs),
        _values("Outputs", graph.outputs, lambda _: ""),
    )


def _values(
    title: str, values: Sequence[Value], role: Callable[[int], str] | None = None
) -> Markup:
    rest = len(values) - _MOST_VALUES
    listed = (
        _value(value, role(at) if role else None) for at, value in enumerate(values[:_MOST_VALUES])
    )
    return join(bool(values) and section(title, listed, rest > 0 and note(f"And {rest:,} more.")))


def _value(value: Value, role: str | None) -> Markup:
    """A value with a `role` links to its producer. Any other links to its readers."""
    constant = value.constant
    if role is not None:
        others = [value.producer] if value.producer and not constant else []
    else:
        others = list(dict.fromkeys(value.consumers))
    arrow = "to" if role is None else "from"
    links = (
        link(f"{arrow} {shorten(other.op, 30)}", ("select_node", other.id))
        for other in others[:_MOST_LINKS]
    )
    is_small = constant and constant.size <= _LARGEST_CONSTANT
    return tag(
        "div.fx-value",
        tag("div.fx-id", role and tag("b", f"{role} "), value.name),
        row(
            tag("code", value.type),
            links,
            len(others) > _MOST_LINKS and f"and {len(others) - _MOST_LINKS:,} more",
            value.is_output and "graph output",
        ),
        constant and bool(is_small) and tag("code", labels.constant_text(constant, constant.size)),
    )
