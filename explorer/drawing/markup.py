"""HTML and SVG built so that a name from a model can only ever be text."""

from __future__ import annotations

import html
import json
import re
from collections.abc import Iterable

from explorer.display import html_text, printable

# What a click asks of the widget: a command's name, then its arguments.
Command = tuple[object, ...]

_ILLEGAL_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_VOID = {"input", "img"}


class Markup(str):
    """Text that is markup already, which `tag` does not escape again."""

    __slots__ = ()


def escape(text: object) -> str:
    escaped = html.escape(_ILLEGAL_IN_XML.sub("\ufffd", str(text)))
    # Parsers would turn these into spaces inside an attribute.
    return escaped.replace("\n", "&#10;").replace("\r", "&#13;").replace("\t", "&#9;")


def join(*children: object) -> Markup:
    """Escapes text, flattens lists and generators, and leaves out None and False."""
    parts: list[str] = []
    for child in children:
        if isinstance(child, Markup):
            parts.append(child)
        elif isinstance(child, Iterable) and not isinstance(child, str):
            parts.append(join(*child))
        elif child is not None and child is not False:
            parts.append(escape(child))
    return Markup("".join(parts))


def tag(selector: str, /, *children: object, do: Command | None = None, **given: object) -> Markup:
    """`selector` is "name.class.class". In attribute names, "_" stands for "-"."""
    name, *classes = selector.split(".")
    given |= {"class": " ".join(filter(None, classes)) or None, "data-do": do and json.dumps(do)}
    attributes = "".join(
        f' {key.replace("_", "-")}="{escape(value)}"'
        for key, value in given.items()
        if value is not None and value is not False
    )
    end = "" if name in _VOID else f"</{name}>"
    return Markup(f"<{name}{attributes}>{join(*children)}{end}")


def prose(message: str) -> Markup:
    """A message with its backticked names set as code."""
    return Markup(html_text(message))


def shorten(text: str, limit: int) -> str:
    """On one line, with the middle left out, since names differ at both ends."""
    if len(text) > limit:
        head = (limit - 1) // 3
        text = f"{text[:head]}…{text[head + 1 - limit :]}"
    return printable(text)
