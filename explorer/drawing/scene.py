"""What one view holds, before it has positions."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from explorer.drawing.markup import Command


class Row(NamedTuple):
    """A line under a box's title. `style` is a CSS class."""

    name: str
    text: str = ""
    style: str = ""
    command: Command | None = None


@dataclass(slots=True)
class Box:
    """An op, a collapsed group, a graph's input or output ("end"), or an edge that leaves."""

    key: str
    shape: Literal["op", "group", "end", "stub"]
    title: str
    tooltip: str = ""
    styles: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    command: Command | None = None
    frame: str | None = None
    site: str | None = None


@dataclass(slots=True)
class Frame:
    """The outline of a site or of an expanded group. `parent` is another frame's key."""

    key: str
    title: str
    styles: list[str]
    command: Command
    parent: str | None = None
    site: str | None = None


class Link(NamedTuple):
    source: str
    target: str
    label: str = ""
    tooltip: str = ""


@dataclass(slots=True)
class Scene:
    """A frame comes after its parent."""

    boxes: dict[str, Box] = field(default_factory=dict)
    frames: dict[str, Frame] = field(default_factory=dict)
    links: list[Link] = field(default_factory=list)
