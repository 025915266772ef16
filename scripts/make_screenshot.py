"""Take the README's screenshot in a real JupyterLab. Needs the `test` extra and Chromium.

python -m scripts.make_screenshot
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from tests.browser.lab import chromium, jupyterlab

CELL = 'import explorer; explorer.explore(explorer.example("missed_matches.onnx"))'

with (
    TemporaryDirectory() as folder,
    jupyterlab(folder) as lab,
    chromium() as browser,
    lab.notebook(browser) as notebook,
):
    widget = notebook.run(CELL).locator(".fx")
    widget.get_by_role("button", name="Apply", exact=True).click()
    widget.locator(".fx-stage .op", has_text="QuickGelu").wait_for()
    widget.locator(".fx-site").nth(1).click()
    notebook.page.wait_for_timeout(2000)
    widget.screenshot(path=Path(__file__).parents[1] / "docs" / "screenshot.png")
