"""A view to keep: as SVG, as PNG or as a graphviz.Digraph."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from explorer.drawing import views
from explorer.drawing.atlas import Atlas
from explorer.drawing.composing import Composer, Marks
from explorer.drawing.layout import lay_out
from explorer.drawing.scene import Scene
from explorer.drawing.svg import render
from explorer.drawing.theme import FILLS, palette
from explorer.errors import unknown
from explorer.formats.files import FilePath, full_path, write_atomically
from explorer.patch import Patch
from explorer.recognise.sites import Site

if TYPE_CHECKING:
    import graphviz

    from explorer.session import Session, SiteRef

FORMATS = ("svg", "png", "dot")
_CONTEXT_NODES = 2
_MOST_PIXELS = 12e6


@dataclass(frozen=True, repr=False)
class Picture:
    scene: Scene
    theme: str = "light"

    def to_svg(self) -> str:
        return str(render(self.scene, theme=self.theme))

    def to_png(self) -> bytes:
        """At two pixels a point, or fewer for a very large view."""
        import resvg_py

        layout = lay_out(self.scene)
        zoom = min(2.0, (_MOST_PIXELS / (layout.width * layout.height)) ** 0.5)
        return bytes(resvg_py.svg_to_bytes(svg_string=self.to_svg(), zoom=zoom))

    def to_digraph(self) -> graphviz.Digraph:
        import graphviz

        colours = palette(self.theme)
        text = {"fontname": "Helvetica", "fontcolor": colours["ink"], "color": colours["wire"]}
        whole = graphviz.Digraph(
            graph_attr=text | {"bgcolor": colours["paper"], "fontsize": "10", "style": "rounded"},
            node_attr=text | {"shape": "box", "style": "rounded,filled", "fontsize": "11"},
            edge_attr=text | {"fontsize": "9"},
        )
        graphs: dict[str | None, graphviz.Digraph] = {None: whole}
        for at, frame in enumerate(self.scene.frames.values()):
            graphs[frame.key] = graphviz.Digraph(
                f"cluster{at}", graph_attr={"label": _dot(frame.title)}
            )
        names = {key: f"n{at}" for at, key in enumerate(self.scene.boxes)}
        for box in self.scene.boxes.values():
            fill = next(filter(None, map(FILLS.get, box.styles)), None)
            graphs[box.frame].node(
                names[box.key],
                _dot(box.title, *(f"{row.name} {row.text}".strip() for row in box.rows)),
                fillcolor=fill or colours["module"],
                fontcolor="white" if fill else colours["ink"],
            )
        for frame in reversed(self.scene.frames.values()):
            graphs[frame.parent].subgraph(graphs[frame.key])
        for link in self.scene.links:
            whole.edge(names[link.source], names[link.target], _dot(link.label))
        return whole

    def to_bytes(self, format: str) -> bytes:
        if format not in FORMATS:
            raise unknown("picture format", format, FORMATS)
        if format == "png":
            return self.to_png()
        return (self.to_svg() if format == "svg" else self.to_digraph().source).encode()

    def save(self, path: FilePath) -> Path:
        """In the format that the name ends in: .svg, .png or .dot."""
        destination = full_path(path)
        write_atomically(destination, self.to_bytes(destination.suffix.lower().removeprefix(".")))
        return destination

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def __repr__(self) -> str:
        return f"<Picture of {len(self.scene.boxes)} boxes and {len(self.scene.links)} edges>"


def _dot(*lines: str) -> str:
    """A label in which backslashes, angle brackets and entities mean themselves."""
    import graphviz

    escaped = (graphviz.escape(line).replace("&", "&amp;") for line in lines)
    label: str = graphviz.nohtml("\\n".join(escaped))  # str() of it would undo this.
    return label


def site_svg(session: Session, site: SiteRef, theme: str = "light") -> str:
    """A site as decided, between its neighbours, as SVG that stands alone."""
    site = session.site(site)
    atlas = Atlas((), [site])
    nodes = views.nearest(atlas, site.members, len(site.members) + _CONTEXT_NODES, True)
    in_order = sorted(nodes, key=lambda node: node.index)
    scene = Composer(atlas, session.draft.patch, Marks()).compose(site.graph, in_order)
    return Picture(scene, theme).to_svg()


def site_alone(site: Site, patch: Patch) -> Scene:
    """Only the site's own nodes under the patch, for showing before beside after."""
    composer = Composer(Atlas((), [site]), patch, Marks(), framed=False)
    scene = composer.compose(site.graph, site.members[-views.MOST_NODES :])
    scene.links = [link._replace(label="") for link in scene.links]
    return scene
