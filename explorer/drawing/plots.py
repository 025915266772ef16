"""Small line plots as SVG. They take their text colour from the page, so they suit any theme."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil, floor, log10
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from explorer.drawing.markup import Markup, join, shorten, tag
from explorer.dtypes import Array
from explorer.errors import ExplorerError

if TYPE_CHECKING:
    from explorer.numerics import Sweep

Range = tuple[float, float]

# Of middle lightness, to stand out on white and on black, and apart for colour-blind readers.
_COLOURS = ("#3b8ee8", "#e8801a", "#17a589", "#c061cb", "#e0526a", "#9a9a30")
_DASHES = (None, "5 3", "1.5 3", "8 3 2 3")
_WIDTH, _LEFT, _RIGHT = 340, 44, 10
_INNER = _WIDTH - _LEFT - _RIGHT
_ROW = 16
_LETTER = 6.0
_MOST_DECADES = 8
_SWEEP_VIEW = (-6.0, 4.0)


class Svg(Markup):
    """SVG text that a notebook shows as a picture."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        return str(self)


@dataclass(frozen=True)
class _Line:
    label: str
    y: Array
    style: int


@dataclass(frozen=True)
class _Panel:
    """`band` is a range of x to shade. `empty` is written where there is nothing to draw."""

    title: str
    x: Array
    lines: Sequence[_Line]
    height: int
    log: bool = False
    band: Range | None = None
    empty: str = "no finite values"


def line_plot(
    x: ArrayLike,
    curves: Mapping[str, ArrayLike],
    *,
    title: str = "",
    x_label: str = "x",
    log: bool = False,
    height: int = 160,
) -> Svg:
    """`curves` maps each label to its values at `x`. `log` plots their sizes by decade."""
    xs = np.asarray(x, np.float64)
    if xs.ndim != 1 or np.unique(xs[np.isfinite(xs)]).size < 2:
        raise ExplorerError("A plot needs x as one row with at least two different numbers.")
    order = np.argsort(xs)
    order = order[np.isfinite(xs[order])]
    lines = []
    for style, (label, values) in enumerate(curves.items()):
        y = np.asarray(values, np.float64)
        if y.shape != xs.shape:
            raise ExplorerError(f"The curve {label!r} has {y.size} values for {xs.size} of x.")
        lines.append(_Line(str(label), y[order], style))
    panel = _Panel(title, xs[order], lines, height, log)
    return _figure([panel], [(line.label, line.style) for line in lines], x_label, title)


def sweep_svg(sweep: Sweep, seen: Range | None = None) -> Svg:
    """The site's curve, and below it each error. `seen` is the range of its real activations."""
    x, wide = sweep.x, sweep.window
    near = slice(*np.searchsorted(x, (_SWEEP_VIEW[0], _SWEEP_VIEW[1] + 1e-9)))
    errors = [_Line(name, y[wide], at) for at, (name, y) in enumerate(sweep.errors().items())]
    curves = [_Line("before", sweep.before[near], 0), _Line("after", sweep.after[near], 1)]
    how = "observed" if sweep.observed else "predicted"
    panels = [
        _Panel(f"{sweep.old.label}, {sweep.dtype}", x[near], curves, 104, band=seen),
        _Panel(f"Error against float64 ({how})", x[wide], errors, 92, True, seen, "no error"),
    ]
    legend: list[tuple[str, int | None]] = [(line.label, line.style) for line in errors]
    if seen:
        legend.append((f"real activations, {_number(seen[0], 3)} to {_number(seen[1], 3)}", None))
    return _figure(panels, legend, "", sweep.summary)


def _figure(
    panels: Sequence[_Panel], legend: Sequence[tuple[str, int | None]], x_label: str, about: str
) -> Svg:
    parts, top = [], 2.0
    for panel in panels:
        if panel.title:
            title = shorten(panel.title, int(_WIDTH / 6.6))
            parts.append(tag("text", title, x=2, y=top + 11, font_weight=600))
        top += 22 if panel.title else 8
        parts.append(_draw(panel, top))
        top += panel.height + 24
    if x_label:
        middle = _LEFT + _INNER / 2
        parts.append(_label(shorten(x_label, 48), middle, top + 4, "middle"))
        top += _ROW
    keys, bottom = _legend(legend, top + 8)
    svg = tag(
        "svg",
        tag("title", about),
        parts,
        keys,
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {_WIDTH} {bottom:.0f}",
        role="img",
        fill="currentColor",
        font_size=11,
        font_family="system-ui, sans-serif",
        style="display:block;width:100%;max-width:480px",
    )
    return Svg(svg)


def _draw(panel: _Panel, top: float) -> Markup:
    x, bottom = panel.x, top + panel.height
    with np.errstate(divide="ignore", invalid="ignore"):
        ys = [np.log10(np.abs(line.y)) if panel.log else line.y for line in panel.lines]
    columns = (x - x[0]) / (x[-1] - x[0]) * _INNER + _LEFT
    traces = [_thinned(columns, y, peaks_only=panel.log) for y in ys]
    finite = np.concatenate([[], *(y[np.isfinite(y)] for _, y in traces)])
    parts = [_band(panel, top)] if panel.band else []
    for tick in _ticks(x[0], x[-1], 6):
        at = _LEFT + (tick - x[0]) / (x[-1] - x[0]) * _INNER
        parts.append(_rule(f"M{at:.1f} {top}V{bottom}", strong=tick == 0))
        anchor = "end" if at + len(_number(tick)) * _LETTER / 2 > _WIDTH else "middle"
        parts.append(_label(_number(tick), at, bottom + 14, anchor))
    parts.append(_rule(f"M{_LEFT} {bottom}h{_INNER}", strong=True))
    if not finite.size:
        return join(parts, _label(panel.empty, _LEFT + _INNER / 2, (top + bottom) / 2, "middle"))
    low, high, ticks = _decades(finite) if panel.log else _linear(finite)
    for tick, text in ticks.items():
        at = bottom - (tick - low) / (high - low) * panel.height
        parts.append(_rule(f"M{_LEFT} {at:.1f}h{_INNER}", strong=tick == 0 and not panel.log))
        parts.append(_label(text, _LEFT - 6, at + 3.5, "end"))
    drawn = list(zip(panel.lines, traces, strict=True))
    for line, (across, y) in drawn:
        # On a log scale an exact result lies on the floor.
        y = np.maximum(y, low) if panel.log else y
        down = bottom - (y - low) / (high - low) * panel.height
        parts.append(_stroke(_path(across, down), line.style, thin=panel.log))
    return join(parts)


