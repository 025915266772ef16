"""From a click to the paint of Python's answer, in JupyterLab, against a budget of 100 ms.

FUSION_EXPLORER_MODELS=FOLDER python benchmarks/clicks.py [MODEL]

Pauses of several lengths lie between clicks, so that some meet the numerics plot being made.
"""

import os
import sys
from collections import defaultdict
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.browser.lab import chromium, jupyterlab

BUDGET_MILLISECONDS = 100
ROUNDS = 40
ROWS_IN_SIGHT = 16
PAUSES = cycle((30, 120, 230, 60, 300))

ON_CLICK = """() => {
    const root = document.querySelector(".fx");
    window.elapsed = new Promise((resolve) => root.addEventListener("click", (event) => {
        const look = () => root.ariaBusy === "false"
            ? setTimeout(() => resolve(performance.now() - event.timeStamp))
            : requestAnimationFrame(look);
        requestAnimationFrame(look);
    }, { once: true }));
}"""


def click(page, control):
    page.wait_for_timeout(next(PAUSES))
    page.evaluate(ON_CLICK)
    control.click()
    return page.evaluate("window.elapsed")


def main():
    usual = Path(os.environ.get("FUSION_EXPLORER_MODELS", ""), "llama_80l_narrow.ts.onnx")
    path = Path(sys.argv[1] if sys.argv[1:] else usual).absolute()
    times = defaultdict(list)
    with (
        TemporaryDirectory() as folder,
        jupyterlab(folder) as lab,
        chromium() as browser,
        lab.notebook(browser) as notebook,
    ):
        page = notebook.page
        cell = notebook.run(f"import explorer; explorer.explore({str(path)!r})")
        cell.locator(".fx-plot").wait_for()
        others = cell.locator(".fx-site[aria-selected=false]:has(.s-textbook)")
        for turn in range(ROUNDS):
            times["select"].append(
                click(page, others.nth(turn * 7 % min(others.count(), ROWS_IN_SIGHT)))
            )
            for name in ("Apply", "Reject", "Undo", "Undo"):
                control = cell.get_by_role("button", name=name, exact=True)
                times[name.lower()].append(click(page, control))
    print(path.name)
    for name, each in times.items():
        median, high = np.percentile(each, [50, 95])
        share = f"{high / BUDGET_MILLISECONDS:.2f} of the budget"
        print(f"  {name:7} median {median:4.0f} ms, 95th percentile {high:4.0f} ms: {share}")


if __name__ == "__main__":
    main()
