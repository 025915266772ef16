"""A read-only view of any model. It imports nothing of ours.

A format subclasses `Graph` and answers its questions on demand, so that opening a model costs
one pass over its nodes and reads no weights.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, Literal

from numpy.typing import NDArray

Dim = int | str | None

_GLANCE = 256


@dataclass(frozen=True, slots=True)
class TensorType:
    """`dtype` is a NumPy name. None is unknown: a dtype, a rank or one dimension."""

    dtype: str | None = None
    shape: tuple[Dim, ...] | None = None

    def __str__(self) -> str:
        if self.shape is None:
            return self.dtype or "?"
        return f"{self.dtype or '?'}{shape_text(self.shape)}"


def shape_text(shape: Iterable[Dim]) -> str:
    return "[" + ",".join("?" if dim is None else str(dim) for dim in shape) + "]"


@dataclass(frozen=True, eq=False)
class Constant:
    """Data stored in the model. `read` may touch the disk, and raises ExplorerError."""

    dtype: str
    shape: tuple[int, ...]
    read: Callable[[], NDArray[Any]]
    overridable: bool = False

    @property
    def size(self) -> int:
        return prod(self.shape)

    @cached_property
    def uniform(self) -> float | None:
        """The number that every element equals, if there is one."""
        data = self.read()
        if data.size == 0 or data.dtype.kind in "OSUc":
            return None
        first = data.flat[0]
        if data.size == 1 or not any(data.strides):
            return float(first)
        # Real weights differ within the first few, and the rest is then never read.
        same = (data.flat[:_GLANCE] == first).all() and (data == first).all()
        return float(first) if same else None

    def equals(self, other: Constant) -> bool:
        """Whether the two are sure to hold the same. Large ones are not compared."""
        if (self.dtype, self.shape) != (other.dtype, other.shape) or self.size > _GLANCE:
            return False
        fixed = not (self.overridable or other.overridable)
        return fixed and self.read().tobytes() == other.read().tobytes()


@dataclass(frozen=True, slots=True)
class Formula:
    """Elementwise arithmetic in no format's terms; `recognise.primitives` lists the ops.

    A float argument is a scalar of the dtype that the op works in. `dtype` is the result of a
    "cast", and `shape` is what a "broadcast" combines its argument with.
    """

    op: str
    args: tuple[Operand, ...]
    dtype: str | None = None
    shape: tuple[int, ...] | None = None


class Value:
    """A tensor. `consumers` has one entry per use, and includes nodes of nested bodies."""

    __slots__ = ("consumers", "graph", "is_output", "name", "producer")

    def __init__(self, name: str, graph: Graph, producer: Node | None = None) -> None:
        self.name = name
        self.graph = graph
        self.producer = producer
        self.consumers: list[Node] = []
        self.is_output = False

    @property
    def id(self) -> str:
        """Unique in the model, and the same in a patched or re-exported copy."""
        return self.graph.qualify(self.name)

    @property
    def type(self) -> TensorType:
        return self.graph.type_of(self)

    @property
    def dtype(self) -> str | None:
        return self.graph.dtype_of(self)

    @property
    def constant(self) -> Constant | None:
        return self.graph.constant_of(self)

    def __repr__(self) -> str:
        return f"Value({self.id!r})"


Operand = Value | float | Formula


class Node:
    """One op. Omitted optional inputs and outputs are left out of `inputs` and `outputs`.

    `id` is unique in the model: the node's name, or `Op:tensor` where it has no name of its own.
    `index` is its place in `graph.nodes`, and `native` is the format's own object.
    """

    __slots__ = (
        "bodies", "callee", "domain", "graph", "id", "index", "inputs", "native", "op", "outputs",
    )  # fmt: skip

    def __init__(
        self, id: str, op: str, graph: Graph, index: int, native: Any, domain: str = ""
    ) -> None:
        self.id = id
        self.op = op
        self.domain = domain
        self.graph = graph
        self.index = index
        self.native = native
        self.inputs: tuple[Value, ...] = ()
        self.outputs: tuple[Value, ...] = ()
        self.bodies: tuple[Graph, ...] = ()
        self.callee: Graph | None = None

    @property
    def attributes(self) -> Mapping[str, object]:
        return self.graph.attributes_of(self)

    def reads(self) -> Iterator[Value]:
        """Its inputs, then the outer values that its bodies capture."""
        yield from self.inputs
        for body in self.bodies:
            used = (value for node in body.nodes for value in node.reads())
            yield from (value for value in (*used, *body.outputs) if value.graph is not body)

    def __repr__(self) -> str:
        return f"Node({self.id!r})"


class Graph(ABC):
    """One scope: the main graph, a function, or the body of a control-flow op.

    `nodes` is in topological order. `id` is empty for the entry point and unique otherwise.
    `values` holds the tensors defined in this scope, by name.
    """

    def __init__(
        self, id: str, kind: Literal["main", "function", "body"], owner: Node | None = None
    ) -> None:
        self.id = id
        self.kind = kind
        self.owner = owner
        self.nodes: list[Node] = []
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self.values: dict[str, Value] = {}

    def qualify(self, name: str) -> str:
        return f"{self.id}::{name}" if self.id else name

    def lookup(self, name: str) -> Value | None:
        """The tensor that `name` means here, which may belong to an enclosing scope."""
        value = self.values.get(name)
        return value or (self.owner.graph.lookup(name) if self.owner else None)

    def walk(self) -> Iterator[Node]:
        """Every node in model order, each followed by those of its bodies."""
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.walk()

    @abstractmethod
    def type_of(self, value: Value) -> TensorType:
        """May run shape inference on first use."""

    def dtype_of(self, value: Value) -> str | None:
        """Overridden where the dtype costs less than the whole type."""
        return self.type_of(value).dtype

    @abstractmethod
    def constant_of(self, value: Value) -> Constant | None:
        """For an initializer or the result of a constant op. It folds nothing."""

    @abstractmethod
    def formula_of(self, node: Node) -> Formula | None:
        """What a single-result elementwise node computes; None for every other node."""

    @abstractmethod
    def attributes_of(self, node: Node) -> Mapping[str, object]:
        """Small values, for display."""

    @abstractmethod
    def fingerprint_of(self, node: Node) -> Hashable | None:
        """Equal for nodes that give equal results on equal inputs. None if random or unknown."""

    def input_names_of(self, node: Node) -> tuple[str, ...]:
        """What the op calls each of `node.inputs`, such as Conv's X, W and B. Empty if unknown."""
        return ()

    def module_of(self, node: Node) -> tuple[str, ...]:
        """The source module that the exporter recorded, outermost first."""
        return ()
