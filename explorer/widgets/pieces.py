"""The whole explorer, and its pieces for people's own ipywidgets layouts."""

import traitlets

from explorer.widgets.base import Piece

_GRAPH = ("graph", "graphbar", "hits", "states", "place", "status")


class Explorer(Piece):
    """The toolbar, the site list, the graph and the inspector."""

    _kind = traitlets.Unicode("explorer").tag(sync=True)
    _shown = (*_GRAPH, "toolbar", "heading", "panel", "dialog")


class GraphView(Piece):
    """The graph, with its search, its navigation and the strip of the whole model."""

    _kind = traitlets.Unicode("graph").tag(sync=True)
    _shown = (*_GRAPH, "dialog")


class SiteList(Piece):
    """The sites, grouped by structure, with counts and filters."""

    _kind = traitlets.Unicode("sites").tag(sync=True)
    _shown = ("states", "place", "status", "dialog")


class NumericsPlot(Piece):
    """The selected site's curve and error."""

    _kind = traitlets.Unicode("numerics").tag(sync=True)
    _shown = ("numerics",)
