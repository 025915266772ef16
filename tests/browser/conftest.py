from importlib.util import find_spec

import pytest

from tests.browser.lab import chromium, find_chromium, jupyterlab
from tests.support import missing


@pytest.fixture(scope="module")
def shared_notebook(tmp_path_factory):
    if not (find_chromium() and find_spec("playwright") and find_spec("jupyterlab")):
        missing("Chromium on PATH, with playwright and jupyterlab")
    folder = tmp_path_factory.mktemp("lab")
    with jupyterlab(folder) as lab, chromium() as browser, lab.notebook(browser) as notebook:
        notebook.folder = folder
        notebook.evaluate("import explorer, ipywidgets")
        yield notebook


@pytest.fixture
def notebook(shared_notebook):
    yield shared_notebook
    shared_notebook.command("notebook:clear-all-cell-outputs")
    errors, shared_notebook.errors[:] = list(shared_notebook.errors), []
    assert errors == []
