"""How an onnxruntime execution provider splits a model between its accelerator and the CPU."""

from __future__ import annotations

from collections.abc import Iterable

from explorer.backends.partitions.providers import PROVIDERS, Provider, provider_for
from explorer.backends.partitions.results import Break, Partition, Partitions
from explorer.backends.partitions.waves import predict
from explorer.draft import Draft
from explorer.errors import CannotRunError, ExplorerError

__all__ = ["PROVIDERS", "Break", "Partition", "Partitions", "Provider", "partitions"]


def partitions(
    draft: Draft,
    provider: str | Iterable[str] = "coreml-mlprogram",
    *,
    add: Iterable[str] = (),
    without: Iterable[str] = (),
    observe: bool = True,
) -> Partitions:
    """Observed where onnxruntime has the provider and its ops are unchanged; else predicted."""
    model = draft.model
    if model.format != "onnx":
        raise ExplorerError(
            f"{model.name} is not an ONNX model, and partitions are those of onnxruntime."
        )
    chosen = provider_for(model, provider, add, without)
    prediction = predict(model, draft.patch, chosen)
    if not (observe and chosen.is_installed):
        return Partitions(draft, chosen, prediction)

    from explorer.backends.partitions.observing import observe_groups

    try:
        return Partitions(draft, chosen, prediction, observation=observe_groups(draft, chosen))
    except CannotRunError as error:
        return Partitions(draft, chosen, prediction, failure=str(error))
