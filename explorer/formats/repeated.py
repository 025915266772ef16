"""Rearranges a protobuf's repeated field in place, since a new list would copy the weights."""

from collections.abc import Sequence
from typing import Any


def keep_only(items: Any, kept: Sequence[Any]) -> None:
    """Leaves these of its items, in this order. Holding them in `kept` keeps their ids alive."""
    # Sorting the empty field of an absent message would make that message present.
    if items:
        places = {id(item): place for place, item in enumerate(kept)}
        items.sort(key=lambda item: places.get(id(item), len(kept)))
        del items[len(kept) :]
