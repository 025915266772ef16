"""An opened Core ML model. Running and saving are imported when first needed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from explorer.errors import ExplorerError
from explorer.formats.base import InputSpec, Model, Runner, SiteKernels
from explorer.formats.coreml import emitting
from explorer.formats.coreml.calls import Pace
from explorer.formats.coreml.features import feature_type
from explorer.formats.coreml.network import NetworkGraph
from explorer.formats.coreml.package import Files
from explorer.formats.coreml.program import ProgramGraph, block_of, stored_blobs
from explorer.formats.coreml.tensors import locate_blob, weights_path
from explorer.formats.stamps import Stamps, require_unchanged, stamps_of
from explorer.graph import Formula
from explorer.patch import Edit, Patch
from explorer.recognise.sites import Site

_FIRST_WITH_GELU = 4


class Part(NamedTuple):
    """A function of a program, or a network. `description` lists its inputs and outputs."""

    id: str
    is_program: bool
    native: Any
    description: Any

    @property
    def size(self) -> int:
        """Its ops, without those of bodies."""
        return len(block_of(self.native).operations if self.is_program else self.native.layers)

    def output_key(self, name: str) -> str:
        """Unlike the tensor's id, so that a check does not take another function's for a probe."""
        return f"{self.id}.{name}" if self.id else name


def parts_of(spec: Any, stage: str = "") -> Iterator[Part]:
    """The entry point first. A pipeline's stages that hold no layers are left out."""
    kind = spec.WhichOneof("Type") or ""
    if kind == "mlProgram":
        functions = spec.mlProgram.functions
        entry = spec.description.defaultFunctionName or "main"
        described = {each.name: each for each in spec.description.functions}
        for at, name in enumerate(sorted(functions, key=lambda name: (name != entry, name))):
            id = ".".join(filter(None, (stage, name if at else "")))
            yield Part(id, True, functions[name], described.get(name, spec.description))
    elif kind.startswith("neuralNetwork"):
        yield Part(stage, False, getattr(spec, kind), spec.description)
    elif kind.startswith("pipeline"):
        pipeline = spec.pipeline if kind == "pipeline" else getattr(spec, kind).pipeline
        for at, model in enumerate(pipeline.models):
            yield from parts_of(model, f"{stage}.model{at}".lstrip("."))


class CoreMLModel(Model):
    """`spec` is the protobuf. `files` is None where there never were any."""

    format = "coreml"
    targets = ("coreml",)
    default_backend = "coremltools"

    def __init__(
        self, spec: Any, name: str, files: Files | None = None, path: Path | None = None
    ) -> None:
        self.spec = spec
        self.name = name
        self.files = files
        self.path = path
        self.kind: str = spec.WhichOneof("Type") or ""
        self.folder = files.folder if files else None
        self.parts = list(parts_of(spec))
        self._stamps: Stamps = {}

    @cached_property
    def graphs(self) -> Sequence[ProgramGraph | NetworkGraph]:  # type: ignore[override]
        """Built on first use: a patched model that is only saved never needs them."""
        pace = self.pace("Reading the nodes")
        return [self._graph(part, pace) for part in self.parts]

    def pace(self, stage: str) -> Pace:
        return Pace(stage, sum(part.size for part in self.parts))

    def _graph(self, part: Part, pace: Pace) -> ProgramGraph | NetworkGraph:
        if part.is_program:
            block = block_of(part.native)
            return ProgramGraph(part.id, block, part.native.inputs, self.folder, pace)
        inputs = {each.name: feature_type(each) for each in part.description.input}
        outputs = [each.name for each in part.description.output]
        if hasattr(part.native, "labelProbabilityLayerName") and part.native.layers:
            outputs += [part.native.labelProbabilityLayerName or part.native.layers[-1].output[0]]
        return NetworkGraph(part.id, part.native, inputs, list(dict.fromkeys(outputs)), pace)

    @cached_property
    def native(self) -> Any:
        """An MLModel, with its own copy of the files."""
        from explorer.formats.coreml.objects import mlmodel_of

        return mlmodel_of(self)

    @cached_property
    def weights(self) -> Mapping[str, int]:
        """Each weights file that the model names, with the place of the last tensor in it."""
        last: dict[str, int] = {}
        for part in self.parts:
            for block in part.native.block_specializations.values() if part.is_program else ():
                for blob in stored_blobs(block):
                    last[blob.fileName] = max(blob.offset, last.get(blob.fileName, 0))
        return last

    def validate(self) -> None:
        if not self.parts:
            held = f"a {self.kind} model" if self.kind else "no Core ML model"
            raise ExplorerError(f"it holds {held}, and neither an ML Program nor a NeuralNetwork.")
        if not any(graph.outputs or graph.nodes for graph in self.graphs):
            raise ExplorerError("it has no ops and no outputs.")
        if self.folder:
            self.check_weights(self.folder)
            self._stamps = stamps_of(weights_path(name, self.folder) for name in self.weights)

    def require_own_weights(self) -> None:
        """Converting again to the same path would pair this graph with another's weights."""
        require_unchanged(self._stamps, self.name)

    def check_weights(self, folder: Path) -> None:
        for name, offset in self.weights.items():
            path = weights_path(name, folder)
            if not path.is_file():
                raise ExplorerError(f"its weights file {path} is missing.")
            locate_blob(path, offset)

    def held_alpha(self, site: Site) -> float | None:
        return emitting.held_alpha(site)

    def edit(self, site: Site, formula: Formula, target: str) -> Edit:
        edit = emitting.edit_for(site, formula)
        if self.spec.specificationVersion < _FIRST_WITH_GELU:
            raise ExplorerError(
                f"{site.id}: the model has specification version {self.spec.specificationVersion}, "
                f"and the layers that a replacement needs came with {_FIRST_WITH_GELU} (iOS 13). "
                "Convert it again for a later target."
            )
        return edit

    def patched(self, patch: Patch) -> CoreMLModel:
        spec = type(self.spec)()
        spec.CopyFrom(self.spec)
        result = CoreMLModel(spec, self.name, self.files, self.path)
        pace = self.pace("Writing the edits")
        for graph, part in zip(self.graphs, result.parts, strict=True):
            graph.patch_copy(part.native, patch, pace)
        # The weights files are carried whole, even where an edit frees one of their tensors.
        result.weights, result._stamps = self.weights, self._stamps
        return result

    def save(self, path: Path, *, overwrite: bool = False) -> None:
        from explorer.formats.coreml.saving import save

        save(self, path, overwrite)

    def input_specs(self) -> Sequence[InputSpec]:
        from explorer.formats.coreml.inputs import input_specs

        return input_specs(self)

    def runner(self, probes: Sequence[str] = ()) -> Runner:
        from explorer.formats.coreml.running import runner

        self.require_own_weights()
        return runner(self, probes)

    def kernels(self, site: Site, edit: Edit) -> SiteKernels:
        from explorer.formats.coreml.running import kernels

        return kernels(site, edit)
