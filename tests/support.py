"""The tiny graphs in `cases/` with their right answers, and a plain way to run ONNX."""

import csv
import os
from pathlib import Path

import onnx
import onnxruntime
import pytest

CASES = Path(__file__).parent / "cases"

with (CASES / "answers.tsv").open(encoding="utf-8") as file:
    ANSWERS = {row["case"]: row for row in csv.DictReader(file, delimiter="\t")}


def case(name):
    return CASES / f"{name}.onnxtxt"


def cases_of(*kinds):
    return [name for name, row in ANSWERS.items() if row["kind"] in kinds]


def graph(body, signature="(float[2,4] x) => (float[2,4] y)", constants="", opset=17):
    initializers = f"<{constants}>" if constants else ""
    header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
    return onnx.parser.parse_model(f"{header} g {signature} {initializers} {{ {body} }}")


def run(model, inputs):
    """On onnxruntime with its optimizer off, through none of the project's code."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options).run(None, inputs)


def missing(what):
    """Skip for want of an optional tool, unless the run is one that must have them all."""
    if os.environ.get("FUSION_EXPLORER_REQUIRE_ALL"):
        pytest.fail(f"required but missing: {what}")
    pytest.skip(f"NOT TESTED, missing: {what}", allow_module_level=True)
