"""A real JupyterLab on loopback, driven through Chromium. The benchmarks use it too."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
PATIENCE_SECONDS = 120
LOOPBACK_ONLY = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


def find_chromium():
    names = ("chromium", "chromium-browser", "google-chrome", "chrome")
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=LOOPBACK_ONLY)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def jupyterlab(folder):
    """Serves `folder`, with settings of its own so that the user's are neither read nor written."""
    private = Path(folder) / ".jupyter"
    for name, values in SETTINGS.items():
        file = private / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    folders = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "IPYTHONDIR": "ipython",
    }
    token = secrets.token_hex(16)
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"),
        *("--port=0", f"--ServerApp.root_dir={folder}", "--LabApp.expose_app_in_browser=True"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    environment = os.environ | {name: str(private / part) for name, part in folders.items()}
    with (private / "log").open("w") as log:
        server = subprocess.Popen(
            command, env=environment | {"JUPYTER_TOKEN": token}, stdout=log, stderr=log
        )
    try:
        yield Lab(Path(folder), _address(server, private), token)
    finally:
        server.terminate()
        server.wait(PATIENCE_SECONDS)


def _address(server, private):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline and server.poll() is None:
        time.sleep(0.2)
        for file in private.glob("runtime/jpserver-*.json"):
            if text := file.read_text():
                return json.loads(text)["url"]
    raise RuntimeError(f"JupyterLab did not start:\n{(private / 'log').read_text()}")


class Lab:
    def __init__(self, folder, url, token):
        self.folder, self.url, self.token = folder, url, token

    @contextmanager
    def notebook(self, browser, width=1400, height=900):
        """A new, empty notebook with its kernel ready."""
        name = f"{secrets.token_hex(4)}.ipynb"
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        empty = {
            "cells": [],
            "metadata": {"kernelspec": kernel},
            "nbformat": 4,
            "nbformat_minor": 5,
        }
        (self.folder / name).write_text(json.dumps(empty))
        context = browser.new_context(viewport={"width": width, "height": height})
        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        url = f"{self.url}lab/workspaces/{name[:8]}/tree/{name}?token={self.token}"
        notebook = Notebook(context.new_page(), url)
        try:
            yield notebook
        finally:
            notebook.shut_down()
            context.close()


class Notebook:
    PANEL = "window.jupyterapp?.shell.currentWidget"

    def __init__(self, page, url):
        self.page = page
        self.errors = []
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.goto(url)
        self.wait_until_idle()
        page.evaluate("window.jupyterapp.shell.collapseLeft()")
        page.locator("#jupyterlab-splash").wait_for(state="detached")

    def wait_until_idle(self):
        status = f"{self.PANEL}?.sessionContext?.session?.kernel?.status"
        self.page.wait_for_function(f"{status} === 'idle'")

    def command(self, name, **arguments):
        script = "async ([n, a]) => { await window.jupyterapp.commands.execute(n, a) }"
        self.page.evaluate(script, [name, arguments])

    def type(self, code):
        """Puts code in the last cell, ready for Shift+Enter, and returns that cell."""
        cells = self.page.locator(".jp-Notebook .jp-Cell")
        cell = cells.nth(cells.count() - 1)
        cell.locator(".cm-content").click()
        self.page.keyboard.insert_text(code)
        return cell

    def run(self, code):
        cell = self.type(code)
        self.command("notebook:run-cell-and-select-next")
        return cell

    def evaluate(self, code):
        """What the code prints in the kernel, with no cell."""
        script = f"""async (code) => {{
            const future = {self.PANEL}.sessionContext.session.kernel.requestExecute({{ code }});
            let text = "";
            future.onIOPub = ({{ content }}) => (text += content.text ?? "");
            const {{ content }} = await future.done;
            if (content.status !== "ok") throw new Error(content.traceback.join("\\n"));
            return text;
        }}"""
        return self.page.evaluate(script, code).strip()

    def shut_down(self):
        self.page.evaluate(f"{self.PANEL}.sessionContext.shutdown()")
