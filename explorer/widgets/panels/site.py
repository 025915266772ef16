"""The selected site: its decision, its formula, before and after, reasons and numerics."""

from __future__ import annotations

from collections.abc import Iterator

from explorer.drawing import labels
from explorer.drawing.markup import Markup, join, prose, tag
from explorer.drawing.picture import site_alone
from explorer.drawing.svg import render
from explorer.patch import Edit, Patch
from explorer.recognise.activations import ACTIVATIONS
from explorer.recognise.lookalikes import where_x_is
from explorer.recognise.sites import Action, Site
from explorer.widgets.panels import controls, partitions
from explorer.widgets.panels.controls import button, guarded, note, row, section
from explorer.widgets.workspace import Workspace


def heading(site: Site) -> Markup:
    states = filter(None, (site.verdict, site.decision))
    badges = [
        tag(f"span.fx-badge.s-{state}", f"{labels.SIGNS[state]} {labels.verdict_text(state)}")
        for state in states
    ]
    alpha = site.alpha is not None and tag("span.fx-faint", f"α = {site.alpha:.7g}")
    title = "Another function" if site.verdict == "lookalike" else site.label
    return join(
        row(tag("h3", title), alpha, badges), tag("div.fx-id", site.id), row(_actions(site))
    )


def _actions(site: Site) -> Iterator[Markup]:
    def action(label: str, verb: str, done: Action, hint: str, style: str = "") -> Markup:
        enabled = site.decision != done
        return button(label, "decide", verb, site.id, style=style, hint=hint, enabled=enabled)

    if site.verdict == "fused":
        yield action("Lower", "lower", "lowered", "Split into standard ops", "fx-primary")
    elif site.verdict != "lookalike":
        yield action("Apply", "apply", "applied", "Fuse this site (A)", "fx-primary")
    yield action("Reject", "reject", "rejected", "Leave it as it is (R)")
    if site.verdict in ("disguised", "approximate"):
        hint = "Respell as the textbook pattern"
        yield button(
            "Repair", "ask_repair", site.id, hint=hint, enabled=site.decision != "repaired"
        )
    if site.decision:
        yield button("Reset", "decide", "reset", site.id, hint="Make undecided again")
    if site.match:
        others = {name: each.title for name, each in ACTIVATIONS.items() if name != site.activation}
        if "swish" in others:
            others["swish"] = "QuickGELU"
        yield controls.menu("Substitute", others, "ask_substitute", site.id)


def panel(space: Workspace, site: Site) -> Markup:
    odd = space.grouping[1].get(site)
    changeable = site.verdict != "lookalike"
    is_mlir = space.session.model.format == "mlir" and site.verdict != "fused"
    x = site.x
    return join(
        x and tag("div.fx-formula", site.formula, tag("span.fx-faint", prose(where_x_is(x)))),
        odd and note(f"The odd one out. {odd}", "warning"),
        changeable
        and bool(space.choices.provider)
        and guarded(lambda: partitions.cost(space, site)),
        controls.reasons(site.reasons),
        changeable and guarded(lambda: change(space, site, space.session.preview(site))),
        changeable and is_mlir and row(button("FileCheck test", "ask_filecheck", site.id)),
        site.match and section("Numerics", guarded(lambda: numerics(space))),
    )


def change(space: Workspace, site: Site, edit: Edit) -> Markup:
    draft = space.session.draft
    is_taken = draft.edits.get(site.id) is edit
    sides = {"Before": Patch(), "After": draft.patch if is_taken else Patch([edit])}
    figures = (
        tag("figure", tag("figcaption", title), render(site_alone(site, patch)))
        for title, patch in sides.items()
    )
    diff = space.session.model.text_diff(edit)
    return join(tag("div.fx-sides", figures), diff is not None and _diff(diff))


def _diff(text: str) -> Markup:
    tones = {"+": "fx-added", "-": "fx-removed"}
    return tag("pre", (tag(f"div.{tones.get(line[:1], '')}", line) for line in text.splitlines()))


def numerics(space: Workspace) -> Markup:
    site = space.navigator.site
    if site is None or site.match is None:
        return note("Select an activation to see its curve and its error.")
    session, edit = space.session.snapshot(), space.session.preview(site)
    checked = space.findings.check[0].sites if space.findings.check else ()
    seen = next((each.seen for each in checked if each.id == site.id), None)

    def plot() -> Markup:
        from explorer.drawing.plots import sweep_svg
        from explorer.numerics import sweep

        result = sweep(session.model, site, edit)
        return join(
            tag("div.fx-plot", Markup(sweep_svg(result, seen))),
            note(result.summary, "plain" if result.agrees else "warning"),
            map(note, result.notes),
        )

    return space.later.get((edit, seen), plot, lasting=True) or controls.waiting("Sweeping")
