"""What `check()` costs, against creating and running two onnxruntime sessions by hand.

Run with FUSION_EXPLORER_MODELS set to a folder of models, or give model files as arguments.
The goal is a ratio of at most 1.5.
"""

import os
import sys
from collections.abc import Callable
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


def report(path: Path, scratch: Path) -> str:
    session = fused(path)
    if not (result := session.check()).passed:
        return result.summary
    manual = partial(
        by_hand, (path, session.save(scratch / path.name)), sample_inputs(session.model)
    )
    # A new session each round, so that no sweep or patched model is cached.
    rounds = [(seconds(fused(path).check), seconds(manual)) for _ in range(ROUNDS)]
    ours, theirs = map(median, zip(*rounds, strict=True))
    return f"check {ours:.3f} s, by hand {theirs:.3f} s, ratio {ours / theirs:.2f}"


def main() -> None:
    given = [Path(argument) for argument in sys.argv[1:]]
    for path in given or sorted(Path(os.environ["FUSION_EXPLORER_MODELS"]).glob("*.onnx")):
        with TemporaryDirectory() as scratch:
            print(f"{path.name:34} {report(path, Path(scratch))}", flush=True)


if __name__ == "__main__":
    main()
