"""The structure of MLIR text: ops, the names they define and use, regions, and where each lies.

Every dialect has its own op syntax, so none is parsed here. An op runs until the next one starts,
and all that is assumed is what the language fixes: its tokens, and that brackets balance. The
text stays bytes, and long constants are stepped over, not read.
"""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass, field

from explorer.errors import ExplorerError
from explorer.progress import report

MAX_NESTING = 100
MAX_RESULTS = 100_000
_BYTES_BETWEEN_REPORTS = 2**16

Span = tuple[int, int]


def _run(pattern: str) -> str:
    # As (?:pattern)*+, which Python gets wrong before 3.11.5.
    return f"(?>(?:{pattern})*)"


BLANK = r"\s*+" + _run(r"//[^\r\n]*+\s*+")
NAME = r"%[\w$.-]++"
STRING = '"' + _run(r'[^"\\\r\n]++|\\.') + '"'
_BARE = r"[A-Za-z_][\w$]*+"
_DOTTED = rf"{_BARE}\.[\w$.]*+"
_KEYWORD = (
    r"(?:return|yield|call|call_indirect)(?![\w$.])"
    r"|module(?=\s*+(?:[{@]|attributes))|func(?=\s++(?:@|private|public))"
)
_QUOTED = rf'"{_DOTTED}"(?={BLANK}\()'
_FLAT = r"<[\w ?*,:.+]{0,200}+>"
# What brackets may hold, and yet be passed whole: no value, comment, region or long constant.
_PLAIN = _run(
    rf'[\w ,.:=#!]++|{_FLAT}|\[[\w ,#]{{0,200}}+\]|"[^"\\\r\n]{{0,200}}+"|\[(?:"\w++",? ?){{1,9}}\]'
)
_ALIAS = rf"[#!][\w$.-]++(?={BLANK}=)"
_REFERENCE = rf"{NAME}(?:#\d++|:\d++(?![\w.]))?"

# What the structure does not depend on. One match passes a whole run of it.
_FILLER = "|".join([
    rf"(?!{_KEYWORD}|loc{BLANK}\(|dense<\[){_BARE}(?!\.)",
    _FLAT,
    rf"\({_PLAIN}\)",
    rf"\{{\w++ ={_PLAIN}\}}",
    r"[,=?*+|~;&]|-(?!>)|/(?!/)|[<>]=",
    r"\d[\w.]*+|\.\.\.",
    rf"(?!{_ALIAS})[#!][\w$.-]++",
    rf"@(?:[\w$.-]++|{STRING})",
])  # fmt: skip
_DEFINER = rf"{_QUOTED}|{_DOTTED}|(?!(?:max|min|affine_map|symbol)\b){_BARE}"
_KINDS = {
    "names": f"(?P<list>{_REFERENCE}{_run(f'{BLANK},{BLANK}{_REFERENCE}')})"
    rf"(?:{BLANK}(?P<binds>=){BLANK}(?P<definer>{_DEFINER})?)?",
    "colon": ":", "arrow": "->", "open": r"[(\[<]", "close": r"[)\]>}]", "metadata": r"\{-#",
    "brace": r"\{", "op": f"{_QUOTED}|{_DOTTED}|{_KEYWORD}", "string": '"', "location": "loc",
    "elements": r"dense<\[", "label": r"\^[\w$.-]++", "alias": _ALIAS, "end": r"\Z", "stray": ".",
}  # fmt: skip
_ANY_KIND = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KINDS.items())
_TOKEN = re.compile(f"(?P<filler>{_run(f'{BLANK}(?:{_FILLER})')}){BLANK}(?:{_ANY_KIND})".encode())
_LISTED = re.compile(rf"//[^\r\n]*+|({NAME})(?:([#:])(\d++))?")
_DICTIONARY = re.compile(
    rf"{BLANK}(?:[\[(]|(?!(?:\w+\.)?(?:return|yield|terminator)\b)"
    rf"(?:[\w$.]++|{STRING}){BLANK}[=,}}])".encode()
)
_STRING = re.compile(STRING.encode())
_WORD = re.compile(rf"{BLANK}([\w%$.\x80-\xff]{{1,30}}|.?)".encode(), re.DOTALL)
# A branch's arguments are followed by another label or by the end of its block, never by a colon.
_BLOCK_HEADER = re.compile(rf"{BLANK}(?:\((?:{STRING}|[^\"^{{}}=])*?\){BLANK})?:".encode())
_METADATA = re.compile(
    rf'{BLANK}(?:(#-\}})|([\w$.-]++|{STRING}){BLANK}:{BLANK}(")?|[\w$.{{}},]++)'.encode()
)
_STARTERS = frozenset({"names", "op", "label", "alias"})
_CLOSERS = dict(zip(b"([{<", b")]}>", strict=True))


