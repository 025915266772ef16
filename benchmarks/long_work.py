"""Whole-model work on a very large model in JupyterLab: how soon it answers, and how soon it stops.

python benchmarks/long_work.py [MODEL]

"Kernel held" is the longest that a thread of the kernel, which sleeps 5 ms at a time, had to wait.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.clicks import BUDGET_MILLISECONDS, click
from benchmarks.loading import write_chain
from tests.browser.lab import chromium, jupyterlab

NODES = 100_000
LONGEST_HOLD_MILLISECONDS = 1000
HEARTBEAT = """
import explorer, threading, time
waits = [0]
def beat():
    while True:
        start = time.perf_counter()
        time.sleep(0.005)
        waits.append(time.perf_counter() - start)
threading.Thread(target=beat, daemon=True).start()
"""
STEPS = ("Overview", "Shapes", "‹ Back", "‹ Back", "Apply all", "Reject", "Undo", "Undo", "Redo")


def held(notebook):
    milliseconds = 1000 * float(notebook.evaluate("print(max(waits)); waits[:] = [0]"))
    return (
        f"kernel held {milliseconds:4.0f} ms: {milliseconds / LONGEST_HOLD_MILLISECONDS:.2f} of 1 s"
    )


def main():
    with (
        TemporaryDirectory() as folder,
        jupyterlab(folder) as lab,
        chromium() as browser,
        lab.notebook(browser) as notebook,
    ):
        given = [Path(argument).absolute() for argument in sys.argv[1:]]
        path = given[0] if given else write_chain(Path(folder, "chain.onnx"), NODES)
        notebook.evaluate(HEARTBEAT)
        cell = notebook.type(f"explorer.explore({str(path)!r})")
        start = perf_counter()
        notebook.page.keyboard.press("Shift+Enter")
        cell.locator("progress, .fx-stage svg").first.wait_for()
        first = perf_counter() - start
        cell.locator(".fx-stage svg").wait_for()
        print(f"opening: progress after {first:.2f} s, graph after {perf_counter() - start:.2f} s")
        print(f"  {held(notebook)}")
        cell.locator(".fx-plot").wait_for()

        def press(name, until_done=True):
            answer = click(notebook.page, cell.get_by_role("button", name=name, exact=True).first)
            start = perf_counter()
            if until_done:
                cell.locator(".fx-status progress").wait_for(state="detached")
            done = answer + 1000 * (perf_counter() - start)
            share = f"{answer / BUDGET_MILLISECONDS:.2f} of the budget"
            outcome = f"done in {done:.0f} ms" if until_done else "running"
            print(f"{name:10} answered in {answer:4.0f} ms: {share}; {outcome}; {held(notebook)}")

        for name in STEPS:
            press(name)
        press("Check", until_done=False)
        for name in ("Reject", "Undo", "Stop"):
            press(name, until_done=name == "Stop")


if __name__ == "__main__":
    main()
