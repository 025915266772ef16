"""Where a person is in the model: the view, the way back, the selection and the highlight."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from explorer.collecting import collector_paused
from explorer.drawing import views
from explorer.drawing.atlas import Atlas
from explorer.drawing.composing import Composer, Marks, Tint, node_key, site_key
from explorer.drawing.outline import Item, Outline
from explorer.drawing.scene import Scene
from explorer.drawing.views import View
from explorer.errors import ExplorerError
from explorer.graph import Graph, Node
from explorer.recognise.sites import Site
from explorer.session import Session

_LONGEST_TRAIL = 100


def listing_order(site: Site) -> tuple[bool, bool]:
    """Swish comes first, and look-alikes last."""
    return site.verdict == "lookalike", site.activation != "swish"


class Navigator:
    """`focus` is the key of what the camera should show; `moves` and `jumps` tell it when.

    After a move the camera pans only as far as it must. After a jump it starts afresh.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self.atlas = Atlas(session.model.graphs, session.sites)
        self.site = min(session.sites, key=listing_order, default=None)
        self.node: Node | None = None
        self.highlighted: dict[Node, None] = {}
        self.focus = site_key(self.site) if self.site else None
        self.moves = self.jumps = 0
        self.trail: deque[tuple[View, str | None]] = deque(maxlen=_LONGEST_TRAIL)
        self._outlines: dict[tuple[Graph, bool], Outline] = {}
        if self.site:
            self.view = views.around(self.atlas, self.site.members)
        else:
            self.view = self._overview(session.model.graphs[0], fold_shapes=True)

    def find_node(self, node_id: str) -> Node:
        """A node that a decision added stands for the one that it replaced."""
        if isinstance(node_id, str) and (node := self._session.model.nodes.get(node_id)):
            return node
        for edit in self._session.draft.edits.values():
            if any(node.id == node_id for node in edit.nodes):
                return edit.root
        raise ExplorerError(f"{self._session.model.name} has no node {node_id!r}.")

    def select_site(self, site: Site, *, move: bool = True) -> None:
        self.site, self.node = site, None
        if move or not self._shows(site.members):
            self._go(views.around(self.atlas, site.members, self.view.fold_shapes), site_key(site))
        else:
            self.focus = site_key(site)

    def select_node(self, node: Node) -> None:
        self.site, self.node = self.atlas.site_of.get(node), node
        self.reveal([node])

    def highlight(self, nodes: Sequence[Node], *, reveal: bool = True) -> None:
        self.highlighted = dict.fromkeys(nodes)
        if nodes and reveal:
            self.reveal(nodes[: views.SMALL_MODEL // 4])

    def reveal(self, nodes: Sequence[Node]) -> None:
        if self._shows(nodes):
            self._go(self.view, node_key(nodes[0]))
            return
        sites = filter(None, map(self.atlas.site_of.get, nodes))
        seeds = list(dict.fromkeys([*nodes, *(node for site in sites for node in site.members)]))
        self._go(views.around(self.atlas, seeds, self.view.fold_shapes), node_key(nodes[0]))

    def go_to_position(self, position: float) -> None:
        if node := self.atlas.node_at(position):
            later = node.graph.nodes[node.index :]
            drawn = (
                each for each in later if not self.atlas.is_folded(each, self.view.fold_shapes)
            )
            self.reveal([next(drawn, node)])

    def overview(self, graph: Graph | None = None) -> None:
        self._go(self._overview(graph or self.view.graph, self.view.fold_shapes), None)

    def preparation(self) -> tuple[Hashable, Callable[[], object]]:
        """A key, and the work that makes the next click on Overview quick. Any thread may do it."""
        key = self.view.graph, self.view.fold_shapes
        return key, lambda: self._outline(*key)

    def leave(self) -> None:
        """Out of a body to the node that holds it, or out of a function to its first call."""
        graph, model = self.view.graph, self._session.model
        if holder := graph.owner or next((n for n in model.walk() if n.callee is graph), None):
            self.reveal([holder])
        else:
            self.overview(model.graphs[0])

    def follow(self, nodes: Sequence[Node]) -> None:
        view = views.followed(self.atlas, self.view, nodes)
        self._go(view, node_key(nodes[0]), jump=view.graph is not self.view.graph)

    def widen(self) -> bool:
        """False if the view holds all that it can."""
        view = views.widened(self.atlas, self.view)
        grew = view != self.view
        self._go(view, self.focus)
        return grew

    def fold_shapes(self, fold: bool) -> None:
        view = views.refolded(self.atlas, self.view, fold)
        self._go(view if view.nodes else self._overview(view.graph, fold), self.focus)

    def expand(self, key: str) -> None:
        outline = self._outline(self.view.graph, self.view.fold_shapes)
        if self.view.nodes is None and key in outline.groups:
            expanded = outline.expanding(self.view.expanded, key)
            self._go(replace(self.view, expanded=expanded), key, jump=False)

    def collapse(self, key: str) -> None:
        expanded = tuple(each for each in self.view.expanded if each != key)
        self._go(replace(self.view, expanded=expanded), key, jump=False)

    def back(self) -> None:
        if self.trail:
            self.view, self.focus = self.trail.pop()
            self.jumps += 1

    def scene(self, tint: Tint | None = None) -> Scene:
        view = self.view
        outline = None if view.nodes else self._outline(view.graph, view.fold_shapes)
        marks = Marks(self.site, self.node, self.highlighted, tint)
        patch = self._session.draft.patch
        composer = Composer(self.atlas, patch, marks, view.fold_shapes, outline)
        return composer.compose(view.graph, self._items())

    def span(self) -> tuple[float, float]:
        """The stretch of the model whose nodes are on show, from 0 to 1."""
        nodes = [item for item in self._items() if isinstance(item, Node)]
        if self.view.nodes is None and not self.view.expanded:
            nodes = self.view.graph.nodes[:1] + self.view.graph.nodes[-1:]
        start = min((self.atlas.position(node, 0) for node in nodes), default=0)
        return start, max((self.atlas.position(node, 1) for node in nodes), default=1)

    def _items(self) -> Sequence[Item]:
        if self.view.nodes:
            return sorted(self.view.nodes, key=lambda node: node.index)
        return self._outline(self.view.graph, self.view.fold_shapes).visible(self.view.expanded)

    def _shows(self, nodes: Sequence[Node]) -> bool:
        return set(self._items()).issuperset(nodes)

    def _outline(self, graph: Graph, fold_shapes: bool) -> Outline:
        if (graph, fold_shapes) not in self._outlines:
            with collector_paused(lasting=True):
                self._outlines.setdefault(
                    (graph, fold_shapes), Outline(self.atlas, graph, fold_shapes)
                )
        return self._outlines[graph, fold_shapes]

    def _overview(self, graph: Graph, fold_shapes: bool) -> View:
        return View(graph, None, self._outline(graph, fold_shapes).first_expanded(), fold_shapes)

    def _go(self, view: View, focus: str | None, *, jump: bool = True) -> None:
        old = self.view
        if replace(view, nodes=old.nodes) != old or set(view.nodes or ()) != set(old.nodes or ()):
            self.trail.append((old, self.focus))
            self.jumps += jump
        self.view, self.focus = view, focus
        self.moves += 1
