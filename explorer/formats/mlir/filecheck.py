"""CHECK lines for a fused function. They capture each name, so that any naming passes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from explorer.formats.mlir.model import MlirModel
from explorer.formats.mlir.syntax import NAME

_PART = re.compile(rf"({NAME})(:(?= ))?|(indexing_maps = \[.*?\](?=, [a-z]|}}))|(\[\[|{{{{)")


def check_lines(fused: MlirModel, gone: Iterable[str]) -> list[str]:
    """For a function made by `excerpt`. `gone` are the ops that fusing must leave none of."""
    checks = list(_checks(fused, list(gone)))
    width = max(len(directive) for directive, _ in checks)
    return [f"// {directive:>{width}}: {pattern}" for directive, pattern in checks]


def _checks(fused: MlirModel, gone: list[str]) -> Iterator[tuple[str, str]]:
    graph, document = fused.graphs[0], fused.document
    captures = _Captures()
    absent = [("CHECK-NOT", op) for op in gone]
    # As a pattern, the name cannot match this very line in a tool's output that keeps comments.
    yield "CHECK-LABEL", f"func.func @{{{{{graph.symbol[1:]}}}}}("
    for value in graph.inputs:
        yield "CHECK-SAME", captures.pattern(f"{value.name}: {graph.spelling_of(value)}")
    # Tools differ in how they order what comes before the fused op, and MLIR moves constants.
    ordered = False
    for op in (*(node.native for node in graph.nodes), *graph.terminators):
        text = document.text(op.start, op.end)
        first, *rest = text.splitlines() if op.regions else [" ".join(text.split())]
        ordered = ordered or bool(op.regions)
        yield from absent if ordered else ()
        yield "CHECK" if ordered else "CHECK-DAG", captures.pattern(first)
        for line in rest:
            yield "CHECK-NEXT", captures.pattern(line.strip())


class _Captures:
    def __init__(self) -> None:
        self._variables: dict[str, str] = {}

    def pattern(self, line: str) -> str:
        """The line's result and arguments are captured; its other names must match captures."""
        return _PART.sub(self._part, line)

    def _part(self, found: re.Match[str]) -> str:
        name, is_argument, maps, special = found.groups()
        if maps:
            # MLIR prints them through aliases.
            return "indexing_maps = [{{.+}}]"
        if special:
            return "{{" + re.escape(special) + "}}"
        if not is_argument and (found.start() or not found.string.startswith(" =", found.end())):
            return f"%[[{self._variables[name]}]]"
        stem = re.match(r"%([A-Za-z]*)", name)
        variable = base = (stem and stem[1].upper()) or ("ARG" if is_argument else "RESULT")
        count = 1
        while variable in self._variables.values():
            count += 1
            variable = f"{base}{count}"
        self._variables[name] = variable
        return f"%[[{variable}:[^:]+]]:" if is_argument else f"%[[{variable}:.+]]"
