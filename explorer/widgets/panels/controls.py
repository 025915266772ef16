"""The controls that panels are made of."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from explorer.drawing.markup import Command, Markup, prose, tag
from explorer.recognise.sites import Reason
from explorer.widgets.work import explain


def button(
    label: str, *command: object, style: str = "", hint: str | None = None, enabled: bool = True
) -> Markup:
    return tag(
        f"button.{style}", label, do=command, type="button", title=hint, disabled=not enabled
    )


def choice(label: str, options: Iterable[str], chosen: str, *command: object) -> Markup:
    """Sends the command with the chosen option as its last argument."""
    items = (tag("option", each, value=each, selected=each == chosen) for each in options)
    return tag("label", tag("span", label), tag("select", items, do=command, aria_label=label))


def menu(label: str, options: Mapping[str, str], *command: object) -> Markup:
    """A list of actions that looks like one button. `options` maps a value to its words."""
    items = (tag("option", text, value=value) for value, text in options.items())
    heading = tag("option", label, value="", hidden=True)
    return tag("select.fx-menu", heading, items, do=command, aria_label=label)


def entry(label: str, value: str, hint: str, *command: object) -> Markup:
    field = tag("input", do=command, value=value, placeholder=hint, spellcheck="false")
    return tag("label", tag("span", label), field)


def row(*children: object) -> Markup:
    return tag("div.fx-row", *children)


def section(title: str, *children: object) -> Markup:
    return tag("section", tag("h4", title), *children)


def note(message: str, tone: str = "faint") -> Markup:
    return tag(f"p.fx-{tone}", prose(message))


def waiting(what: str) -> Markup:
    return tag("p.fx-faint.fx-waiting", f"{what}…")


def link(label: object, command: Command) -> Markup:
    return tag("button.fx-link", label, do=command, type="button")


def table(rows: Iterable[Iterable[object]]) -> Markup:
    return tag("table", (tag("tr", (tag("td", cell) for cell in cells)) for cells in rows))


def reasons(found: Iterable[Reason]) -> list[Markup]:
    """A click on one highlights the nodes at fault."""
    return [
        tag(
            "button.fx-reason",
            tag("span.fx-code", reason.code),
            tag("span", prose(reason.message)),
            tag("span.fx-faint", prose(reason.help)),
            do=("highlight", reason.nodes),
            type="button",
            title="Show these nodes in the graph",
        )
        for reason in found
    ]


def guarded(make: Callable[[], Markup]) -> Markup:
    """A part that cannot be made says why, and leaves the rest of its panel standing."""
    try:
        return make()
    except Exception as error:
        return note(explain(error), "bad")
