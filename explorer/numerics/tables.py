"""The HTML form that numerical results share."""

from collections.abc import Iterable, Sequence
from html import escape

MOST_ROWS = 40
_CELL = 'style="text-align:left;padding:2px 10px 2px 0;overflow-wrap:anywhere"'


def table(heads: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    def line(cells: Iterable[object], kind: str) -> str:
        return f"<tr>{''.join(f'<{kind} {_CELL}>{escape(str(c))}</{kind}>' for c in cells)}</tr>"

    if not rows:
        return ""
    body = [line(row, "td") for row in rows[:MOST_ROWS]]
    if len(rows) > MOST_ROWS:
        body.append(line([f"and {len(rows) - MOST_ROWS:,} more"], "td"))
    return f"<table><thead>{line(heads, 'th')}</thead><tbody>{''.join(body)}</tbody></table>"


def page(summary: str, tables: Iterable[str], notes: Iterable[str]) -> str:
    remarks = "".join(f'<p style="opacity:.75">{escape(note)}</p>' for note in notes)
    return f"<div><p><b>{escape(summary)}</b></p>{''.join(tables)}{remarks}</div>"


def figure(number: float | None) -> str:
    return "" if number is None else f"{number:.3g}"
