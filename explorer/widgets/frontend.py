"""The browser's code as one module, since anywidget cannot resolve imports between files."""

from __future__ import annotations

import json
import re
from pathlib import Path

from explorer.drawing.theme import graph_style, palette

_STATIC = Path(__file__).parent / "static"
_SCRIPTS = ("camera.js", "sites.js", "strip.js", "keys.js", "main.js")
_LINKAGE = re.compile(r'^import .* from "\./.*\n|^export (?!default)', re.MULTILINE)
_DARK_PAGES = 'body:is([data-jp-theme-light="false"], .vscode-dark)'


def _read(name: str) -> str:
    return (_STATIC / name).read_text(encoding="utf-8")


def _colours(scope: str, theme: str) -> str:
    variables = "".join(f"--fx-{name}:{colour};" for name, colour in palette(theme).items())
    return f"{scope}{{color-scheme:{theme};{variables}}}"


def _script(name: str) -> str:
    return _LINKAGE.sub("", _read(name))


def preamble() -> str:
    """STYLE and dom.js. Given to anywidget as CSS, STYLE would restyle the page at each widget."""
    colours = _colours(".fx", "light") + _colours(f"{_DARK_PAGES} .fx", "dark")
    style = colours + _read("widget.css") + graph_style()
    return f"const STYLE = {json.dumps(style)};\n{_script('dom.js')}"


def module() -> str:
    return "\n".join([preamble(), *map(_script, _SCRIPTS)])
