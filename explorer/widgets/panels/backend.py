"""Will the backend fuse it? The prediction shows at once, and the observation when it arrives."""

from __future__ import annotations

from typing import TYPE_CHECKING

from explorer.drawing.markup import Markup, join, shorten, tag
from explorer.recognise.sites import Site
from explorer.widgets.panels import controls
from explorer.widgets.panels.controls import button, choice, note, row, section
from explorer.widgets.workspace import Workspace

if TYPE_CHECKING:
    from explorer.backends import Diagnoses, Diagnosis

_MOST_MISSES = 12
# Predicting for a decided model reads it again, which only a small one allows within a click.
_QUICK_NODES = 1500
_QUICK_SITES = 500


def chosen(space: Workspace) -> tuple[str | None, str | None]:
    return space.choices.backend or None, space.choices.level or None


def diagnoses(space: Workspace) -> tuple[Diagnoses | None, bool]:
    """The best that is known so far, and whether it is final."""
    session, asked = space.session.snapshot(), chosen(space)
    is_direct = not session.draft.patch and len(session.sites) <= _QUICK_SITES
    predicted = space.later.get(
        ("predicted", asked),
        lambda: session.diagnose(*asked, observe=False),
        now=is_direct or space.session.model.node_count <= _QUICK_NODES,
    )
    observed = space.later.get(("observed", asked), lambda: session.diagnose(*asked))
    return (predicted, False) if observed is None else (observed, True)


def panel(space: Workspace) -> Markup:
    from explorer.backends import BACKENDS, backend_named

    backend = backend_named(space.choices.backend or space.session.model.default_backend)
    names = [name for name in BACKENDS if backend_named(name).format == backend.format]
    level = space.choices.level or backend.default_level
    return join(
        row(
            choice("Backend", names, backend.name, "choose", "backend"),
            len(backend.levels) > 1 and choice("Level", backend.levels, level, "choose", "level"),
        ),
        controls.guarded(lambda: _results(space, backend.name)),
    )


def _results(space: Workspace, name: str) -> Markup:
    found, is_final = diagnoses(space)
    if found is None:
        return controls.waiting("Predicting")
    site, missed = space.navigator.site, found.missed
    misses = (
        (
            controls.link(shorten(each.site, 26), ("select_site", each.site)),
            ", ".join(dict.fromkeys(reason.code for reason in each.reasons)),
        )
        for each in missed[:_MOST_MISSES]
    )
    can_repair = any(each.repairable for each in missed)
    return join(
        site and _site(site, found[site.id]),
        section(
            "Whole model",
            note(found.summary, "plain"),
            not is_final and controls.waiting(f"Running {name}"),
            controls.table(misses),
            len(missed) > _MOST_MISSES and note(f"And {len(missed) - _MOST_MISSES:,} more."),
            can_repair and row(button("Repair all", "repair_all")),
        ),
    )


def _site(site: Site, diagnosis: Diagnosis) -> Markup:
    tone = "bad" if diagnosis.missed or diagnosis.faults else "good" if diagnosis.fuses else "faint"
    return section(
        "This site",
        tag(f"p.fx-verdict.fx-{tone}", diagnosis.summary),
        diagnosis.difference and note(diagnosis.difference, "warning"),
        controls.reasons(diagnosis.reasons),
        row(
            diagnosis.repairable and button("Preview repair", "ask_repair", site.id),
            button("Reproducer", "ask_reproducer", site.id, hint="A tiny model with no weights"),
        ),
    )
