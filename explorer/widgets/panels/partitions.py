"""How an accelerator splits the decided model, and what a decision would do to that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from explorer.display import counted
from explorer.drawing.composing import Tint
from explorer.drawing.markup import Markup, join
from explorer.drawing.theme import PARTITION_COLOURS
from explorer.errors import ExplorerError
from explorer.graph import Node
from explorer.recognise.sites import Site
from explorer.widgets.panels import controls
from explorer.widgets.panels.controls import entry, guarded, note, row, section
from explorer.widgets.workspace import Workspace

if TYPE_CHECKING:
    from explorer.backends.partitions import Partitions

_MOST_BREAKS = 10
# What fits in a click: the first count infers every shape, and later ones are one pass.
_QUICK_NODES_AT_FIRST = 1500
_QUICK_NODES = 30_000


def _request(space: Workspace) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    choices = space.choices
    add, without = (
        tuple(text.replace(",", " ").split()) for text in (choices.add, choices.without)
    )
    return choices.provider, add, without


def predicted(space: Workspace, *, now: bool = False) -> Partitions | None:
    """None while a large model is counted in the background."""
    from explorer.backends.partitions import partitions

    provider, add, without = request = _request(space)
    draft = space.session.draft
    quick = _QUICK_NODES if space.findings.has_partitions else _QUICK_NODES_AT_FIRST
    found = space.later.get(
        ("partitions", request),
        lambda: partitions(draft, provider, add=add, without=without, observe=False),
        now=now or space.session.model.node_count <= quick,
    )
    space.findings.has_partitions |= found is not None
    return found


def _known(space: Workspace) -> Partitions | None:
    """None until the person has shown an interest in partitions, or if they cannot be counted."""
    try:
        return predicted(space) if space.choices.provider else None
    except ExplorerError:
        return None


def count(space: Workspace) -> int | None:
    return None if (found := _known(space)) is None else len(found)


def tint(space: Workspace) -> Tint | None:
    if space.choices.tab != "partitions" or (found := _known(space)) is None:
        return None
    patch = space.session.draft.patch

    def colour(nodes: Sequence[Node]) -> tuple[str, str]:
        places = {found.index_of(each.id) for node in nodes for each in patch.current(node)}
        taken = sorted(place for place in places if place is not None)
        if not taken:
            return "p-none", "CPU"
        if len(taken) > 1:
            return "p-none", counted(len(taken), "partition")
        caption = f"partition {taken[0] + 1}{' and CPU' if None in places else ''}"
        return f"p-{taken[0] % PARTITION_COLOURS}", caption

    return colour


def cost(space: Workspace, site: Site, *, always: bool = False) -> Markup:
    """The count with the site's pending decision. Unless `always`, only if it would rise."""
    if site.verdict == "lookalike" or site.id in space.session.draft.edits:
        return join()
    found, edit = predicted(space), space.session.preview(site)
    if found is None:
        return join()
    added = space.later.get((edit, _request(space)), lambda: found.added_by(edit))
    if added is None:
        return join(always and controls.waiting("Counting"))
    verb = "Lowering" if site.verdict == "fused" else "Fusing"
    counts = f"{len(found):,} now, {len(found) + added:,} after (predicted)"
    if added > 0:
        return note(f"{verb} this site adds {counted(added, 'partition')}: {counts}.", "warning")
    return join(always and note(f"{verb} this site: {counts}.", "plain"))


def panel(space: Workspace) -> Markup:
    from explorer.backends.partitions import PROVIDERS

    choices = space.choices
    return join(
        row(controls.choice("Provider", PROVIDERS, choices.provider, "choose", "provider")),
        row(
            entry("Without", choices.without, "e.g. QuickGelu", "choose", "without"),
            entry("With", choices.add, "e.g. Swish", "choose", "add"),
        ),
        guarded(lambda: _results(space)),
    )


def _results(space: Workspace) -> Markup:
    session, site, found = space.session.snapshot(), space.navigator.site, predicted(space)
    if found is None:
        return controls.waiting("Predicting")
    provider, add, without = request = _request(space)
    best = space.later.get(
        ("observed partitions", request),
        lambda: session.partitions(provider, add=add, without=without),
    )
    shown = found if best is None else best
    breaks = [
        (controls.link(each.op, ("highlight_break", each.op)), counted(each.count, "break"))
        for each in found.breaks[:_MOST_BREAKS]
    ]
    return join(
        note(shown.summary, "verdict"),
        site and guarded(lambda: cost(space, site, always=True)),
        bool(breaks) and section("Ops that split the model", controls.table(breaks)),
        row(controls.button("Lower all", "lower_all", hint="Split every fused op")),
        shown.observed and note("The colours in the graph and the breaks are predicted."),
        map(note, shown.caveats),
    )
