"""The numerics check, the timings, and the decisions as Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from explorer.drawing.markup import Markup, join, shorten, tag
from explorer.errors import ExplorerError
from explorer.recognise.sites import Site
from explorer.session import Session
from explorer.widgets.panels.controls import button, entry, link, note, row, section, table
from explorer.widgets.workspace import OVERTAKEN, Workspace, state_of

if TYPE_CHECKING:
    from explorer.numerics import Check, OutputCheck, SiteCheck

# The worst comes first.
TONES = {"failed": "bad", "not checked": "warning", "passed": "good"}
_MOST_ROWS = 30


def check_panel(space: Workspace) -> Markup:
    site = space.navigator.site
    can_time = site is not None and site.match is not None
    return join(
        row(
            entry("Inputs", space.choices.inputs, "seeded samples, or a .npz", "choose", "inputs"),
            button("Run check", "check"),
        ),
        _check(space),
        section(
            "Does it help?",
            row(
                site and can_time and button("Time this site", "measure", site.id),
                button("Time the model", "measure"),
            ),
            can_time and _timing(space, site),
            _timing(space, None),
        ),
        space.findings.check and _tables(space.findings.check[0]),
    )


def _check(space: Workspace) -> Markup:
    if space.findings.check is None:
        return note("Runs the original and the decided model, and compares them.")
    check, state = space.findings.check
    is_stale = state != state_of(space.session.draft)
    return join(
        is_stale and note(OVERTAKEN, "warning"),
        tag(f"p.fx-verdict.fx-{'faint' if is_stale else TONES[check.status]}", check.summary),
        bool(check.engine) and note(f"Ran on {check.engine}, with {check.inputs}.", "plain"),
        map(note, check.notes),
    )


def _tables(check: Check) -> Markup:
    outputs = [(each, tag("code", shorten(each.name, 40))) for each in check.outputs]
    sites = [(each, link(shorten(each.id, 40), ("select_site", each.id))) for each in check.sites]
    return join(_table("Outputs", outputs), _table("Sites", sites))


def _table(title: str, named: Sequence[tuple[OutputCheck | SiteCheck, Markup]]) -> Markup:
    worst_first = sorted(named, key=lambda pair: list(TONES).index(pair[0].status))
    rows = (
        (
            tag(f"span.fx-{TONES[each.status]}", each.status),
            (name, tag("div.fx-faint", each.detail)),
        )
        for each, name in worst_first[:_MOST_ROWS]
    )
    rest = len(named) - _MOST_ROWS
    return join(
        bool(named) and section(title, table(rows), rest > 0 and note(f"And {rest:,} more."))
    )


def _timing(space: Workspace, site: Site | None) -> Markup | None:
    if site not in space.findings.timings:
        return None
    timing, state = space.findings.timings[site]
    try:
        is_stale = state != timed(space.session, site)
    except ExplorerError:
        is_stale = True  # The target has changed to one that cannot fuse the site.
    return join(note(timing.summary, "plain"), is_stale and note(OVERTAKEN, "warning"))


def timed(session: Session, site: Site | None) -> object:
    """What a timing is of: one site's edit, taken or not, or all the decisions."""
    return session.preview(site) if site else state_of(session.draft)


def python_panel(space: Workspace) -> Markup:
    return join(
        note("With `session = widget.session`, these lines repeat the decisions."),
        tag("pre.fx-copied", space.session.to_python()),
        row(button("Copy", "copy"), button("Save as JSON", "ask_decisions")),
    )
