"""Positions from Graphviz. It is given sizes and no text, so it loads no font and sees no name."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock
from typing import NamedTuple

import pygraphviz

from explorer.drawing.scene import Box, Scene

TITLE_HEIGHT = 24
ROW_HEIGHT = 15
TAB_HEIGHT = 17
MARGIN = 14
_INSET = 10
_POINTS_PER_INCH = 72
_SETTINGS = (
    "ranksep=0.38;nodesep=0.3;nslimit=4;nslimit1=4;mclimit=0.5;"
    'node[shape=box,fixedsize=true,label=""];edge[arrowsize=0.6];'
)
# Graphviz keeps its state in globals.
_GRAPHVIZ = Lock()

Point = tuple[float, float]


class Rect(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class Route(NamedTuple):
    """Cubic Bézier points, then the tip of the arrow."""

    points: list[Point]
    tip: Point


@dataclass(frozen=True)
class Layout:
    """Keyed by the place of each box and frame in its scene."""

    width: float
    height: float
    boxes: dict[int, Rect]
    frames: dict[int, Rect]
    routes: dict[tuple[int, int], Route]


def text_width(text: str, size: float) -> float:
    """A little over its width in Helvetica or Arial."""
    return size * sum(map(_character_width, text))


@lru_cache(maxsize=1024)
def _character_width(character: str) -> float:
    if character in " ijlft.,:;'|![]()/‹›·-r":
        return 0.35
    if character in "mwMW@%" or ord(character) > 0x2000:
        return 1.0 if ord(character) > 0x2E80 else 0.92
    return 0.73 if character.isupper() else 0.59


def tab_width(title: str) -> float:
    return text_width(title, 10.5) + 14


def _size(box: Box) -> tuple[float, float]:
    if box.shape == "stub":
        return text_width(box.title, 10.5) + 18, 19
    rows = (text_width(f"{row.name}  {row.text}", 10) + 16 for row in box.rows)
    width = max(52, text_width(box.title, 12.5) + 20, *rows)
    return width, TITLE_HEIGHT + (ROW_HEIGHT * len(box.rows) + 6 if box.rows else 0)


def lay_out(scene: Scene) -> Layout:
    place = {key: at for at, key in enumerate(scene.boxes)}
    contents: dict[str | None, list[str]] = {key: [] for key in (None, *scene.frames)}
    for at, box in enumerate(scene.boxes.values()):
        width, height = (round(side) / _POINTS_PER_INCH for side in _size(box))
        contents[box.frame].append(f"n{at}[width={width:.3f},height={height:.3f}];")
    for at, frame in reversed(list(enumerate(scene.frames.values()))):
        room = f'fixedsize="true" width="{round(tab_width(frame.title) + 4)}" height="12"'
        spacer = (
            f'<<table border="0" cellspacing="0" cellpadding="0" {room}><tr><td></td></tr></table>>'
        )
        inside = "".join(contents[frame.key])
        contents[frame.parent].append(f"subgraph cluster{at}{{margin=20;label={spacer};{inside}}}")
    edges = "".join(f"n{place[link.source]}->n{place[link.target]};" for link in scene.links)
    return _run_dot(f"digraph{{{_SETTINGS}{''.join(contents[None])}{edges}}}")


# Models repeat one block many times, and so do their views.
@lru_cache(maxsize=128)
def _run_dot(source: str) -> Layout:
    with _GRAPHVIZ:
        graph = pygraphviz.AGraph(string=source)
        result = json.loads(graph.draw(format="json0", prog="dot"))
        graph.close()
    _, _, width, height = map(float, result["bb"].split(","))

    def point(text: str) -> Point:
        x, y = text.split(",")[-2:]
        return float(x) + MARGIN, height - float(y) + MARGIN

    boxes, frames, places = {}, {}, {}
    for item in result.get("objects", ()):
        if item["name"].startswith("cluster"):
            left, bottom, right, top = map(float, item["bb"].split(","))
            # Drawn inside the room that it was given, which leaves a gap for the shapes' captions.
            x, y = point(f"{left + _INSET / 2},{top - _INSET}")
            rect = Rect(x, y, right - left - _INSET, top - bottom - 2 * _INSET)
            frames[int(item["name"].removeprefix("cluster"))] = rect
        else:
            x, y = point(item["pos"])
            across, down = (float(item[side]) * _POINTS_PER_INCH for side in ("width", "height"))
            places[item["_gvid"]] = at = int(item["name"].removeprefix("n"))
            boxes[at] = Rect(x - across / 2, y - down / 2, across, down)
    routes = {}
    for edge in result.get("edges", ()):
        if "pos" in edge:
            tip, *points = map(point, edge["pos"].split())
            routes[places[edge["tail"]], places[edge["head"]]] = Route(points, tip)
    return Layout(width + 2 * MARGIN, height + 2 * MARGIN, boxes, frames, routes)
