"""From a parsed document to graphs: finds the functions and resolves each name in its scope."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from explorer.errors import ExplorerError
from explorer.formats.mlir import mistakes
from explorer.formats.mlir.attributes import CONSTANT_OPS, attributes
from explorer.formats.mlir.syntax import BLANK, NAME, STRING, Bookmark, Document, Op, Region
from explorer.formats.mlir.typenames import operand_types, result_types, signature
from explorer.formats.mlir.view import MlirGraph, is_terminator
from explorer.graph import Node, Value

_ENTRY_NAMES = ("@main", "@forward")
_SYMBOL = re.compile(rf"{BLANK}(?:(\w++){BLANK})?(@(?:[\w$.-]++|{STRING}))".encode())
_CALLS = ("call", "func.call", "util.call")


def read_graphs(document: Document) -> list[MlirGraph]:
    """The entry point, then the other functions in the order of the text."""
    functions = list(_functions(document, document.top))
    symbols = _unique([_symbol(document, op) for op in functions])
    if not functions:
        raise ExplorerError(f"{document.name} has no function with a body.")
    called = {
        _symbol(document, op) for each in functions for op in nested(each) if op.name in _CALLS
    }
    entry = min(symbols, key=lambda s: (s not in _ENTRY_NAMES, s[0] != "@", s in called))
    graphs = {}
    for symbol, function in zip(symbols, functions, strict=True):
        if symbol == entry:
            graphs[symbol] = MlirGraph("", "main", document, function, symbol)
        else:
            graphs[symbol] = MlirGraph(symbol, "function", document, function, symbol)
    bookmark = Bookmark("Reading the nodes", document.data)
    for graph in graphs.values():
        _FunctionReader(document, graphs, bookmark).read(graph)
    return [graphs.pop(entry), *graphs.values()]


def nested(op: Op) -> Iterator[Op]:
    for region in op.regions:
        for inner in region.ops:
            yield inner
            if inner.regions:
                yield from nested(inner)


def _functions(document: Document, region: Region) -> Iterator[Op]:
    """Through modules and the like. Ops that compute outside any function count as one more."""
    loose = Region(0)
    for op in region.ops:
        if op.name in ("func.func", "module") and op.regions and not op.quoted:
            mistakes.check_ending(document, op)
        if op.name.rpartition(".")[2] == "func":
            if op.regions and op.regions[-1].ops:
                yield op
        elif op.results or op.operands or op.bound:
            loose.ops.append(op)
        else:
            for inner in op.regions:
                yield from _functions(document, inner)
    if any(op.results for op in loose.ops):
        yield Op("module", 0, 0, 0, regions=[loose])


def _symbol(document: Document, op: Op) -> str:
    """What a function is called, or what a call calls."""
    if op.quoted:
        found = attributes(document, op)
        return found.get("callee") or "@" + found.get("sym_name", "").strip('"')
    symbol = _SYMBOL.match(document.data, op.head, op.end)
    return symbol[2].decode(errors="replace").replace('"', "") if symbol else op.name


def is_public(document: Document, function: Op) -> bool:
    if function.quoted:
        return attributes(document, function).get("sym_visibility", '"public"') == '"public"'
    symbol = _SYMBOL.match(document.data, function.head, function.end)
    return symbol is not None and symbol[1] in (None, b"public")


def _needs_signature(op: Op) -> bool:
    is_plain = op.results and not op.regions and not op.name.startswith("tosa.variable")
    return bool(is_plain and op.name.startswith("tosa."))


def _unique(names: list[str]) -> list[str]:
    """Separate modules of one file may use the same name."""
    seen: Counter[str] = Counter()
    unique = []
    for name in names:
        seen[name] += 1
        unique.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return unique


class _FunctionReader:
    def __init__(
        self, document: Document, functions: dict[str, MlirGraph], bookmark: Bookmark
    ) -> None:
        self._bookmark = bookmark
        self._document = document
        self._functions = functions
        # Used before its definition, which a later block may still give: by whom, in which block.
        self._awaited: dict[str, tuple[Value, Op, int]] = {}
        self._block = 0

    def read(self, graph: MlirGraph) -> None:
        function = graph.holder
        self._fill(graph, function.regions[-1], function.operands)
        for name, (_, op, _) in self._awaited.items():
            raise self._error(op, name, "is not defined")

    def _fill(self, graph: MlirGraph, region: Region, arguments: Sequence[str]) -> None:
        graph.inputs = [self._define(graph, name, graph.holder) for name in arguments]
        graph.declarations.append(graph.holder)
        unnamed: dict[str, int] = {}
        for op in region.ops:
            self._bookmark.move_to(op.start)
            if op.name[0] == "^":
                self._block += 1
                values = [self._define(graph, name, op) for name in op.operands]
                graph.inputs += values if op is region.ops[0] else []
                graph.declarations.append(op)
            elif is_terminator(op):
                returned = [self._use(graph, name, op) for name in op.operands]
                for value in returned:
                    value.is_output = True
                graph.outputs += returned
                graph.terminators.append(op)
            else:
                if not op.results:
                    unnamed[op.name] = unnamed.get(op.name, 0) + 1
                label = op.results[0] if op.results else unnamed[op.name]
                self._add(graph, op, graph.qualify(f"{op.name}:{label}"))

    def _add(self, graph: MlirGraph, op: Op, node_id: str) -> None:
        node = Node(node_id, op.name, graph, len(graph.nodes), op)
        graph.nodes.append(node)
        if op.name in CONSTANT_OPS:
            mistakes.check_splat(self._document, op)
        elif len(op.operands) > 1 and (op.quoted or _needs_signature(op)):
            mistakes.check_commas(self._document, op)
        used, arguments = op.operands, op.bound
        if op.regions and not op.quoted:
            # Custom syntax may name a region's arguments anywhere; a name cannot shadow another.
            labelled = any(each.ops and each.ops[0].name[0] == "^" for each in op.regions)
            unknown = () if labelled else [name for name in used if not graph.lookup(name)]
            declared = dict.fromkeys((*arguments, *unknown))
            used, arguments = [name for name in used if name not in declared], list(declared)
        elif arguments:
            raise self._error(op, arguments[0], "is not followed by an op")
        inputs = [self._use(graph, name, op) for name in used]
        if op.name.startswith("linalg."):
            # Its region is the arithmetic of one element, which is part of the op and no graph.
            names = dict.fromkeys(name for inner in nested(op) for name in inner.operands)
            inputs += filter(None, map(graph.lookup, names))
        elif op.regions:
            self._add_bodies(graph, node, arguments)
        node.inputs = tuple(inputs)
        for value in inputs:
            value.consumers.append(node)
        node.outputs = tuple([self._define(graph, name, op, node) for name in op.results])
        self._note_types(graph, node)
        if op.name in _CALLS:
            node.callee = self._functions.get(_symbol(self._document, op))

    def _add_bodies(self, graph: MlirGraph, node: Node, arguments: Sequence[str]) -> None:
        op: Op = node.native
        for place, region in enumerate(op.regions):
            if region.ops:
                body = MlirGraph(f"{node.id}/{place}", "body", self._document, op, "", node)
                node.bodies += (body,)
                labelled = region.ops[0].name[0] == "^"
                self._fill(body, region, () if labelled else arguments)

    def _note_types(self, graph: MlirGraph, node: Node) -> None:
        op: Op = node.native
        given, yielded = signature(self._document, op) or (None, ())
        # Results that nothing reads may go without names.
        fits = len(op.results) in (0, len(yielded))
        if not (fits and given is not None and len(given) == len(op.operands)):
            if op.quoted or _needs_signature(op):
                raise mistakes.bad_signature(self._document, op)
            if op.results:
                yielded = yielded or result_types(self._document, op)
            given = operand_types(self._document, op)
        if len(given) == len(op.operands):
            # A reader states the type, which the syntax of an unknown producer only suggests.
            for value, spelling in zip(node.inputs, given, strict=False):
                assert isinstance(value.graph, MlirGraph)
                value.graph.spellings[value] = spelling
                if spelling.startswith("!"):
                    mistakes.check_alias(self._document, op, spelling)
        if len(yielded) == len(op.results):
            graph.spellings.update(zip(node.outputs, yielded, strict=True))

    def _use(self, graph: MlirGraph, name: str, op: Op) -> Value:
        if value := graph.lookup(name):
            return value
        return self._awaited.setdefault(name, (Value(name, graph), op, self._block))[0]

    def _define(self, graph: MlirGraph, name: str, op: Op, producer: Node | None = None) -> Value:
        # The regions of some ops are closed to outer names, so they may repeat one.
        if name in graph.values:
            raise self._error(op, name, "is defined twice")
        if name in self._awaited:
            value, user, block = self._awaited.pop(name)
            if block == self._block:
                raise self._error(user, name, "is used before it is defined")
            # It gets no producer, so that nodes stay in topological order and none is removed.
            value.graph = graph
        else:
            value = Value(name, graph, producer)
        graph.values[name] = value
        return value

    def _error(self, op: Op, name: str, problem: str) -> ExplorerError:
        mentions = re.compile(NAME.encode()).finditer(self._document.data, op.start, op.end)
        bare = name.partition("#")[0].encode()
        at = next((each.start() for each in mentions if each[0] == bare), op.start)
        return self._document.error(at, f"`{name}` {problem}")
