"""From asking for a model to a painted graph: this project, Netron and Model Explorer.

FUSION_EXPLORER_MODELS=FOLDER python benchmarks/first_view.py [MODEL ...] [--peers PYTHON]

All three run on loopback in one Chromium that can resolve no other host. Each has its Python side
imported and its scripts in the browser's cache. Ours is timed from Shift+Enter to painted sites, in
a new kernel and page each time: "first" is their first widget, "later" follows a widget of another
model, and "cold" includes the imports. A peer is timed from its page's navigation, and Model
Explorer only until its canvas exists, which is in its favour.
"""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from playwright.sync_api import Error as BrowserError

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.browser.lab import chromium, jupyterlab

MODELS = (
    "efficientnet_b0.ts.onnx",
    "clip_text_narrow.ts.onnx",
    "smollm2_135m.dynamo.onnx",
    "llama_80l_narrow.ts.onnx",
    "coreml/clip_mlp_fp32.mlpackage",
    "mlir/clip_mlp_torchmlir.mlir",
)
PEER_PATIENCE_SECONDS = 60
EMPTY_WIDGET = """
import anywidget
class Empty(anywidget.AnyWidget):
    _esm = "export default { render({ el }) { el.innerHTML = '<p class=empty>empty</p>' } }"
"""

# Resolves with the time just after the first frame that holds `selector`.
PAINTED = """(selector) => new Promise((resolve) => {
    const look = () => document.querySelector(selector)
        ? setTimeout(() => resolve(performance.now())) : requestAnimationFrame(look);
    requestAnimationFrame(look);
})"""
ON_SHIFT_ENTER = f"""(selector) => {{
    window.elapsed = new Promise((resolve) => addEventListener("keydown", async (event) => {{
        if (event.key === "Enter") resolve(await ({PAINTED})(selector) - event.timeStamp);
    }}, true));
}}"""

NETRON = """
import sys, netron
netron.start(sys.argv[2], ("127.0.0.1", int(sys.argv[1])), browse=False)
netron.wait()
"""
MODEL_EXPLORER = """
import sys
from model_explorer import server
server._check_new_version = lambda *_: {"version": ""}
server.start("127.0.0.1", int(sys.argv[1]), None, True, extensions=["model_explorer_onnx"])
"""
PEERS = {
    "Netron": (NETRON, "body.default #origin .node", lambda path: ""),
    "Model Explorer": (
        MODEL_EXPLORER,
        "webgl-renderer canvas",
        lambda path: "?data=" + quote(json.dumps({"models": [{"url": str(path)}]})),
    ),
}


def time_ours(lab, browser, setup, code, selector, warm_up=None):
    with lab.notebook(browser) as notebook:
        notebook.evaluate(setup)
        if warm_up:
            notebook.run(warm_up).locator(".fx-plot").wait_for()
            notebook.command("notebook:clear-all-cell-outputs")
        notebook.type(code)
        notebook.page.wait_for_timeout(1000)
        notebook.page.evaluate(ON_SHIFT_ENTER, selector)
        notebook.page.keyboard.press("Shift+Enter")
        notebook.page.wait_for_selector(selector)
        return notebook.page.evaluate("window.elapsed") / 1000


def ours(lab, browser, path, repeats):
    imports = "import explorer"
    code = f"import explorer; explorer.explore({str(path)!r})"
    other = "explorer.explore(explorer.example('missed_matches.onnx'))"
    states = {"first": (imports, None), "later": (imports, other), "cold": ("", None)}
    return {
        state: min(
            time_ours(lab, browser, setup, code, ".fx-stage [data-site]", warm_up)
            for _ in range(repeats)
        )
        for state, (setup, warm_up) in states.items()
    }


@contextmanager
def serving(python, name, port, path):
    command = [python, "-c", PEERS[name][0], str(port), str(path)]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while not is_listening(port):
            if server.poll() is not None:
                sys.exit(f"{name} did not start. Install the bench extra for {python}.")
            time.sleep(0.2)
        yield
    finally:
        server.kill()
        server.wait()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def time_peer(context, url):
    """None for a crash or a hang."""
    page = context.new_page()
    try:
        # Through the console, since Netron's page refuses to evaluate scripts.
        with page.expect_console_message(
            lambda message: message.text.startswith("painted "),
            timeout=PEER_PATIENCE_SECONDS * 1000,
        ) as painted:
            page.goto(url, wait_until="commit")
        return float(painted.value.text.split()[1]) / 1000
    except BrowserError:
        return None
    finally:
        page.close()


def theirs(python, browser, name, path, repeats):
    """One run more than ours, since the first fills the browser's cache."""
    _, selector, query = PEERS[name]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}/"
    viewport = {"width": 1400, "height": 900}
    with serving(python, name, port, path), browser.new_context(viewport=viewport) as context:
        context.add_cookies([{"name": "consent", "value": "1", "url": url}])
        announce = "(time) => console.log(`painted ${time}`)"
        context.add_init_script(f"({PAINTED})({json.dumps(selector)}).then({announce})")
        runs = (time_peer(context, url + query(path)) for _ in range(repeats + 1))
        return min(takewhile(bool, runs), default=None)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", type=Path, help="instead of the usual ones")
    parser.add_argument("--peers", default=sys.executable, help="a Python that has the peers")
    parser.add_argument("--repeats", type=int, default=3, help="the best of these is shown")
    options = parser.parse_args()
    usual = (Path(os.environ["FUSION_EXPLORER_MODELS"], name) for name in MODELS)
    paths = [path.absolute() for path in options.models or usual]
    with TemporaryDirectory() as folder, jupyterlab(folder) as lab, chromium() as browser:
        empty = (lab, browser, EMPTY_WIDGET, "Empty()", ".empty")
        floor = min(time_ours(*empty) for _ in range(options.repeats))
        print(f"an empty widget, first: {floor:.3f} s")
        for given in paths:
            # Netron's server refuses a link, which is what a model hub's cache holds.
            path = Path(shutil.copy(given, folder)) if given.is_symlink() else given
            names = PEERS if path.suffix == ".onnx" else ()
            peers = {n: theirs(options.peers, browser, n, path, options.repeats) for n in names}
            report(path, ours(lab, browser, path, options.repeats), peers)


def report(path, our_times, peer_times):
    fastest = min(filter(None, peer_times.values()), default=None)
    print(path.name)
    for name, seconds in peer_times.items():
        result = f"{seconds:.3f} s" if seconds else f"no graph within {PEER_PATIENCE_SECONDS} s"
        print(f"  {name:15} {result}")
    for state, seconds in our_times.items():
        ratio = f"  {fastest / seconds:.1f}x the faster peer" if fastest and state != "cold" else ""
        print(f"  ours, {state:9} {seconds:.3f} s{ratio}", flush=True)


if __name__ == "__main__":
    main()
