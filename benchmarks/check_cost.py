"""What `check()` costs, against creating and running two onnxruntime sessions by hand.

Run with FUSION_EXPLORER_MODELS set to a folder of models, or give model files as arguments.
The goal is a ratio of at most 1.5. "First" is each side in a process of its own, warmed up on
another model. "Again" is both sides in turns in one process, where memory may be reused.
"""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import onnxruntime

import explorer
from explorer.dtypes import Array
from explorer.numerics import sample_inputs
from explorer.session import Session

ROUNDS = 7


def by_hand(paths: tuple[Path, Path], inputs: dict[str, Array]) -> None:
    for path in paths:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        onnxruntime.InferenceSession(path, options).run(None, inputs)


def fused(path: Path) -> Session:
    session = explorer.load(path)
    session.apply_all()
    return session


def seconds(work: Callable[[], object]) -> float:
    start = perf_counter()
    work()
    return perf_counter() - start


def sides(path: Path, saved: Path) -> tuple[Callable[[], object], ...]:
    """With a new session each time, so that no sweep or patched model is cached."""
    session = fused(path)
    return session.check, partial(by_hand, (path, saved), sample_inputs(session.model))


def first_time(path: Path, saved: Path, side: int) -> float:
    fused(explorer.example("clip_mlp.onnx")).check()
    return seconds(sides(path, saved)[side])


def ratio(times: list[float]) -> str:
    ours, theirs = median(times[::2]), median(times[1::2])
    return f"{ours:.3f} s / {theirs:.3f} s = {ours / theirs:.2f}"


def report(path: Path, scratch: Path) -> str:
    session = fused(path)
    if not (result := session.check()).passed:
        return result.summary
    saved = session.save(scratch / path.name)
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        first = [fresh.submit(first_time, path, saved, side).result() for side in (0, 1) * ROUNDS]
    again = [seconds(work) for _ in range(ROUNDS) for work in sides(path, saved)]
    return f"first {ratio(first)}, again {ratio(again)}"


def main() -> None:
    given = [Path(argument) for argument in sys.argv[1:]]
    for path in given or sorted(Path(os.environ["FUSION_EXPLORER_MODELS"]).glob("*.onnx")):
        with TemporaryDirectory() as scratch:
            print(f"{path.name:34} {report(path, Path(scratch))}", flush=True)


if __name__ == "__main__":
    main()
