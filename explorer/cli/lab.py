"""Starts JupyterLab on the user's own copy of the lessons."""

from __future__ import annotations

import os
from contextlib import suppress
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

from explorer.errors import ExplorerError, file_errors
from explorer.formats import open_model
from explorer.formats.files import full_path

_PACKAGE = Path(__file__).parents[1]
# A wheel has the lessons inside the package, and a checkout beside it.
_LESSON_FOLDERS = (_PACKAGE / "notebooks", _PACKAGE.parent / "notebooks")
_OFFLINE = (
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
)


def launch(model: Path | None, folder: Path, port: int | None, open_browser: bool) -> None:
    if find_spec("jupyterlab") is None:
        raise ExplorerError('JupyterLab is not installed. In a clone, run: pip install ".[lab]"')
    from jupyterlab.labapp import LabApp

    folder = full_path(folder)
    notebook = prepare(model, folder)
    arguments = [str(notebook), f"--ServerApp.root_dir={folder}", "--ip=127.0.0.1", *_OFFLINE]
    arguments += [] if port is None else [f"--port={port}"]
    arguments += [] if open_browser else ["--no-browser"]
    arguments += ["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    # The kernel must be this environment's, since that is where the package is installed.
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"
    LabApp.launch_instance(arguments)


def prepare(model: Path | None, folder: Path) -> Path:
    """Fill the folder, and return the notebook to open."""
    source = next(each for each in _LESSON_FOLDERS if each.is_dir())
    notebooks = {lesson.name: lesson.read_bytes() for lesson in sorted(source.glob("*.ipynb"))}
    first = next(iter(notebooks))
    if model:
        # Bad input is told here, not in a traceback in the browser.
        path = open_model(model).path
        assert path
        # Many models are called model.onnx; each gets a notebook of its own.
        stem = "".join(char if char.isalnum() else "-" for char in path.stem[:60])
        first = f"{stem}-{sha256(os.fsencode(path)).hexdigest()[:6]}.ipynb"
        notebooks[first] = _notebook_for(path)
    with file_errors("write to", folder):
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in notebooks.items():
            with suppress(FileExistsError), (folder / name).open("xb") as file:
                file.write(content)
    return folder / first


def _notebook_for(model: Path) -> bytes:
    from nbformat import v4

    cells = [
        v4.new_markdown_cell("Run the cell below with **Shift+Enter** to open the model."),
        v4.new_code_cell(f"import explorer\n\nwidget = explorer.explore({str(model)!r})\nwidget"),
        v4.new_code_cell("widget.session.sites"),
    ]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    text: str = v4.writes(v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}))
    return text.encode()
