"""A scene as SVG. Its looks are in graph.css."""

from __future__ import annotations

import json
from math import hypot
from operator import mul

from explorer.drawing.layout import (
    MARGIN,
    ROW_HEIGHT,
    TAB_HEIGHT,
    TITLE_HEIGHT,
    Rect,
    Route,
    lay_out,
    tab_width,
    text_width,
)
from explorer.drawing.markup import Command, Markup, escape
from explorer.drawing.scene import Box, Frame, Link, Scene
from explorer.drawing.theme import standalone_style

_RADIUS = 5
_LABEL_DROP = 9
_SAMPLES = 16


def render(scene: Scene, *, theme: str | None = None, clickable: bool = False) -> Markup:
    """With a theme the SVG stands alone. Without one, the widget's style sheet colours it."""
    layout = lay_out(scene)
    place = {key: at for at, key in enumerate(scene.boxes)}
    routes = [
        (link, route)
        for link in scene.links
        if (route := layout.routes.get((place[link.source], place[link.target])))
    ]
    frames = [(frame, layout.frames[at]) for at, frame in enumerate(scene.frames.values())]
    captions, right = _captions(scene, {frame.key: rect for frame, rect in frames}, routes)
    width, height = round(max(layout.width, right + MARGIN / 2)), round(layout.height)
    parts = [
        *(_frame(frame, rect, clickable) for frame, rect in frames),
        *(_edge(link, route) for link, route in routes),
        *captions,
        *(_tab(frame, rect, clickable) for frame, rect in frames),
        *(_box(box, layout.boxes[at], clickable) for at, box in enumerate(scene.boxes.values())),
    ]
    if theme:
        paper = _rect("paper", Rect(0, 0, width, height), 0)
        parts.insert(0, f"<style>{standalone_style(theme)}</style>{paper}")
    return Markup(
        f'<svg xmlns="http://www.w3.org/2000/svg" class="fx-{theme or "graph"}" width="{width}" '
        f'height="{height}" viewBox="0 0 {width} {height}">{"".join(parts)}</svg>'
    )


def _group(item: Box | Frame, style: str, clickable: bool, content: str, key: bool = True) -> str:
    attributes = f' data-site="{escape(item.site)}"' if item.site is not None else ""
    if clickable:
        attributes += _click(item.command) + (f' data-key="{escape(item.key)}"' if key else "")
    return f'<g class="{" ".join([style, *item.styles]).strip()}"{attributes}>{content}</g>'


def _click(command: Command | None) -> str:
    return f' data-do="{escape(json.dumps(command))}"' if command else ""


def _rect(style: str, rect: Rect, radius: float) -> str:
    return (
        f'<rect class="{style}" x="{rect.x:.1f}" y="{rect.y:.1f}" width="{rect.width:.1f}" '
        f'height="{rect.height:.1f}" rx="{radius:g}"/>'
    )


def _text(style: str, x: float, y: float, content: str, extra: str = "") -> str:
    return f'<text class="{style}" x="{x:.1f}" y="{y:.1f}"{extra}>{content}</text>'


def _frame(frame: Frame, rect: Rect, clickable: bool) -> str:
    return _group(frame, "frame", clickable, _rect("area", rect, 9))


def _tab(frame: Frame, rect: Rect, clickable: bool) -> str:
    tab = Rect(rect.x + 4, rect.y + 4, tab_width(frame.title), TAB_HEIGHT)
    title = _text("title", tab.x + tab.width / 2, tab.y + 12, escape(frame.title))
    return _group(frame, "tab", clickable, _rect("pill", tab, 6) + title, key=False)


