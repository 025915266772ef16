"""Every lesson runs cleanly in a fresh kernel and an empty folder, and shows what it says."""

import re
from importlib.util import find_spec
from pathlib import Path
from textwrap import dedent

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

from tests.lessons.claims import CLAIMS
from tests.support import missing

LESSONS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
NOT_IN_THE_LAB_EXTRA = ("matplotlib", "pandas", "torch", "torch_mlir", "transformers", "onnxscript")
each_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)


def run(lesson, folder, absent):
    """The text of all outputs. The code of each folded answer runs where it stands."""
    notebook = nbformat.read(lesson, as_version=4)
    sources = [f"import sys; sys.modules.update(dict.fromkeys({absent!r}))"]
    for cell in notebook.cells:
        answers = re.findall(r"```python\n(.*?)```", cell.source, re.DOTALL)
        sources += [cell.source] if cell.cell_type == "code" else answers
    claims = CLAIMS[lesson.name[:2]]
    notebook.cells = [new_code_cell(source) for source in [*sources, dedent(claims.code)]]
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": folder}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.outputs]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert list(folder.iterdir()) == []
    shown = "".join(each.get("text") or each.data.get("text/plain", "") for each in outputs)
    assert [text for text in claims.shown if text not in shown] == []
    return shown


@each_lesson
def test_runs_with_only_the_lab_extra(lesson, tmp_path):
    shown = run(lesson, tmp_path, NOT_IN_THE_LAB_EXTRA)
    assert ("PyTorch is not installed" in shown) == (lesson == LESSONS[-1])


def test_last_lesson_starts_from_pytorch_where_it_is_installed(tmp_path):
    if not find_spec("torch"):
        missing("torch")
    assert "Exported from PyTorch" in run(LESSONS[-1], tmp_path, ("onnxscript",))


@each_lesson
def test_is_stored_clean_with_a_question_an_exercise_and_live_links(lesson):
    notebook = nbformat.read(lesson, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    assert "widgets" not in notebook.metadata
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert "?**" in notebook.cells[0].source
    assert "<details>" in prose.partition("## Try it")[2]
    links = set(re.findall(r"\]\((.*?)\)", prose))
    assert links <= {each.name for each in LESSONS}
    assert lesson == LESSONS[-1] or LESSONS[LESSONS.index(lesson) + 1].name in links


def test_every_lesson_is_there():
    assert [lesson.name[:2] for lesson in LESSONS] == list(CLAIMS)
