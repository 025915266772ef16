"""Tables and messages as plain text and as HTML. Whatever goes in comes out as text."""

import re
from collections.abc import Iterable, Sequence
from html import escape

_QUOTED = re.compile(r"`([^`]*)`")
# A name from a model could otherwise move a terminal's cursor or start a line of its own.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
# Jupyter would otherwise typeset whatever lies between two dollar signs.
NO_MATHS = "tex2jax_ignore mathjax_ignore"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: object) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def html_text(message: object) -> str:
    """Escaped, with each `name` set as code."""
    return _QUOTED.sub(r"<code>\1</code>", escape(printable(message)))


def html_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A cell that is a list gets one line for each item."""

    def row(tag: str, cells: Sequence[object]) -> str:
        texts = ("<br>".join(map(html_text, _lines(cell))) for cell in cells)
        return (
            "<tr>" + "".join(f'<{tag} style="text-align:left">{t}</{tag}>' for t in texts) + "</tr>"
        )

    body = "".join(row("td", cells) for cells in rows)
    head = row("th", headings)
    return (
        f'<table class="{NO_MATHS}"><thead>{head}</thead><tbody>{body}</tbody></table>'
        if body
        else ""
    )


def text_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns. A last cell that is a list goes below its row, one line for each item."""
    table: list[list[object]] = [list(headings), *map(list, rows)]
    notes = [row.pop() if isinstance(row[-1], list) else [] for row in table]
    cells = [[printable(cell) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*cells, strict=False)]
    lines = []
    for row, below in zip(cells, notes, strict=True):
        lines.append("  ".join(map(str.ljust, row, widths)).rstrip())
        lines += [f"    {printable(note)}" for note in _lines(below)]
    return "\n".join(lines) if len(table) > 1 else ""


def _lines(cell: object) -> list[object]:
    return cell if isinstance(cell, list) else [cell]
