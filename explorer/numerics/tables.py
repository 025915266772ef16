"""The layout that numerical results share: a finding, tables, then remarks."""

from collections.abc import Iterable, Sequence

from explorer.display import NO_MATHS, html_table, html_text, printable

MOST_ROWS = 40


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    rest = [[f"and {len(rows) - MOST_ROWS:,} more"]] * (len(rows) > MOST_ROWS)
    return html_table(headings, [*rows[:MOST_ROWS], *rest])


def page(summary: str, tables: Iterable[str], notes: Iterable[str]) -> str:
    remarks = "".join(f'<p style="opacity:.75">{html_text(note)}</p>' for note in notes)
    finding = f"<p><b>{html_text(summary)}</b></p>"
    return f'<div class="{NO_MATHS}">{finding}{"".join(tables)}{remarks}</div>'


def lines(*texts: str) -> str:
    return "\n".join(map(printable, texts))


def figure(number: float | None) -> str:
    return "" if number is None else f"{number:.3g}"
