"""Pictures of a model: a bounded view becomes a scene, Graphviz places it, and we write the SVG."""

from explorer.drawing.picture import Picture, site_svg

__all__ = ["Picture", "site_svg"]
