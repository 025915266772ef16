"""What the browser is sent. A part is a string, which travels only when it has changed."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping

from explorer.drawing import labels
from explorer.drawing.families import short_names
from explorer.drawing.markup import shorten
from explorer.drawing.svg import render
from explorer.widgets.panels import backend, bars, inspector, partitions, site
from explorer.widgets.panels.controls import guarded
from explorer.widgets.workspace import Workspace

_STATES = list(labels.SIGNS)


def _json(**fields: object) -> str:
    return json.dumps(fields, separators=(",", ":"))


def sites(space: Workspace) -> str:
    """What never changes about the sites. The other parts refer to them by their place here."""
    every, atlas = space.session.sites, space.navigator.atlas
    families, odd = space.grouping
    place = {each: at for at, each in enumerate(every)}
    return _json(
        states=[(state, labels.SIGNS[state], labels.verdict_text(state)) for state in _STATES],
        ids=[each.id for each in every],
        names=[shorten(name, 80) for name in short_names(every)],
        verdicts=[_STATES.index(each.verdict) for each in every],
        positions=[round(atlas.position(each.root), 4) for each in every],
        families=[
            (family.title, [place[each] for each in family.sites], family.sites[0].label)
            for family in families
        ],
        odd=[place[each] for each in odd],
    )


def states(space: Workspace) -> str:
    """One digit for each site's state, and the sites that the backend misses, once asked."""
    every = space.session.sites
    is_asked = space.choices.tab == "backend"
    try:
        found = backend.diagnoses(space)[0] if is_asked else None
    except Exception:
        found = None  # The backend's panel shows the cause.
    missed = [at for at, each in enumerate(every) if found[each.id].missed] if found else []
    return _json(
        digits="".join([str(_STATES.index(labels.state_of(each))) for each in every]),
        missed=missed if is_asked else None,
    )


def place(space: Workspace) -> str:
    navigator = space.navigator
    return _json(site=navigator.site and navigator.site.id, span=navigator.span())


def graph(space: Workspace) -> str:
    navigator = space.navigator
    svg = guarded(lambda: render(navigator.scene(partitions.tint(space)), clickable=True))
    return _json(svg=svg, focus=navigator.focus, moves=navigator.moves, jumps=navigator.jumps)


PARTS: Mapping[str, Callable[[Workspace], str]] = {
    "toolbar": bars.toolbar,
    "states": states,
    "place": place,
    "graph": graph,
    "graphbar": bars.graph_bar,
    "hits": bars.hits,
    "heading": inspector.heading,
    "panel": lambda space: guarded(lambda: inspector.panel(space)),
    "numerics": lambda space: guarded(lambda: site.numerics(space)),
    "status": bars.status,
    "dialog": lambda space: space.dialog,
}
