"""What clicks and keys do. Each command takes the workspace, then the arguments of its control."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from explorer.decisions import Decision, Outcome
from explorer.display import counted
from explorer.drawing.atlas import inner_graphs
from explorer.drawing.search import matcher
from explorer.errors import ExplorerError, unknown, warnings_heard
from explorer.graph import Node
from explorer.patch import Edit
from explorer.planning import costs, plan
from explorer.progress import tracked
from explorer.widgets.panels import bars, partitions, results
from explorer.widgets.panels.controls import note
from explorer.widgets.workspace import Message, Workspace, state_of

if TYPE_CHECKING:
    from explorer.backends.timing import Timing
    from explorer.numerics import Check

Handler = TypeVar("Handler", bound=Callable[..., None])
COMMANDS: dict[str, Callable[..., None]] = {}

_VERBS = ("apply", "reject", "repair", "lower", "reset")
_MOST_WARNINGS = 3


def command(handler: Handler) -> Handler:
    COMMANDS[handler.__name__] = handler
    return handler


@command
def run(space: Workspace, name: str, *arguments: object) -> None:
    if name not in COMMANDS:
        raise unknown("command", name, COMMANDS)
    COMMANDS[name](space, *arguments)


def take(space: Workspace, decide: Callable[[], Outcome]) -> None:
    """Makes a decision and shows its outcome, where a cell would have shown warnings."""
    before = partitions.count(space)
    with warnings_heard():
        outcome = decide()
    notes, after = list(outcome.notes), partitions.count(space)
    if before is not None and after is not None and after > before:
        added = counted(after - before, "partition")
        notes.insert(0, f"This adds {added} on {space.choices.provider}: {after:,} (predicted).")
    space.message = Message(outcome.summary, notes)


@command
def decide(space: Workspace, verb: str, ids: str | Sequence[str] | None = None) -> None:
    """For some sites or the selected one. An approximate fusion shows its error and asks first."""
    session = space.session
    given = [ids] if isinstance(ids, str) else ids or filter(None, [space.navigator.site])
    sites = [session.site(each) for each in given]
    if not sites:
        raise ExplorerError("Select a site first.")
    inexact = [
        site for site in sites if site.verdict == "approximate" and site.decision != "applied"
    ]
    if verb == "apply" and inexact:
        shown = (Decision(site.id, "applied") for site in inexact[:_MOST_WARNINGS])
        notes = [each for decision in shown for each in pending(space, decision)[1]]
        space.dialog = bars.dialog(
            f"Fusing changes the results at {counted(len(inexact), 'site')}",
            (note(each, "warning") for each in notes),
            verb="Apply anyway",
            command=("confirm", verb, [site.id for site in sites]),
        )
    else:
        confirm(space, verb, [site.id for site in sites])


def pending(space: Workspace, decision: Decision) -> tuple[Edit, list[str]]:
    """The edit that a decision would make, and the notes that it would come with."""
    session = space.session
    site = session.site(decision.site)
    edit = plan(session.model, site, decision, session.target)
    assert edit
    whole = session.draft.patch.plus([edit])
    return edit, costs(site, edit, lambda: whole, decision.action == "substituted")


@command
def confirm(space: Workspace, verb: str, ids: Sequence[str]) -> None:
    if verb not in _VERBS:
        raise unknown("decision", verb, _VERBS)
    take(space, lambda: getattr(space.session, verb)(ids))


@command
def substitute(space: Workspace, site: str, activation: str) -> None:
    take(space, lambda: space.session.substitute(site, activation))


@command
def apply_all(space: Workspace) -> None:
    take(space, space.session.apply_all)


@command
def repair_all(space: Workspace) -> None:
    take(space, lambda: space.session.repair_all(space.choices.backend or None))


@command
def lower_all(space: Workspace) -> None:
    take(space, space.session.lower_all)


@command
def undo(space: Workspace) -> None:
    space.message = Message("Undone." if space.session.undo() else "Nothing to undo.")


@command
def redo(space: Workspace) -> None:
    space.message = Message("Redone." if space.session.redo() else "Nothing to redo.")


@command
def target(space: Workspace, name: str) -> None:
    space.session.target = name


@command
def choose(space: Workspace, field: str, value: str) -> None:
    choices = space.choices
    if field not in vars(choices):
        raise unknown("setting", field, vars(choices))
    setattr(choices, field, value)
    if field == "backend":
        choices.level = ""
    if choices.tab == "partitions" and not choices.provider:
        from explorer.backends.partitions import PROVIDERS

        choices.provider = next(iter(PROVIDERS))


@command
def check(space: Workspace) -> None:
    session, inputs = space.session.snapshot(), space.choices.inputs.strip() or None

    def done(result: Check) -> None:
        space.findings.check = result, state_of(session.draft)
        engine = f" Ran on {result.engine}." if result.engine else ""
        space.conclude(
            Message(result.summary + engine, (), results.TONES[result.status]), session.draft
        )
        if result.first_divergence:
            space.navigator.select_site(session.site(result.first_divergence))

    space.run("Checking", lambda: session.check(inputs), done)
    space.choices.tab = "check"


@command
def measure(space: Workspace, site_id: str | None = None) -> None:
    session, inputs = space.session.snapshot(), space.choices.inputs.strip() or None
    site = None if site_id is None else session.site(site_id)
    subject = results.timed(session, site)

    def done(timing: Timing) -> None:
        space.findings.timings[site] = timing, subject

    space.run("Timing", lambda: session.measure(site, inputs), done)


@command
def stop(space: Workspace) -> None:
    if job := space.running:
        job.stop()
        if job.is_over:
            space.say_stopped(job)


@command
def dismiss(space: Workspace) -> None:
    if not space.dialog:
        search(space, "")
    space.dialog = ""


@command
def select_site(space: Workspace, site: str) -> None:
    space.navigator.select_site(space.session.site(site))


@command
def pick_site(space: Workspace, site: str) -> None:
    """A click in the graph, which must not move under the pointer."""
    space.navigator.select_site(space.session.site(site), move=False)


@command
def step(space: Workspace, by: int) -> None:
    current = space.navigator.site
    sites = [s for s in space.session.sites if s.verdict != "lookalike" or s is current]
    if sites:
        place = sites.index(current) + by if current else 0
        space.navigator.select_site(sites[place % len(sites)])


@command
def select_node(space: Workspace, node: str) -> None:
    space.navigator.select_node(space.navigator.find_node(node))
    if space.choices.tab != "partitions":
        space.choices.tab = "site"


@command
def highlight(space: Workspace, ids: Sequence[str]) -> None:
    space.show_hits("", ())
    space.navigator.highlight([space.navigator.find_node(each) for each in ids])


@command
def highlight_break(space: Workspace, op: str) -> None:
    found = partitions.predicted(space, now=True)
    assert found is not None
    ids = [node for each in found.breaks if each.op == op for node in each.nodes]
    nodes = [space.navigator.find_node(each) for each in ids]
    space.show_hits("", ())
    space.navigator.highlight(nodes, reveal=False)
    if nodes:
        space.navigator.reveal(nodes[:1])


def find(space: Workspace, query: str) -> list[Node]:
    nodes = tracked(space.session.model.nodes.values(), "Looking at the nodes")
    return list(filter(matcher(query), nodes))


@command
def search(space: Workspace, query: str) -> None:
    if space.running and space.running.title == "Searching":
        space.running.stop()
    if not query.strip():
        space.show_hits("", ())
    elif space.running:
        space.show_hits(query, find(space, query))
    else:
        space.run(
            "Searching", lambda: find(space, query), lambda hits: space.show_hits(query, hits)
        )


@command
def follow(space: Workspace, ids: Sequence[str]) -> None:
    space.navigator.follow([space.navigator.find_node(each) for each in ids])


@command
def enter(space: Workspace, node: str, place: int) -> None:
    space.navigator.overview(inner_graphs(space.navigator.find_node(node))[place])


@command
def open_graph(space: Workspace, place: str) -> None:
    space.navigator.overview(space.session.model.graphs[int(place)])


@command
def widen(space: Workspace) -> None:
    if not space.navigator.widen():
        space.message = Message("This view is as wide as it gets. Follow an edge, or use Overview.")


def _navigation(name: str) -> Callable[..., None]:
    return lambda space, *arguments: getattr(space.navigator, name)(*arguments)


COMMANDS.update(
    (name, _navigation(name))
    for name in ("overview", "back", "leave", "expand", "collapse", "fold_shapes", "go_to_position")
)