def _box(box: Box, rect: Rect, clickable: bool) -> str:
    x, y, width, height = rect
    radius = height / 2 if box.shape in ("stub", "end") and not box.rows else _RADIUS
    parts = [f"<title>{escape(box.tooltip)}</title>"]
    if "lit" in box.styles or "chosen" in box.styles:
        parts.append(_rect("halo", Rect(x - 3, y - 3, width + 6, height + 6), radius + 3))
    if box.rows:
        corner, side = f"a{_RADIUS} {_RADIUS} 0 0 1 {_RADIUS}", TITLE_HEIGHT - _RADIUS
        parts.append(_rect("body", rect, radius))
        parts.append(
            f'<path class="head" d="M{x:.1f} {y + TITLE_HEIGHT:.1f}v-{side}{corner} -{_RADIUS}'
            f'h{width - 2 * _RADIUS:.1f}{corner} {_RADIUS}v{side}z"/>'
        )
    else:
        parts.append(_rect("head", rect, radius))
    parts.append(
        _text("title", x + width / 2, y + min(height, TITLE_HEIGHT) / 2 + 4, escape(box.title))
    )
    for at, row in enumerate(box.rows):
        name = f'<tspan class="name">{escape(row.name)}</tspan> ' if row.name else ""
        baseline = y + TITLE_HEIGHT + ROW_HEIGHT * (at + 1) - 1
        click = _click(row.command) if clickable else ""
        parts.append(_text(f"row {row.style}", x + 8, baseline, name + escape(row.text), click))
    return _group(box, f"box {box.shape}", clickable, "".join(parts))


def _edge(link: Link, route: Route) -> str:
    start, *rest = (f"{x:.1f} {y:.1f}" for x, y in route.points)
    (base_x, base_y), (tip_x, tip_y) = route.points[-1], route.tip
    scale = 3 / (hypot(tip_x - base_x, tip_y - base_y) or 1)
    across, down = (tip_y - base_y) * scale, (base_x - tip_x) * scale
    arrow = (
        f"M{tip_x:.1f} {tip_y:.1f}L{base_x + across:.1f} {base_y + down:.1f} "
        f"{base_x - across:.1f} {base_y - down:.1f}z"
    )
    return (
        f'<g class="edge"><title>{escape(link.tooltip)}</title>'
        f'<path class="line" d="M{start}C{" ".join(rest)}"/><path class="arrow" d="{arrow}"/></g>'
    )


def _captions(
    scene: Scene, frames: dict[str, Rect], routes: list[tuple[Link, Route]]
) -> tuple[list[str], float]:
    """Each shape once per box, beside its rightmost edge, unless another caption is in the way."""
    spots: dict[tuple[str, str], tuple[float, float]] = {}
    for link, route in routes:
        source, target = scene.boxes[link.source], scene.boxes[link.target]
        # A site is elementwise, so the shape inside it is the one around it.
        if link.label and (source.site is None or source.site != target.site):
            top = route.points[0][1]
            if source.frame and source.site is not None:
                frame = frames[source.frame]
                top = max(top, min(frame.y + frame.height, route.tip[1] - 2 * _LABEL_DROP))
            spot = _point_at(route, top + _LABEL_DROP)
            spots[link.source, link.label] = max(spot, spots.get((link.source, link.label), spot))
    taken: list[Rect] = []
    captions = []
    for (_, label), (x, y) in spots.items():
        new = Rect(x + 6, y, text_width(label, 9.5), 10)
        if not any(_overlap(new, old) for old in taken):
            taken.append(new)
            captions.append(_text("shape", new.x, y + 3, escape(label)))
    return captions, max((rect.x + rect.width for rect in taken), default=0)


def _point_at(route: Route, height: float) -> tuple[float, float]:
    """Where the edge first comes down to this height."""
    for start in range(0, len(route.points) - 1, 3):
        controls = route.points[start : start + 4]
        for step in range(_SAMPLES + 1) if controls[-1][1] >= height else ():
            t = step / _SAMPLES
            weights = ((1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t), t**3)
            x, y = (sum(map(mul, weights, axis)) for axis in zip(*controls, strict=True))
            if y >= height:
                return x, height
    return route.points[-1]


def _overlap(a: Rect, b: Rect) -> bool:
    return abs(a.y - b.y) < a.height and a.x < b.x + b.width and b.x < a.x + a.width
