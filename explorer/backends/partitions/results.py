"""Partitions as users see them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import overload

from explorer.backends.partitions.providers import Provider
from explorer.backends.partitions.waves import Prediction, predict
from explorer.display import NO_MATHS, counted, html_table, html_text, text_table
from explorer.draft import Draft
from explorer.graph import Node
from explorer.patch import Edit

_BREAKS_SHOWN = 8
_HEADINGS = ("unsupported op", "breaks", "first at")
_NOT_MODELLED = (
    "each op's own limits on types, attributes and constant inputs",
    "onnxruntime's passes before partitioning, such as constant folding",
    "partitions inside If, Loop and Scan bodies",
)
_NOT_MODELLED_FOR_COREML = (
    "that the provider refuses inputs whose rank is unknown",
    "that newer builds drop a partition made only of trivial ops",
    "ops that the provider takes but its list leaves out",
)


@dataclass(frozen=True, repr=False)
class Partition:
    """Nodes that the accelerator runs in one go, by id. They need not be connected."""

    nodes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.nodes)

    def __repr__(self) -> str:
        ends = " to ".join(map(repr, dict.fromkeys(self.nodes[:1] + self.nodes[-1:])))
        return f"<Partition of {counted(len(self), 'node')}: {ends}>"


@dataclass(frozen=True, repr=False)
class Break:
    """An unsupported op that stands between two partitions `count` times, and its nodes there."""

    op: str
    count: int
    nodes: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<{self.op}: {counted(self.count, 'break')}>"


class Partitions(Sequence[Partition]):
    """The partitions of a model with its decisions, in the order in which they run."""

    def __init__(
        self,
        draft: Draft,
        provider: Provider,
        prediction: Prediction,
        observation: list[list[Node]] | None = None,
        failure: str | None = None,
    ) -> None:
        self.provider = provider.name
        self.observed = observation is not None
        self.predicted_count = len(prediction.groups)
        self._draft = draft
        self._provider = provider
        self._prediction = prediction
        self._failure = failure
        groups = prediction.groups if observation is None else observation
        self._partitions = tuple(Partition(tuple(node.id for node in group)) for group in groups)

    def __len__(self) -> int:
        return len(self._partitions)

    @overload
    def __getitem__(self, index: int) -> Partition: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Partition]: ...
    def __getitem__(self, index: int | slice) -> Partition | Sequence[Partition]:
        return self._partitions[index]

    def index_of(self, node_id: str) -> int | None:
        """None for the CPU and for constants. A function's node has that of its first call."""
        return self._indices.get(node_id)

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {node: index for index in reversed(range(len(self))) for node in self[index].nodes}

    @cached_property
    def breaks(self) -> tuple[Break, ...]:
        """The ops that cause the most breaks first. Always predicted; a break may have several."""
        counts: Counter[str] = Counter()
        nodes = defaultdict(list)
        for stage, ops in sorted(self._prediction.causes.items()):
            counts.update(sorted(ops))
            for node in self._prediction.stages[stage]:
                if node.op in ops:
                    nodes[node.op].append(node.id)
        return tuple(Break(op, count, tuple(nodes[op])) for op, count in counts.most_common())

    def count_with(self, edit: Edit) -> int:
        """The count if `edit` were made too, in place of any other at its site. Predicted."""
        return len(self) + self.added_by(edit)

    def added_by(self, edit: Edit) -> int:
        """How many partitions `edit` is predicted to add; negative if it joins some."""
        patch = self._draft.patch.plus([edit])
        return len(predict(self._draft.model, patch, self._provider).groups) - self.predicted_count

    @property
    def summary(self) -> str:
        taken = sum(map(len, self))
        total = sum(map(len, self._prediction.stages.values()))
        return (
            f"{counted(len(self), 'partition')} on {self.provider} "
            f"({'observed' if self.observed else 'predicted'}), "
            f"with {taken:,} of {counted(total, 'node')}."
        )

    @property
    def caveats(self) -> tuple[str, ...]:
        """How far to trust the count."""
        if self.observed:
            return (
                "Observed with onnxruntime's optimizer off.",
                f"The prediction, which ranks the breaks, gives {self.predicted_count:,}.",
            )
        gaps = _NOT_MODELLED + (_NOT_MODELLED_FOR_COREML if self._provider.max_rank else ())
        failure = (f"Not observed. {self._failure}",) if self._failure else ()
        return (*failure, f"Not modelled: {'; '.join(gaps)}.")

    def _ranking(self) -> list[tuple[str, int, str]]:
        return [(each.op, each.count, each.nodes[0]) for each in self.breaks[:_BREAKS_SHOWN]]

    def __repr__(self) -> str:
        lines = [self.summary, text_table(_HEADINGS, self._ranking()), *self.caveats]
        return "\n".join(filter(None, lines))

    def _repr_html_(self) -> str:
        return (
            f'<div class="{NO_MATHS}"><b>{html_text(self.summary)}</b>'
            f"{html_table(_HEADINGS, self._ranking())}"
            f"<p><small>{html_text(' '.join(self.caveats))}</small></p></div>"
        )