@dataclass(eq=False, slots=True)
class Op:
    """Offsets are into the document; those of parts that the op lacks are 0.

    `head` is just past its name. `colon` and `arrow` are just past the last ones outside brackets.
    `operands` are all the names that it mentions, and `bound` those that it follows with "=".
    """

    name: str
    start: int
    head: int
    end: int
    quoted: bool = False
    results: tuple[str, ...] = ()
    operands: list[str] = field(default_factory=list)
    bound: list[str] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    colon: int = 0
    arrow: int = 0
    location: int = 0


@dataclass(eq=False, slots=True)
class Region:
    """A block's label stands among `ops`, as an op named "^..." that lists its arguments."""

    start: int
    end: int = 0
    ops: list[Op] = field(default_factory=list)


class Bookmark:
    """Reports how far a pass through the text has come, however its ops nest."""

    def __init__(self, stage: str, data: bytes) -> None:
        self._stage = stage
        self._size = len(data)
        self._due = _BYTES_BETWEEN_REPORTS

    def move_to(self, offset: int) -> None:
        if offset >= self._due:
            self._due = offset + _BYTES_BETWEEN_REPORTS
            report(self._stage, offset / self._size)


class Document:
    """Parses on creation. `aliases` and `resources` give where each name's value is."""

    def __init__(self, data: bytes, name: str) -> None:
        self.data = data
        self.name = name
        self.aliases: dict[str, Span] = {}
        self.resources: dict[str, Span] = {}
        self.top = Region(len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0)
        self._bookmark = Bookmark("Reading the text", data)
        self._parse(self.top, depth=0)
        for op in self.top.ops:
            if op.name[0] in "#!":
                self.aliases[op.name] = (data.index(b"=", op.head) + 1, op.end)

    def text(self, start: int, end: int) -> str:
        return self.data[start:end].decode(errors="replace")

    def line_start(self, offset: int) -> int:
        newline = self.data.rfind(b"\n", 0, offset) + 1
        return max(newline, self.data.rfind(b"\r", newline, offset) + 1, self.top.start)

    def line_of(self, offset: int) -> int:
        count = self.data.count
        return 1 + (count(b"\n", 0, offset) or count(b"\r", 0, offset))

    def place(self, offset: int) -> str:
        column = len(self.text(self.line_start(offset), offset)) + 1
        return f"line {self.line_of(offset)}, column {column}"

    def error(self, offset: int, problem: str) -> ExplorerError:
        return ExplorerError(f"{self.name}, {self.place(offset)}: {problem}.")

    def _parse(self, region: Region, depth: int) -> None:
        """Fill in the region. At depth 0 it is the whole file; any other ends at its brace."""
        data, match = self.data, _TOKEN.match
        at = region.start + (depth > 0)
        op: Op | None = None
        opened: list[int] = []
        while True:
            token = match(data, at)
            assert token and token.lastgroup
            kind = token.lastgroup
            start = token.start(kind)
            if (filled := token.end("filler")) > at:
                if op is None:
                    raise self.unexpected(at)
                op.end = filled
            at = token.end()
            if kind in _STARTERS and not opened and (begun := self._begin(token, kind, op, depth)):
                op = begun
                region.ops.append(op)
                self._bookmark.move_to(start)
                continue
            if kind == "end" or (kind == "close" and not opened and data[start] == ord("}")):
                self._finish(region, depth, opened, start)
                return
            if kind == "metadata" and not (depth or opened):
                at, op = self._pass_metadata(start), None
                continue
            if op is None:
                raise self.unexpected(start)
            if kind == "names":
                names = self._names(token)
                if token["binds"]:
                    op.bound.append(names.pop())
                op.operands += names
                at = token.end("binds" if token["binds"] else "list")
            elif kind == "close":
                self._close(opened, start)
            elif kind in ("open", "brace"):
                if depth + len(opened) >= MAX_NESTING:
                    raise self.error(start, f"brackets nest more than {MAX_NESTING} deep")
                if kind == "open" or self._is_dictionary(start, opened):
                    opened.append(start)
                else:
                    op.regions.append(Region(start))
                    self._parse(op.regions[-1], depth + len(opened) + 1)
                    at = op.regions[-1].end
            elif kind == "string":
                at = self._pass_string(start)
            elif kind == "elements":
                at = self._pass_elements(start, opened)
            elif kind in ("stray", "metadata"):
                raise self.unexpected(start)
            elif not opened:
                if kind == "colon":
                    op.colon = at
                elif kind == "arrow":
                    op.arrow = at
                elif kind == "location":
                    op.location = start
            op.end = at

    def _begin(self, token: re.Match[bytes], kind: str, last: Op | None, depth: int) -> Op | None:
        """The op that this token starts, if it starts one."""
        results: tuple[str, ...] = ()
        if kind == "names" and token["definer"]:
            name, results = token["definer"], tuple(self._names(token))
        elif kind != "names" and self._starts_op(token, kind, last, depth):
            name = token[kind]
        else:
            return None
        end, quoted = token.end(), name.startswith(b'"')
        return Op(name.strip(b'"').decode(), token.start(kind), end, end, quoted, results)

    def _starts_op(self, token: re.Match[bytes], kind: str, last: Op | None, depth: int) -> bool:
        if kind == "label":
            # Or else it is where a branch goes.
            return depth > 0 and bool(not last or _BLOCK_HEADER.match(self.data, token.end()))
        if kind == "alias":
            # Or else it is the type in `memref.global @name : !type = ...`.
            return depth == 0 and not (last and last.colon == last.end)
        # Or else it is the argument in `%op = pdl.operation "dialect.name"(...)`.
        at = token.start(kind) - 1
        return not (last and last.results and at == last.head and self.data[at] == ord(" "))

    def _names(self, token: re.Match[bytes]) -> list[str]:
        """The first of several results goes by the bare name, as MLIR also allows."""
        text = token["list"].decode(errors="replace")
        if "#" not in text and ":" not in text and "/" not in text:
            return text.replace(",", " ").split()
        names = []
        for name, mark, number in _LISTED.findall(text):
            if number and (len(number) > 9 or int(number) > MAX_RESULTS):
                raise self.error(token.start("list"), f"an op has over {MAX_RESULTS:,} results")
            if mark == "#" and int(number):
                names.append(f"{name}#{int(number)}")
            elif name:
                names.append(name)
            if mark == ":":
                names += [f"{name}#{index}" for index in range(1, int(number))]
        return names

    def _is_dictionary(self, brace: int, opened: list[int]) -> bool:
        # Only the generic form has a region inside brackets, and those are one pair of ().
        if len(opened) > 1 or (opened and self.data[opened[0]] != ord("(")):
            return True
        return _DICTIONARY.match(self.data, brace + 1) is not None

    def _close(self, opened: list[int], at: int) -> None:
        if not opened:
            raise self.unexpected(at)
        opener = opened.pop()
        if _CLOSERS[self.data[opener]] != self.data[at]:
            found, first = chr(self.data[at]), chr(self.data[opener])
            raise self.error(at, f"'{found}' does not close the '{first}' at {self.place(opener)}")

    def _finish(self, region: Region, depth: int, opened: list[int], at: int) -> None:
        if at == len(self.data) and (opened or depth):
            opener = opened[-1] if opened else region.start
            bracket = chr(self.data[opener])
            raise self.error(opener, f"the text ends before this '{bracket}' is closed")
        if at < len(self.data) and not depth:
            raise self.unexpected(at)
        region.end = min(at + 1, len(self.data))

    def _pass_string(self, quote: int) -> int:
        data = self.data
        end = data.find(b'"', quote + 1)
        # `find` crosses a blob of weights many times faster than a pattern does.
        if end > 0 and data[end - 1] != ord("\\") and data.find(b"\n", quote, end) < 0:
            return end + 1
        if string := _STRING.match(data, quote):
            return string.end()
        raise self.error(quote, "this string is not closed")

    def _pass_elements(self, start: int, opened: list[int]) -> int:
        """Past a list of numbers in one step. Anything else is left to the tokens."""
        data, first = self.data, start + len("dense<")
        end = data.find(b">", first)
        if end > 0 and all(data.find(mark, first, end) < 0 for mark in (b'"', b"/", b"<", b"%")):
            return end + 1
        opened.append(first - 1)
        return first

    def _pass_metadata(self, start: int) -> int:
        at = start + len("{-#")
        while entry := _METADATA.match(self.data, at):
            at = entry.end()
            self._bookmark.move_to(at)
            if entry[1]:
                return at
            if entry[3]:
                at = self._pass_string(at - 1)
                self.resources[entry[2].decode(errors="replace")] = (entry.end(), at - 1)
        raise self.error(start, "this '{-#' section is malformed or not closed")

    def unexpected(self, at: int) -> ExplorerError:
        found = _WORD.match(self.data, at)
        assert found
        return self.error(found.start(1), f"unexpected {found[1].decode(errors='replace')!r}")
