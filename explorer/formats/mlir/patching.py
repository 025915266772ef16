"""Splices edits into the text. Every byte outside a replaced or dead op stays as it was."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import unified_diff
from itertools import count
from typing import NamedTuple

from explorer.formats.mlir.syntax import NAME, Document, Op
from explorer.patch import Patch
from explorer.progress import tracked

_NAME = re.compile(NAME.encode())
_LINE_END = re.compile(rb"\r\n?|\n")
_REST_IS_BLANK = re.compile(rb"[ \t]*+(?:\r\n?|\n|\Z)")
_INDENT = re.compile(rb"[ \t]*+")
_CONTEXT_LINES = 1
_LONGEST_SHOWN_LINE = 400
_LONGEST_CONTEXT_LINE = 120


class Splice(NamedTuple):
    start: int
    end: int
    text: bytes


def splices(document: Document, patch: Patch) -> list[Splice]:
    found = [_removal(document, node.native) for node in tracked(patch.removed, "Removing ops")]
    for root, edit in tracked(patch.edits.items(), "Writing the edits"):
        statements = [text for node in edit.nodes for text in node.native.statements]
        found.append(_replacement(document, root.native, statements))
    return sorted(found)


def spliced(
    data: bytes, changes: Iterable[Splice], start: int = 0, end: int | None = None
) -> bytes:
    view, parts = memoryview(data), list[bytes | memoryview]()
    for change in changes:
        parts += [view[start : change.start], change.text]
        start = change.end
    return b"".join([*parts, view[start:end]])


def renaming(document: Document, function: Op, names: Mapping[str, str]) -> list[Splice]:
    """Values that already have one of the new names get another, which the function lacks."""
    mentions = list(_NAME.finditer(document.data, function.start, function.end))
    taken = {each[0].decode() for each in mentions} | set(names.values())
    moved = dict(names)
    for name in set(names.values()) - set(names):
        spare = (f"%was{'_' * length}{name[1:]}" for length in count(1))
        moved[name] = next(each for each in spare if each not in taken)
    found = ((each, moved.get(each[0].decode())) for each in mentions)
    return [Splice(*each.span(), name.encode()) for each, name in found if name]


def _indent_before(document: Document, op: Op) -> int:
    """Where the spaces before the op start."""
    at = op.start
    while at and document.data[at - 1] in b" \t":
        at -= 1
    return at


def _starts_line(document: Document, at: int) -> bool:
    return at == document.top.start or document.data[at - 1] in b"\r\n"


def _removal(document: Document, op: Op) -> Splice:
    margin = _indent_before(document, op)
    rest = _REST_IS_BLANK.match(document.data, op.end)
    if rest and _starts_line(document, margin):
        return Splice(margin, rest.end(), b"")
    spaces = _INDENT.match(document.data, op.end)
    assert spaces
    return Splice(op.start, spaces.end(), b"")


def _replacement(document: Document, op: Op, statements: Sequence[str]) -> Splice:
    data, margin = document.data, _indent_before(document, op)
    indent = data[margin : op.start] if _starts_line(document, margin) else b"  "
    before = data[max(margin - 2, 0) : margin]
    line_end = _LINE_END.search(before) or _LINE_END.search(data, op.end, op.end + 10_000)
    separator = (b"\r\n" if before == b"\r\n" else line_end[0] if line_end else b"\n") + indent
    location = b" " + data[op.location : op.end] if op.location > max(op.colon, op.arrow) else b""
    texts = (each.encode().replace(b"\n", separator) + location for each in statements)
    return Splice(op.start, op.end, separator.join(texts))


def diff(document: Document, changes: Sequence[Splice]) -> str:
    """Unified, and made from the changed lines alone, so its cost does not grow with the file."""
    lines = [f"--- {document.name}", f"+++ {document.name}"]
    drift = 0
    for start, end, group in _hunks(document, changes):
        old = _lines(document.data[start:end])
        new = _lines(spliced(document.data, group, start, end))
        first = document.line_of(start)
        lines.append(f"@@ -{first},{len(old)} +{first + drift},{len(new)} @@")
        lines += map(_cut, list(unified_diff(old, new, n=len(old) + len(new), lineterm=""))[3:])
        drift += len(new) - len(old)
    return "\n".join(lines) + "\n"


def _lines(text: bytes) -> list[str]:
    return [line[: 4 * _LONGEST_SHOWN_LINE].decode(errors="replace") for line in text.splitlines()]


def _cut(line: str) -> str:
    most = _LONGEST_CONTEXT_LINE if line.startswith(" ") else _LONGEST_SHOWN_LINE
    return line if len(line) <= most else f"{line[:most]}…"


def _hunks(
    document: Document, changes: Sequence[Splice]
) -> Iterator[tuple[int, int, list[Splice]]]:
    data = document.data
    start = end = 0
    group: list[Splice] = []
    for change in changes:
        low, high = document.line_start(change.start), change.end - 1
        for _ in range(_CONTEXT_LINES):
            step = 2 if data[max(low - 2, 0) : low] == b"\r\n" else 1
            low = document.line_start(max(low - step, 0))
        for _ in range(_CONTEXT_LINES + 1):
            high = data.find(b"\n", high) + 1 or len(data)
        if group and low > end:
            yield start, end, group
            group = []
        start, end = start if group else low, high
        group.append(change)
    if group:
        yield start, end, group
