"""The colours of both themes, for the widget's style sheet and for pictures that stand alone."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from explorer.drawing.labels import SIGNS
from explorer.errors import unknown

THEMES = ("light", "dark")
_COLOURS: Mapping[str, tuple[str, str]] = {
    "paper": ("#f7f8fa", "#17191d"),
    "card": ("#ffffff", "#22252b"),
    "ink": ("#1d232c", "#e4e7ec"),
    "faint": ("#626c7a", "#9aa3b0"),
    "rule": ("#d8dce3", "#3a3f48"),
    "wire": ("#7d8794", "#7f8896"),
    "module": ("#e7eaf0", "#343943"),
    "accent": ("#1f66e0", "#6aa5ff"),
    "lit": ("#ffc21a", "#e0a800"),
    "bad": ("#c42b2b", "#ff8580"),
    "textbook": ("#1f66e0", "#6aa5ff"),
    "disguised": ("#8440d6", "#bd93f9"),
    "approximate": ("#ab5c00", "#f2b04c"),
    "lookalike": ("#626c7a", "#9aa3b0"),
    "fused": ("#0a7684", "#4fcbd9"),
    "applied": ("#15803d", "#56d087"),
    "rejected": ("#c42b2b", "#ff8580"),
    "repaired": ("#0a7684", "#4fcbd9"),
    "lowered": ("#8a5a2b", "#d9ab7c"),
    "substituted": ("#b8287d", "#f78cc6"),
}
_PARTITIONS = ("#2563c9", "#b85c00", "#17824a", "#9b3fc4", "#b8325f", "#0c7c8c")
PARTITION_COLOURS = len(_PARTITIONS)
# A box's title is white on these, in both themes.
FILLS: Mapping[str, str] = {
    "k-layer": "#34588f",
    "k-activation": "#a0432e",
    "k-norm": "#2f7356",
    "k-pool": "#28707f",
    "k-layout": "#7b6142",
    "k-data": "#6b558f",
    "k-quantize": "#8a4a72",
    "k-control": "#7d6a14",
    "k-math": "#475160",
    "p-none": "#6b7078",
    **{f"p-{at}": colour for at, colour in enumerate(_PARTITIONS)},
}


def palette(theme: str) -> dict[str, str]:
    if theme not in THEMES:
        raise unknown("theme", theme, THEMES)
    return {name: pair[THEMES.index(theme)] for name, pair in _COLOURS.items()}


@cache
def graph_style() -> str:
    """In terms of the variables --fx-<colour>."""
    rules = [(Path(__file__).parent / "graph.css").read_text(encoding="utf-8")]
    rules += [f".fx-graph .{style} .head{{fill:{fill}}}" for style, fill in FILLS.items()]
    for state in SIGNS:
        colour, scope = f"var(--fx-{state})", f".fx-graph .s-{state}"
        rules.append(f"{scope} .area{{stroke:{colour}}}")
        rules.append(f"{scope} .area,{scope} .pill,{scope}.row{{fill:{colour}}}")
    return "".join(rules)


@cache
def standalone_style(theme: str) -> str:
    """With the variables written out, since few SVG readers know them."""
    colours = palette(theme)
    style = re.sub(r"var\(--fx-(\w+)\)", lambda found: colours[found[1]], graph_style())
    return style.replace(".fx-graph", f".fx-{theme}")
