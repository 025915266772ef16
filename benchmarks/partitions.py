"""Time to recount partitions after a decision, against the 100 ms that a click may take."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import explorer
from explorer.backends.partitions import Partitions

CLICK_MS = 100


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start)


def report(path: Path) -> None:
    session = explorer.load(path)

    def count() -> Partitions:
        return session.partitions(without="QuickGelu", observe=False)

    first, recounts, previews = milliseconds(count), [], []
    for site in [site for site in session.sites if site.verdict == "textbook"][:11]:
        current, edit = count(), session.preview(site)
        previews.append(milliseconds(partial(current.count_with, edit)))
        session.apply(site)
        recounts.append(milliseconds(lambda: count().breaks))
    print(
        f"{path.name}, {len(session.model.nodes):,} nodes: first count {first:.0f} ms, "
        f"with a pending decision {median(previews):.1f} ms, recount {median(recounts):.1f} ms "
        f"({median(recounts) / CLICK_MS:.2f}x a click's time; slowest {max(recounts):.1f} ms)"
    )


if __name__ == "__main__":
    for model in sorted(Path(os.environ["FUSION_EXPLORER_MODELS"]).glob("*.onnx")):
        report(model)
