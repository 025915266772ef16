"""The inspector: what is selected, the tabs, and the open tab's panel."""

from __future__ import annotations

from collections.abc import Callable

from explorer.drawing.markup import Markup, join, tag
from explorer.widgets.panels import backend, node, partitions, results, site
from explorer.widgets.workspace import Workspace


def _details(space: Workspace) -> Markup:
    chosen_site, chosen_node = space.navigator.site, space.navigator.node
    if not (chosen_site or chosen_node):
        return node.graph_panel(space.navigator.view.graph)
    named = chosen_site and chosen_node and node.heading(chosen_node)
    patch = space.session.draft.patch
    return join(
        chosen_node and tag("div.fx-node", named, node.panel(chosen_node, patch)),
        chosen_site and site.panel(space, chosen_site),
    )


TABS: dict[str, tuple[str, Callable[[Workspace], Markup]]] = {
    "site": ("Details", _details),
    "backend": ("Backend", backend.panel),
    "partitions": ("Partitions", partitions.panel),
    "check": ("Results", results.check_panel),
    "python": ("Python", results.python_panel),
}


def heading(space: Workspace) -> Markup:
    chosen_site, chosen_node = space.navigator.site, space.navigator.node
    if chosen_site:
        title = site.heading(chosen_site)
    elif chosen_node:
        title = node.heading(chosen_node)
    else:
        title = tag("h3", "Nothing selected" if space.session.sites else "No candidates found")
    tabs = (
        tag(
            "button",
            label,
            do=("choose", "tab", name),
            type="button",
            role="tab",
            aria_selected=str(name == space.choices.tab).lower(),
        )
        for name, (label, _) in TABS.items()
        if name != "partitions" or space.session.model.format == "onnx"
    )
    return join(title, tag("div.fx-tabs", tabs, role="tablist"))


def panel(space: Workspace) -> Markup:
    return TABS[space.choices.tab][1](space)
