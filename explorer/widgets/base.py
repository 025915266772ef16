"""What every widget is: some parts of one workspace, and the way from Python into it."""

from __future__ import annotations

import os
import time
from base64 import b64encode
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, ClassVar

import anywidget
import traitlets
from IPython.display import display

from explorer.collecting import collector_paused
from explorer.display import counted
from explorer.drawing.markup import tag
from explorer.drawing.picture import Picture
from explorer.errors import ExplorerError
from explorer.graph import Node
from explorer.progress import shown
from explorer.recognise.sites import Reason, Site
from explorer.session import Session
from explorer.widgets import asking, commands, frontend, parts  # noqa: F401 (asking adds commands)
from explorer.widgets.panels import partitions
from explorer.widgets.workspace import Message, workspace_of

Highlightable = Site | Reason | Node | str

# Sent at once, the saved picture would flash up, and JupyterLab would load MathJax for it first.
_HEAD_START_SECONDS = 0.08
_QUICK_OVERVIEW_NODES = 3000
_SELECTION = ("selected_site", "selected_node")


def _part() -> Any:
    return traitlets.Unicode().tag(sync=True)


class Piece(anywidget.AnyWidget):
    """Widgets of the same session share their decisions, view, selection and highlight.

    `selected_site` and `selected_node` are ids or None. Read, set, observe or link them.
    """

    _esm = frontend.module()
    _shown: ClassVar[tuple[str, ...]]

    selected_site = traitlets.Unicode(None, allow_none=True)
    selected_node = traitlets.Unicode(None, allow_none=True)

    _kind = _part()
    _sites, _states, _place, _graph = _part(), _part(), _part(), _part()
    _toolbar, _graphbar, _hits, _status = _part(), _part(), _part(), _part()
    _heading, _panel, _numerics, _dialog = _part(), _part(), _part(), _part()
    # The last request answered, and a number that changes while slow answers are wanted.
    _answered, _wanting = _part(), _part()

    def __init__(self, session: Session, **kwargs: Any) -> None:
        self._request = ""
        selection = {name: kwargs.pop(name) for name in _SELECTION if name in kwargs}
        with shown(), collector_paused(lasting=True), (space := workspace_of(session)).locked():
            self._space = space
            # All of the first view goes with the message that opens the widget.
            first = self._state() | {
                "_sites": parts.sites(space) if "states" in self._shown else ""
            }
            super().__init__(**first, **kwargs)
            space.listeners.append(self._refresh)
        self.on_msg(self._receive)
        self.observe(self._selection_set, _SELECTION)
        for name, value in selection.items():
            setattr(self, name, value)

    @property
    def session(self) -> Session:
        return self._space.session

    @property
    def selection(self) -> Site | None:
        return self._space.navigator.site

    @property
    def highlighted(self) -> tuple[str, ...]:
        """Node ids."""
        return tuple(node.id for node in self._space.navigator.highlighted)

    def select(self, what: Site | Node | str | None) -> None:
        """Show and select a site or a node, given itself or its id. None selects nothing."""
        navigator = self._space.navigator
        with self._space.changing():
            found = None if what is None else self._resolve(what)
            if isinstance(found, Site):
                navigator.select_site(found)
            elif found:
                navigator.select_node(found)
            else:
                navigator.site = navigator.node = None

    def highlight(self, what: Highlightable | Iterable[Highlightable] = ()) -> None:
        """Mark nodes, or those of sites and reasons, and show the first. Nothing clears it."""
        nodes: list[Node] = []
        for each in what if isinstance(what, Iterable) and not isinstance(what, str) else [what]:
            if isinstance(each, Reason):
                nodes.extend(map(self._space.navigator.find_node, each.nodes))
            elif isinstance(each, str) and each in self.session.model.nodes:
                nodes.append(self.session.model.nodes[each])
            else:
                found = self._resolve(each)
                nodes.extend(found.members if isinstance(found, Site) else [found])
        with self._space.changing():
            self._space.show_hits("", ())
            self._space.navigator.highlight(nodes)

    def search(self, query: str) -> list[str]:
        """Highlight the nodes with this name, op type, shape or constant, and return their ids."""
        with shown():
            nodes = commands.find(self._space, query)
        with self._space.changing():
            self._space.show_hits(query, nodes)
            return list(self.highlighted)

    def overview(self) -> None:
        """Show the whole model, by module."""
        with shown(), self._space.changing():
            self._space.navigator.overview(self.session.model.graphs[0])

    def picture(self, theme: str = "light") -> Picture:
        """The current view, with `to_svg`, `to_png`, `to_digraph` and `save`."""
        with self._space.locked():
            return Picture(self._space.navigator.scene(partitions.tint(self._space)), theme)

    def export(self, path: str | os.PathLike[str], theme: str = "light") -> Path:
        """Write the current view as .svg, .png or .dot."""
        return self.picture(theme).save(path)

    def close(self) -> None:
        if (space := getattr(self, "_space", None)) and self._refresh in space.listeners:
            space.listeners.remove(self._refresh)
        super().close()

    def __repr__(self) -> str:
        sites = counted(len(self.session.sites), "site")
        return f"<{type(self).__name__} of {self.session.model.name}: {sites}>"

    def _ipython_display_(self) -> None:
        display(self._repr_mimebundle_()[0], raw=True)  # type: ignore[index]
        if "graph" in self._shown:
            # With no kernel JupyterLab shows an error for a widget, and none of its other forms.
            # So the picture is an output of its own, which a live widget's style sheet hides.
            time.sleep(_HEAD_START_SECONDS)
            svg = self.picture().to_svg()
            source = f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
            still = tag("img.fx-still", src=source, alt=repr(self))
            display({"text/html": str(still), "image/svg+xml": svg}, raw=True)

    def _resolve(self, what: Site | Node | str) -> Site | Node:
        if isinstance(what, Node):
            return self._space.navigator.find_node(what.id)
        try:
            return self.session.site(what)
        except ExplorerError:
            if isinstance(what, str) and what in self.session.model.nodes:
                return self.session.model.nodes[what]
            raise ExplorerError(
                f"{self.session.model.name} has no site or node {what!r}."
            ) from None

    def _parts(self, names: Iterable[str]) -> dict[str, str | None]:
        return {f"_{name}": parts.PARTS[name](self._space) for name in names if name in self._shown}

    def _state(self) -> dict[str, str | None]:
        space, navigator = self._space, self._space.navigator
        state = self._parts(self._shown)
        if "graph" in self._shown and space.session.model.node_count > _QUICK_OVERVIEW_NODES:
            space.later.get(*navigator.preparation(), lasting=True)
        return state | {
            "_answered": self._request,
            "_wanting": str(space.publications) if space.later.wanted else "",
            "selected_site": navigator.site.id if navigator.site else None,
            "selected_node": navigator.node.id if navigator.node else None,
        }

    def _refresh(self, only: Collection[str] | None) -> None:
        with self.hold_sync():
            for name, value in (self._parts(only) if only else self._state()).items():
                setattr(self, name, value)

    @traitlets.validate(*_SELECTION)
    def _known_id(self, proposal: Any) -> Any:
        is_site = proposal.trait.name == "selected_site"
        if proposal.value is not None:
            (self.session.site if is_site else self._space.navigator.find_node)(proposal.value)
        return proposal.value

    def _selection_set(self, change: Any) -> None:
        navigator = self._space.navigator
        is_site = change.name == "selected_site"
        current = navigator.site if is_site else navigator.node
        if change.new != (current.id if current else None):
            is_node = change.new is not None and not is_site
            self.select(navigator.find_node(change.new) if is_node else change.new)

    def _receive(self, _: object, content: dict[str, Any], buffers: object) -> None:
        space, name = self._space, content["do"][0]

        def acknowledge() -> None:
            self._request = content["request"]

        if name == "painted":
            if not space.clicks.is_busy:
                with space.locked():
                    space.later.start()
        elif name == "stop_click" or (name == "stop" and space.clicks.is_busy):
            # These cannot wait their turn behind a long click.
            if target := space.clicks if name == "stop_click" else space.running:
                target.stop()
            space.clicks.answer(acknowledge, acknowledge)
        else:
            space.clicks.answer(lambda: self._obey(content), acknowledge)

    def _obey(self, content: dict[str, Any]) -> None:
        name, *arguments = content["do"]
        self._request = content["request"]
        self._space.message = Message()
        if name == "export":
            data = self.picture(content["theme"]).to_bytes(arguments[0])
            stem = self.session.model.path.stem if self.session.model.path else "graph"
            self.send({"file": f"{stem}.{arguments[0]}", "request": self._request}, [data])
        else:
            commands.run(self._space, name, *arguments)
