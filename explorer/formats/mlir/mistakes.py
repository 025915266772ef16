"""Slips that leave brackets and names in order, in the ops whose syntax is known here."""

from __future__ import annotations

import re

from explorer.errors import ExplorerError
from explorer.formats.mlir.syntax import BLANK, NAME, Document, Op
from explorer.formats.mlir.typenames import group_end, leading_type

_NUMBER = r"-?0x[\dA-Fa-f]++|[-+]?\d++(?:\.\d*+)?(?:[eE][-+]?\d++)?|true|false"
# People write "..." for data that they have cut out.
_BAD_SPLAT = re.compile(rf"dense<\s*+(?![\"\[(>/]|\.\.\.|(?:{_NUMBER})\s*+[>/])".encode())
_OPERAND = rf"{BLANK}{NAME}(?:#\d++)?"
_BAD_COMMA = re.compile(rf"{BLANK}\(?{_OPERAND}(?>(?:{BLANK},{_OPERAND})*){BLANK}(?=[%,])".encode())
_ALIAS = re.compile(r"![\w$-]+")
_BLANK = re.compile(BLANK.encode())
_ARROW = re.compile(rf"{BLANK}->{BLANK}")
_SPLAT_IS_WITHIN = 200
_LONGEST_SIGNATURE = 20_000


def check_splat(document: Document, constant: Op) -> None:
    """Left unread, a mistyped alpha would make its site a look-alike."""
    start = document.data.find(b"dense<", constant.head, constant.head + _SPLAT_IS_WITHIN)
    if 0 <= start < constant.end and (bad := _BAD_SPLAT.match(document.data, start)):
        raise document.error(bad.end(), "this is not a number")


def check_commas(document: Document, op: Op) -> None:
    """For an op that starts with the list of its operands."""
    if bad := _BAD_COMMA.match(document.data, op.head, op.end):
        raise document.error(bad.end(), "operands are separated by one ','")


def check_ending(document: Document, holder: Op) -> None:
    """For a func.func or module in its own syntax, which ends with its body."""
    at = _past_blanks(document, holder.regions[-1].end)
    if at < holder.end and at != holder.location:
        raise document.unexpected(at)


def check_alias(document: Document, op: Op, spelling: str) -> None:
    """A function copied without its aliases would otherwise just seem to have no sites."""
    if _ALIAS.fullmatch(spelling) and spelling not in document.aliases:
        at = document.data.find(spelling.encode(), op.colon, op.end)
        raise document.error(max(at, op.start), f"the type `{spelling}` is not defined")


def bad_signature(document: Document, op: Op) -> ExplorerError:
    """An op runs until the next one starts, so a broken line after it looks like part of it."""
    text = document.data[op.colon : min(op.end, op.colon + _LONGEST_SIGNATURE)].decode("latin-1")
    opening = _past_blanks(document, op.colon) - op.colon
    if op.colon and (arrow := _ARROW.match(text, group_end(text, opening))):
        results = leading_type(text, arrow.end())
        at = _past_blanks(document, op.colon + arrow.end() + len(results))
        if results and at < op.end and at != op.location:
            return document.unexpected(at)
    return document.error(
        op.colon - 1 if op.colon else op.end,
        f"`{op.name}` must end in `: (types) -> types`, with a type for each of its "
        f"{len(op.operands)} operand(s) and {len(op.results)} result(s)",
    )


def _past_blanks(document: Document, at: int) -> int:
    blank = _BLANK.match(document.data, at)
    assert blank
    return blank.end()
