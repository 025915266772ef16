"""Python's cycle collector and models, which are many linked objects that die all at once.

One pass over a 100,000-node model stops every thread for half a second, and frees nothing.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

_WORTH_PROMOTING = 20_000
# The interpreter itself freezes a few hundred objects.
_FROZEN_BY_A_PROGRAM = 2000
_WORTH_COLLECTING = 2**28


@contextmanager
def collector_paused(*, lasting: bool = False) -> Iterator[None]:
    """What `lasting` work makes goes straight to the oldest generation, which spares two passes."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
        is_large = lasting and was_enabled and gc.get_count()[0] > _WORTH_PROMOTING
        if is_large and gc.get_freeze_count() < _FROZEN_BY_A_PROGRAM:
            gc.freeze()
            gc.unfreeze()
    finally:
        if was_enabled:
            gc.enable()


class Ledger:
    """The collector counts objects, not bytes, so it would let discarded weights pile up."""

    def __init__(self) -> None:
        self._sizes: WeakKeyDictionary[object, int] = WeakKeyDictionary()
        self._survived = 0

    def enter(self, holder: object, size: int) -> None:
        self._sizes[holder] = size

    def collect_if_due(self) -> None:
        """Each pass waits for a quarter more than the last one left, so their cost stays linear."""
        held = sum(self._sizes.values())
        self._survived = min(self._survived, held)
        if held > 1.25 * self._survived + _WORTH_COLLECTING:
            gc.collect()
            self._survived = sum(self._sizes.values())
