"""MLIR text as a `Model`."""

from __future__ import annotations

import codecs
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from explorer.errors import CannotRunError, ExplorerError, file_errors
from explorer.formats.base import InputSpec, Model, Runner, SiteKernels
from explorer.formats.files import protect_sources, write_atomically
from explorer.formats.mlir import engine, kernels, running
from explorer.formats.mlir.editing import edit_of
from explorer.formats.mlir.patching import diff, renaming, spliced, splices
from explorer.formats.mlir.reading import nested, read_graphs
from explorer.formats.mlir.style import Style, style_of
from explorer.formats.mlir.syntax import Document, Op
from explorer.formats.mlir.view import MlirGraph
from explorer.graph import Formula
from explorer.patch import Edit, Patch
from explorer.recognise.sites import Site

_BYTECODE_MAGIC = b"ML\xefR"


class MlirModel(Model):
    """Parsed when first looked at.

    `origin` is the model that this one was patched from, and `bytecode` what it was read from.
    """

    format = "mlir"
    targets = ("linalg",)
    default_backend = "buddy-mlir"

    def __init__(
        self,
        data: bytes,
        name: str,
        path: Path | None = None,
        origin: MlirModel | None = None,
        bytecode: bytes | None = None,
    ) -> None:
        self.name = name
        self.path = path
        self.data = data
        self._origin = origin
        self._bytecode = bytecode

    @cached_property
    def document(self) -> Document:
        return Document(self.data, self.name)

    @cached_property
    def graphs(self) -> Sequence[MlirGraph]:  # type: ignore[override]
        return read_graphs(self.document)

    def parsed(self) -> MlirModel:
        """Raises now if the text is malformed."""
        _ = self.graphs
        return self

    @cached_property
    def native(self) -> str:
        return self.data.decode("utf-8-sig", errors="replace")

    @cached_property
    def _ops(self) -> list[Op]:
        return [op for graph in self.graphs for op in (graph.holder, *nested(graph.holder))]

    @cached_property
    def _names(self) -> set[str]:
        return {name for op in self._ops for name in (*op.results, *op.operands, *op.bound)}

    @cached_property
    def style(self) -> Style:
        return style_of(self.document, self.graphs[0].holder, self._ops)

    def edit(self, site: Site, formula: Formula, target: str) -> Edit:
        return edit_of(site, formula, self.style, self._names)

    def patched(self, patch: Patch) -> MlirModel:
        if not patch:
            return self
        data = spliced(self.data, splices(self.document, patch))
        return MlirModel(data, self.name, self.path, origin=self)

    def named_like(self, other: Model) -> MlirModel:
        """MLIR's tools renumber values, so arguments and results correspond by position."""
        mine, theirs = self.graphs[0], other.graphs[0]
        pairs = [
            *zip(mine.inputs, theirs.inputs, strict=False),
            *zip(mine.outputs, theirs.outputs, strict=False),
        ]
        names = {a.name: b.name for a, b in pairs if "#" not in a.name + b.name}
        if all(old == new for old, new in names.items()) or len(set(names.values())) < len(names):
            return self
        data = spliced(self.data, renaming(self.document, mine.holder, names))
        return MlirModel(data, self.name, self.path)

    def text_diff(self, edit: Edit) -> str:
        return diff(self.document, splices(self.document, Patch([edit])))

    def save(self, path: Path, *, overwrite: bool = False) -> None:
        if not overwrite:
            protect_sources(path, [self.path])
        suffix = path.suffix.lower()
        if suffix not in (".mlir", ".mlirbc"):
            raise ExplorerError(
                f"Cannot save {path}: an MLIR file's name ends in .mlir or .mlirbc."
            )
        self.parsed()
        if suffix == ".mlir":
            self._verify(path)
            content = self.data
        else:
            try:
                content = self._bytecode or engine.Engine().ask("as_bytecode", self._source)
            except CannotRunError as cause:
                raise ExplorerError(f"Cannot save {path} as bytecode: {cause}") from None
        write_atomically(path, content)

    @property
    def _source(self) -> bytes:
        return self.data.removeprefix(codecs.BOM_UTF8)

    def _verify(self, path: Path) -> None:
        """Our own parser has read it. torch-mlir does too, if it is here and read the original."""
        if self._origin is None or not engine.is_installed():
            return
        child = engine.Engine()
        try:
            child.ask("verify", self._source)
        except CannotRunError as cause:
            try:
                child.ask("verify", self._origin._source)
            except CannotRunError:
                return
            raise ExplorerError(f"{path} was not saved: the result is invalid ({cause}).") from None

    def input_specs(self) -> Sequence[InputSpec]:
        return running.input_specs(self.graphs[0])

    def runner(self, probes: Sequence[str] = ()) -> Runner:
        return running.runner(self.graphs, probes)

    def kernels(self, site: Site, edit: Edit) -> SiteKernels:
        return kernels.site_kernels(site, edit)


def read(source: object) -> MlirModel:
    """From a path, text, or a torch_mlir module or operation."""
    return _unparsed(source).parsed()


def _unparsed(source: object) -> MlirModel:
    if not isinstance(source, Path):
        return MlirModel(_text_of(source).encode(errors="replace"), "<MLIR text>")
    with file_errors("read", source):
        data = source.read_bytes()
    if data.startswith(_BYTECODE_MAGIC):
        return MlirModel(_decoded(data, source), source.name, source, bytecode=data)
    if b"\0" in data[:1024]:
        raise ExplorerError(f"{source} is not UTF-8 text. If it is UTF-16, save it as UTF-8.")
    return MlirModel(data, source.name, source)


def _text_of(source: object) -> str:
    if isinstance(source, str):
        return source
    operation = getattr(source, "operation", None)
    if operation is None:
        raise ExplorerError(f"Cannot open a {type(source).__name__}. Give a torch_mlir Module.")
    return str(operation.get_asm(enable_debug_info=True))


def _decoded(bytecode: bytes, path: Path) -> bytes:
    try:
        return bytes(engine.Engine().ask("as_text", bytecode))
    except CannotRunError as cause:
        why = f"torch-mlir cannot read it ({cause})." if engine.is_installed() else ""
        raise ExplorerError(
            f"{path} is MLIR bytecode. {why or f'Reading it needs `{engine.INSTALL}`.'} To convert "
            f"it to text, run your compiler's own tool: mlir-opt {path.name} -o model.mlir"
        ) from None
