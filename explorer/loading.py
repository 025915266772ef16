"""From a source to a session: open the model, then find its sites."""

from collections.abc import Iterable

from explorer.collecting import Ledger, collector_paused
from explorer.errors import unknown
from explorer.formats import open_model
from explorer.formats.scanning import sites_of
from explorer.progress import shown
from explorer.recognise.activations import ACTIVATIONS
from explorer.session import Session

_OPENED = Ledger()


def load(
    source: object, *, target: str | None = None, activations: Iterable[str] | None = None
) -> Session:
    """Open a path, the text of a model, or an ONNX or Core ML object, with no widget.

    `activations` limits the search to some of the known ones.
    """
    chosen = ACTIVATIONS if activations is None else activations
    names = [chosen] if isinstance(chosen, str) else list(chosen)
    for name in names:
        if name not in ACTIVATIONS:
            raise unknown("activation", name, ACTIVATIONS)
    _OPENED.collect_if_due()
    with shown(), collector_paused(lasting=True):
        model = open_model(source)
        _OPENED.enter(model, model.bytes_held())
        return Session(model, sites_of(model, [ACTIVATIONS[name] for name in names]), target)
