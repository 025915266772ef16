"""What `diagnose()` costs, against onnxruntime's own run that saves its optimized graph.

Run with FUSION_EXPLORER_MODELS set to a folder of models, or give model files as arguments.
The goal is a ratio of at most 1.3, and a prediction within 100 ms.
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

ROUNDS = 11


def optimize(path: Path) -> None:
    with TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.optimized_model_filepath = str(Path(folder, "optimized.onnx"))
        onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def milliseconds(work: Callable[[], object]) -> float:
    start = perf_counter()
    work()
    return 1000 * (perf_counter() - start)


def report(path: Path) -> str:
    cause = explorer.load(path).diagnose().not_observed
    rounds = []
    for _ in range(ROUNDS):
        # Each is timed on a new session, so that it finds nothing cached.
        predict = milliseconds(partial(explorer.load(path).diagnose, observe=False))
        ours = milliseconds(explorer.load(path).diagnose)
        rounds.append((predict, ours, 0.0 if cause else milliseconds(partial(optimize, path))))
    predict, ours, theirs = map(median, zip(*rounds, strict=True))
    if cause:
        return f"prediction {predict:.1f} ms; not observed"
    return (
        f"prediction {predict:.1f} ms; diagnosis {ours:.0f} ms, onnxruntime {theirs:.0f} ms, "
        f"ratio {ours / theirs:.2f}"
    )


if __name__ == "__main__":
    given = list(map(Path, sys.argv[1:]))
    for model in given or sorted(Path(os.environ["FUSION_EXPLORER_MODELS"]).glob("*.onnx")):
        print(f"{model.name}: {report(model)}")