def _thinned(columns: Array, y: Array, peaks_only: bool) -> tuple[Array, Array]:
    """A few points for each column of pixels, which keep its extremes."""
    if y.size <= 2 * _INNER:
        return columns, y
    # Rounding errors are noise under an envelope, and only the envelope is worth seeing.
    bins = (columns / (3 if peaks_only else 1)).astype(int)
    starts = np.flatnonzero(np.diff(bins, prepend=-1))
    ends = np.append(starts[1:], y.size) - 1
    highs = np.fmax.reduceat(y, starts)
    if peaks_only:
        return (columns[starts] + columns[ends]) / 2, highs
    lows, rising = np.fmin.reduceat(y, starts), y[starts] <= y[ends]
    across = np.column_stack([columns[starts], columns[ends]]).ravel()
    return across, np.where(rising, [lows, highs], [highs, lows]).T.ravel()


def _path(across: Array, down: Array) -> str:
    """Broken where a value is not finite."""
    finite = np.isfinite(down)
    moves = np.where(np.append(False, finite[:-1]), "L", "M")[finite].tolist()
    points = zip(moves, across[finite].tolist(), down[finite].tolist(), strict=True)
    return "".join([f"{move}{x:.1f} {y:.1f}" for move, x, y in points])


def _linear(values: Array) -> tuple[float, float, dict[float, str]]:
    low, high = (float(np.clip(each, -1e300, 1e300)) for each in (values.min(), values.max()))
    size = max(abs(low), abs(high))
    margin = (high - low) * 0.06 if high - low > max(size * 1e-9, 1e-300) else size / 10 + 1e-9
    low, high = low - margin, high + margin
    return low, high, {tick: _number(tick) for tick in _ticks(low, high, 5)}


def _decades(logs: Array) -> tuple[float, float, dict[float, str]]:
    high = floor(logs.max()) + 1
    low = max(floor(logs.min()), high - _MOST_DECADES)
    step = ceil((high - low) / 4)
    low = high - step * ceil((high - low) / step)
    powers = range(low, high + 1, step)
    return low, high, {power: f"1e{power}".replace("-", "−") if power else "1" for power in powers}


def _ticks(low: float, high: float, most: int) -> list[float]:
    decade = 10.0 ** floor(log10((high - low) / most))
    step = next(
        decade * each for each in (1, 2, 5, 10, 20) if (high - low) / (decade * each) <= most
    )
    return [count * step for count in range(ceil(low / step - 1e-9), floor(high / step + 1e-9) + 1)]


def _number(value: float, digits: int = 4) -> str:
    text = f"{value + 0.0:.{digits}g}"
    if 0 < abs(value) < 1e-3 and "e" not in text:
        text = np.format_float_scientific(value, digits, trim="-")
    return text.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-").replace("-", "−")


def _band(panel: _Panel, top: float) -> Markup:
    assert panel.band
    first, last = panel.x[0], panel.x[-1]
    start, end = _LEFT + (np.clip(panel.band, first, last) - first) / (last - first) * _INNER
    return _shade(start, top, max(end - start, 1.5), panel.height)


def _shade(x: float, y: float, width: float, height: float) -> Markup:
    return tag("rect", x=f"{x:.1f}", y=y, width=f"{width:.1f}", height=height, opacity=0.1)


def _rule(path: str, strong: bool) -> Markup:
    return tag("path", d=path, stroke="currentColor", opacity=0.35 if strong else 0.1)


def _label(text: str, x: float, y: float, anchor: str) -> Markup:
    return tag("text", text, x=f"{x:.1f}", y=f"{y:.1f}", text_anchor=anchor, opacity=0.75)


def _stroke(path: str, style: int, thin: bool = False) -> Markup:
    """Later lines are dashed, so that one that lies on another leaves both in sight."""
    return tag(
        "path",
        d=path,
        fill="none",
        stroke=_COLOURS[style % len(_COLOURS)],
        stroke_width=1.5 if thin else 2.2,
        stroke_dasharray=_DASHES[style % len(_DASHES)],
        stroke_linejoin="round",
    )


def _legend(entries: Sequence[tuple[str, int | None]], y: float) -> tuple[Markup, float]:
    """A style of None stands for the shaded band. Also returns where the legend ends."""
    parts, x = [], 2.0
    for label, style in entries:
        label = shorten(label, 50)
        width = 23 + len(label) * _LETTER
        if x > 2 and x + width > _WIDTH:
            x, y = 2.0, y + _ROW
        key = _shade(x, y - 9, 18, 11) if style is None else _stroke(f"M{x} {y - 3.5}h18", style)
        parts += [key, tag("text", label, x=x + 23, y=y)]
        x += width + 12
    return join(parts), y + 6
