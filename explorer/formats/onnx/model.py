"""An opened ONNX model. Running and saving are imported when first needed."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from itertools import chain
from math import prod
from operator import attrgetter
from pathlib import Path

import numpy as np
from onnx import ModelProto

from explorer.dtypes import round_to
from explorer.errors import CannotRunError, ExplorerError
from explorer.formats.base import InputSpec, Model, Runner, SiteKernels
from explorer.formats.onnx import emitting
from explorer.formats.onnx.building import build_graphs
from explorer.formats.onnx.patching import patched_proto
from explorer.formats.onnx.targets import CONTRIB
from explorer.formats.onnx.view import OnnxGraph
from explorer.formats.stamps import Stamps
from explorer.graph import Formula, Node
from explorer.patch import Edit, Patch
from explorer.recognise.curve import Curve
from explorer.recognise.sites import Site


class OnnxModel(Model):
    """`native` has its external data unloaded; `folder` is where that lives."""

    format = "onnx"
    targets = ("onnxruntime", "onnx")
    default_backend = "onnxruntime"

    def __init__(
        self, proto: ModelProto, name: str, path: Path | None = None, stamps: Stamps | None = None
    ) -> None:
        self.native: ModelProto = proto
        self.name = name
        self.path = path
        self.stamps: Stamps = stamps or {}
        self.folder = path.parent if path else None
        standard = (each.version for each in proto.opset_import if each.domain in ("", "ai.onnx"))
        self.opset: int | None = next(standard, None)
        self._obstacles: dict[int, str | None] = {}
        self._kernel_gaps: dict[Hashable, str | None] = {}

    @cached_property
    def graphs(self) -> Sequence[OnnxGraph]:  # type: ignore[override]
        """Built on first use: a patched model that is only saved or run never needs them."""
        return build_graphs(self)

    @cached_property
    def reserved_names(self) -> frozenset[str]:
        """What a new node or tensor must avoid. Each of those has `__` in its name."""
        bodies = [body for node in self.walk() for body in node.bodies]
        scopes = (graph.values for graph in (*self.graphs, *bodies))
        names = chain(map(attrgetter("id"), self.walk()), *scopes)
        return frozenset([name for name in names if "__" in name])

    def bytes_held(self) -> int:
        copied = () if self.path else self.native.graph.initializer
        return super().bytes_held() + sum(4 * prod(tensor.dims) for tensor in copied)

    def held_alpha(self, site: Site) -> float | None:
        return None if site.alpha is None else float(round_to(site.alpha, "float32"))

    def upgrade_obstacle(self, opset: int) -> str | None:
        from explorer.formats.onnx.upgrading import upgrade_obstacle

        if opset not in self._obstacles:
            self._obstacles[opset] = upgrade_obstacle(self, opset)
        return self._obstacles[opset]

    def is_compound(self, node: Node) -> bool:
        if node.domain != CONTRIB:
            return False
        from explorer.formats.onnx.lowering import is_compound

        return is_compound(node)

    def lowering(self, site: Site) -> Edit:
        from explorer.formats.onnx.lowering import lowering

        return lowering(self, site)

    def edit(self, site: Site, formula: Formula, target: str) -> Edit:
        edit = emitting.edit(self, site, formula, target)
        # onnxruntime has every float32 kernel, and widens float16; its float64 ones have gaps.
        if site.match and "float64" in (site.dtype, site.output.dtype):
            kind = site.match.curve, Curve.of(formula), site.graph.kind, target
            if kind not in self._kernel_gaps:
                self._kernel_gaps[kind] = self._kernel_gap(site, edit)
            if gap := self._kernel_gaps[kind]:
                raise ExplorerError(f"{site.id}: in float64 it would no longer run: {gap}")
        return edit

    def _kernel_gap(self, site: Site, edit: Edit) -> str | None:
        """Why the edit would not run, where the original does."""
        kernels, x = self.kernels(site, edit), np.zeros(1, site.dtype)
        for kernel in (kernels.before, kernels.after):
            try:
                kernel(x)
            except CannotRunError as error:
                return str(error).rpartition(": ")[2] if kernel is kernels.after else None
        return None

    def patched(self, patch: Patch) -> OnnxModel:
        return OnnxModel(patched_proto(self, patch), self.name, self.path, self.stamps)

    def save(self, path: Path, *, overwrite: bool = False) -> None:
        from explorer.formats.onnx.saving import save

        save(self, path, overwrite)

    def input_specs(self) -> Sequence[InputSpec]:
        from explorer.formats.onnx.input_specs import input_specs

        return input_specs(self)

    def runner(self, probes: Sequence[str] = ()) -> Runner:
        from explorer.formats.onnx.running import runner

        return runner(self, probes)

    def kernels(self, site: Site, edit: Edit) -> SiteKernels:
        from explorer.formats.onnx.running import kernels

        return kernels(self, site, edit)
