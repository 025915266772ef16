"""What real optimizers do with each site. A backend is imported when it is first named."""

from explorer.backends.base import Backend, Codes, Finding, Subject
from explorer.backends.diagnosing import BACKENDS, backend_named, diagnose
from explorer.backends.results import Diagnoses, Diagnosis

__all__ = [
    "BACKENDS",
    "Backend",
    "Codes",
    "Diagnoses",
    "Diagnosis",
    "Finding",
    "Subject",
    "backend_named",
    "diagnose",
]
