"""What every format provides: a view, rewrites in its native form, saving and running."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from explorer.dtypes import Array
from explorer.errors import ExplorerError
from explorer.graph import Formula, Graph, Node, TensorType
from explorer.patch import Edit, Patch
from explorer.recognise.sites import Site

_BYTES_PER_NODE = 3000


@dataclass(frozen=True)
class InputSpec:
    """What a valid sample input looks like. `bounds` is inclusive; `role` is e.g. "mask".

    `usual_shape` is a shape known to be accepted, for an input whose `type` leaves sizes open.
    """

    name: str
    type: TensorType
    bounds: tuple[float, float] | None = None
    role: str | None = None
    optional: bool = False
    usual_shape: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Runner:
    """A model ready to run. `engine` tells the user what executes it, with its version.

    `run` returns the outputs by name and the probes that could be reached by `Value.id`. It
    raises CannotRunError. A `stand_in` is not the format's real runtime, so its speed says nothing.
    `timer(inputs, calls)` gives seconds per call, where timing `run` would time a pipe too.
    """

    engine: str
    run: Callable[[Mapping[str, Array]], dict[str, Array]]
    stand_in: bool = False
    timer: Callable[[Mapping[str, Array], int], float] | None = None


@dataclass(frozen=True)
class SiteKernels:
    """A site alone, before and after an edit, executed on a 1-D array of the site's dtype.

    Both leave out the site's multipliers, divisors and broadcast, as `Match.curve` does. `timers`
    are as `Runner.timer`, for `before` and `after`.
    """

    engine: str
    before: Callable[[Array], Array]
    after: Callable[[Array], Array]
    stand_in: bool = False
    timers: tuple[Callable[[Array, int], float], Callable[[Array, int], float]] | None = None


class Model(ABC):
    """An opened model. It never changes: `patched` makes another.

    `name` is for messages, `path` is None for a model from memory, `graphs` holds the entry point
    and then the functions, and `native` is the format's own object (a ModelProto, MLIR text).
    """

    format: ClassVar[str]
    targets: ClassVar[tuple[str, ...]]
    default_backend: ClassVar[str]

    name: str
    path: Path | None
    graphs: Sequence[Graph]
    native: Any

    def walk(self) -> Iterator[Node]:
        for graph in self.graphs:
            yield from graph.walk()

    @cached_property
    def nodes(self) -> Mapping[str, Node]:
        """Every node of every scope, by id."""
        return {node.id: node for node in self.walk()}

    @cached_property
    def node_count(self) -> int:
        return sum(1 for _ in self.walk())

    def bytes_held(self) -> int:
        """Roughly what it keeps in memory."""
        content = self.path.stat().st_size if self.path and self.path.is_file() else 0
        return content + _BYTES_PER_NODE * self.node_count

    def held_alpha(self, site: Site) -> float | None:
        """The alpha that the fused op would compute with: the site's own if it can hold that."""
        return site.alpha

    def is_compound(self, node: Node) -> bool:
        """Whether the node is a fused op, other than an activation, that `lowering` can split."""
        return False

    def lowering(self, site: Site) -> Edit:
        """Standard ops for a compound."""
        raise ExplorerError(f"{site.id}: {site.root.op} cannot be lowered.")

    @abstractmethod
    def edit(self, site: Site, formula: Formula, target: str) -> Edit:
        """Native nodes for `site.around(formula)`; an activation in it becomes the target's op.

        Raises ExplorerError, with the cause, where the target has no such op.
        """

    @abstractmethod
    def patched(self, patch: Patch) -> Model:
        """The native form with the patch applied and everything else as it was."""

    @abstractmethod
    def save(self, path: Path, *, overwrite: bool = False) -> None:
        """Write atomically and verify by re-opening. `overwrite` allows replacing the source."""

    def named_like(self, other: Model) -> Model:
        """With inputs and outputs named as the other's, in a format that pairs them by position."""
        return self

    def text_diff(self, edit: Edit) -> str | None:
        """The edit as a unified diff, for a format that people read as text."""
        return None

    @abstractmethod
    def input_specs(self) -> Sequence[InputSpec]: ...

    @abstractmethod
    def runner(self, probes: Sequence[str] = ()) -> Runner:
        """With no optimizer. `probes` are ids of values to return too. Raises CannotRunError."""

    @abstractmethod
    def kernels(self, site: Site, edit: Edit) -> SiteKernels:
        """Raises CannotRunError."""
