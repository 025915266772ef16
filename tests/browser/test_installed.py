"""The command as a user runs it, from an empty folder: of the built wheel if one is given."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

import explorer
from tests.browser.lab import PATIENCE_SECONDS, chromium, find_chromium
from tests.support import missing

BIN = Path(os.environ.get("FUSION_EXPLORER_INSTALLED") or Path(sys.executable).parent)


@pytest.fixture
def page():
    if not (find_chromium() and find_spec("playwright") and (BIN / "jupyter-lab").exists()):
        missing("Chromium on PATH, with playwright and jupyterlab")
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        yield page


@contextmanager
def lab(home, *arguments):
    """Gives the server's own record of itself, and the page that it would open in a browser."""
    private = {f"JUPYTER_{kind}_DIR": str(home / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    command = [BIN / "fusion-explorer", "lab", "--no-browser", "--port", "0", *arguments]
    server = subprocess.Popen(command, cwd=home, env=os.environ | private | {"HOME": str(home)})
    try:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (openers := list(home.glob("RUNTIME/jpserver-file-to-run-*.html"))):
            assert server.poll() is None and time.monotonic() < deadline
            time.sleep(0.2)
        time.sleep(0.5)
        yield json.loads(next(home.glob("RUNTIME/jpserver-*.json")).read_text()), openers[0]
    finally:
        server.terminate()
        server.wait(PATIENCE_SECONDS)


def open_widget(page, url):
    page.goto(url)
    page.get_by_text("Python 3 (ipykernel)").first.wait_for()
    # Jupyter drops a cell that is run before the kernel has connected.
    prompt = page.locator(".jp-CodeCell .jp-InputPrompt").first
    for _ in range(PATIENCE_SECONDS):
        page.locator(".jp-CodeCell .cm-content").first.click()
        page.keyboard.press("Shift+Enter")
        page.wait_for_timeout(1000)
        if prompt.inner_text() != "[ ]:":
            break
    page.locator(".fx-stage [data-site]").first.wait_for()
    return page.locator(".fx").first


def fuse_check_and_save(widget):
    for button, status in (("Apply all", "Applied"), ("Check", "Passed")):
        widget.get_by_role("button", name=button, exact=True).click()
        widget.locator(".fx-status", has_text=status).wait_for()
    widget.get_by_role("button", name="Save", exact=True).click()
    widget.get_by_role("dialog").get_by_role("button", name="Save", exact=True).click()
    widget.locator(".fx-status", has_text="Saved").wait_for()


def saved_verdicts(home):
    (saved,) = home.rglob("*.fused.onnx")
    return {site.verdict for site in explorer.load(saved).sites}


def test_lab_opens_the_quick_start_behind_a_token_on_loopback(page, tmp_path):
    with lab(tmp_path) as (server, opener):
        assert server["hostname"] == "127.0.0.1"
        with pytest.raises(HTTPError, match="403"):
            build_opener(ProxyHandler({})).open(f"{server['url']}api/contents")
        fuse_check_and_save(open_widget(page, opener.as_uri()))
    assert len(list(tmp_path.glob("fusion-explorer-notebooks/0*.ipynb"))) == 8
    assert saved_verdicts(tmp_path) == {"fused"}


def test_the_widget_works_in_notebook_7(page, tmp_path):
    if not (BIN / "jupyter-notebook").exists():
        missing("Notebook 7")
    model = tmp_path / "mon modèle.onnx"
    model.write_bytes(explorer.example("llama.onnx").read_bytes())
    with lab(tmp_path, model.name) as (server, _):
        (notebook,) = tmp_path.glob("fusion-explorer-notebooks/mon*.ipynb")
        url = f"{server['url']}notebooks/{notebook.name}?token={server['token']}"
        widget = open_widget(page, url)
        assert page.locator("#jp-NotebookLogo").count() == 1
        widget.locator(".fx-site").first.click()
        page.keyboard.press("a")
        widget.locator(".fx-stage .op", has_text="QuickGelu").wait_for()
        fuse_check_and_save(widget)
    assert saved_verdicts(tmp_path) == {"fused"}
