"""The toolbar, the graph's bar, search results, the status line and dialogs."""

from __future__ import annotations

from explorer.display import counted
from explorer.drawing.markup import Command, Markup, join, prose, shorten, tag
from explorer.widgets.panels.controls import button, choice, menu, row
from explorer.widgets.work import Job
from explorer.widgets.workspace import Workspace

_MOST_HITS = 50
_MOST_NOTES = 4
_MOST_FUNCTIONS = 500


def toolbar(space: Workspace) -> Markup:
    session, model = space.session, space.session.model
    more = {"repair_all": "Repair all", "lower_all": "Lower all", "ask_decisions": "Save decisions"}
    return join(
        tag("strong.fx-name", model.name, title=model.path),
        len(model.targets) > 1 and choice("Target", model.targets, session.target, "target"),
        button("Apply all", "apply_all", style="fx-primary", hint="Fuse every exact site"),
        menu("More", more, "run"),
        button("Undo", "undo", hint="Undo (U)", enabled=session.can_undo),
        button("Redo", "redo", hint="Redo (Shift+U)", enabled=session.can_redo),
        button("Check", "check", hint="Compare the numerics with the original's"),
        button("Save", "ask_model", hint="Write the model with its decisions"),
    )


def graph_bar(space: Workspace) -> Markup:
    navigator, graphs = space.navigator, space.session.model.graphs
    view = navigator.view
    fold = tag(
        "button",
        "Shapes",
        do=("fold_shapes", not view.fold_shapes),
        type="button",
        title="Draw the arithmetic on shapes, or fold it away",
        aria_pressed=str(not view.fold_shapes).lower(),
    )
    scopes = {str(at): shorten(each.id or "main", 40) for at, each in enumerate(graphs)}
    leave = f"↑ {shorten(view.graph.id, 18)}"
    return join(
        button("‹ Back", "back", hint="The view before (B)", enabled=bool(navigator.trail)),
        button("Overview", "overview", hint="The whole graph, by module (O)"),
        button("Widen", "widen", hint="More neighbours (W)", enabled=bool(view.nodes)),
        fold,
        1 < len(graphs) <= _MOST_FUNCTIONS and menu("Functions", scopes, "open_graph"),
        view.graph is not graphs[0] and button(leave, "leave", hint=f"Leave {view.graph.id}"),
        menu("Export", {"svg": "SVG", "png": "PNG", "dot": "Graphviz DOT"}, "export"),
    )


def hits(space: Workspace) -> Markup:
    query, found = space.findings.query, space.findings.hits
    if not query:
        return join()
    patch = space.session.draft.patch
    shown = f", first {_MOST_HITS} listed" if len(found) > _MOST_HITS else ""
    return join(
        row(
            tag("span.fx-faint", counted(len(found), "node"), shown), button("Clear", "search", "")
        ),
        (
            tag(
                "button.fx-hit",
                tag("b", shorten((patch.current(node) or [node])[-1].op, 30)),
                f" {shorten(node.id, 44)}",
                do=("select_node", node.id),
                type="button",
            )
            for node in found[:_MOST_HITS]
        ),
    )


def status(space: Workspace) -> Markup:
    message = space.message
    notes = list(message.notes[:_MOST_NOTES])
    if len(message.notes) > _MOST_NOTES:
        notes.append(f"And {counted(len(message.notes) - _MOST_NOTES, 'more note')}.")
    return join(
        _running(space.clicks.job, "stop_click"),
        _running(space.job, "stop"),
        bool(message.text) and tag(f"div.fx-{message.tone or 'plain'}", prose(message.text)),
        (tag("div.fx-warning", prose(each)) for each in notes),
    )


def _running(job: Job | None, stop: str) -> Markup | None:
    if job is None or job.is_over:
        return None
    stage = f": {job.stage}" if job.stage else "…"
    control = button("Stopping…" if job.is_stopping else "Stop", stop, enabled=not job.is_stopping)
    return row(tag("progress", value=job.fraction), control, tag("span", job.title, stage))


def dialog(title: str, *content: object, verb: str, command: Command, safe: bool = False) -> Markup:
    """Submitting it sends the command with its fields' values. If `safe`, Enter cancels."""
    cancel = tag("button", "Cancel", do=("dismiss",), type="button", data_first=safe)
    buttons = row(cancel, tag("button.fx-primary", verb, type="submit"))
    return tag("form", tag("h3", title), *content, buttons, do=command, role="dialog")
