"""Widgets for JupyterLab. Python holds all their state; the browser draws it and sends commands."""

from explorer.widgets.pieces import Explorer, GraphView, NumericsPlot, SiteList

__all__ = ["Explorer", "GraphView", "NumericsPlot", "SiteList"]
