import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "thorough", settings.get_profile("quick"), derandomize=False, max_examples=2000
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(scope="session")
def models():
    """The folder of real exporter output, which is too large to ship with the project."""
    folder = os.environ.get("FUSION_EXPLORER_MODELS")
    if not folder:
        pytest.skip("set FUSION_EXPLORER_MODELS to a folder of real models")
    return Path(folder)
