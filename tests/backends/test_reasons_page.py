"""docs/reasons.md has every reason code, and each of its graphs gives the code that it is for."""

import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import explorer
from explorer.backends import BACKENDS, backend_named, diagnosing
from explorer.recognise.reasons import HELP

PAGE = (Path(__file__).parents[2] / "docs" / "reasons.md").read_text(encoding="utf-8")
SECTIONS = re.findall(r"^### `([a-z0-9-]+)`\n(.*?)(?=^##|\Z)", PAGE, re.M | re.S)
# No real graph is known to give these. test_diagnosis.py makes them with a faulty backend.
WITHOUT_A_GRAPH = {"unexplained", "backend-changes-value"}


def test_the_page_has_each_code_once_with_a_fix():
    tables = [HELP, diagnosing.CODES, *(backend_named(name).codes for name in BACKENDS)]
    assert sorted(code for code, _ in SECTIONS) == sorted(code for each in tables for code in each)
    assert [code for code, text in SECTIONS if "**Fix.**" not in text] == []


def session_of(language, source):
    if language != "py":
        return explorer.load(source)
    scope = {"explorer": explorer, "np": np}
    if "mb." in source:
        from coremltools.converters.mil.mil import Builder, types

        scope |= {"mb": Builder, "types": types}
    with warnings.catch_warnings(action="ignore"):
        exec(source, scope)
    return scope.get("session") or explorer.load(scope["program"])


@pytest.mark.parametrize("code", [code for code, _ in SECTIONS if code not in WITHOUT_A_GRAPH])
def test_the_graph_gives_its_code(code):
    session = session_of(*re.search(r"```(\w+)\n(.*?)```", dict(SECTIONS)[code], re.S).groups())
    if code in HELP:
        reasons = [reason for site in session.sites for reason in site.reasons]
    else:
        diagnoses = session.diagnose(level="basic" if code == "level-too-low" else None)
        assert [each.difference for each in diagnoses.values() if each.difference] == []
        reasons = [reason for each in diagnoses.values() for reason in each.reasons]
    assert code in [reason.code for reason in reasons]
