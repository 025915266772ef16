"""Whether a change to a model keeps its values. It knows no format."""

from explorer.numerics.checking import check, check_models
from explorer.numerics.inputs import Inputs, sample_inputs
from explorer.numerics.results import Check, OutputCheck, SiteCheck
from explorer.numerics.sweeping import sweep
from explorer.numerics.sweeps import Sweep

__all__ = [
    "Check",
    "Inputs",
    "OutputCheck",
    "SiteCheck",
    "Sweep",
    "check",
    "check_models",
    "sample_inputs",
    "sweep",
]
