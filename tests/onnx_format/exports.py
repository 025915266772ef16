"""Inputs for a model, and what onnxruntime saves for it, through none of the project's code."""

import numpy as np
import onnx
import onnxruntime

from tests.support import run

WITH_WEIGHTS = [
    "clip_text_narrow.dynamo.onnx",
    "clip_text_narrow.ts.onnx",
    "clip_vision_narrow_fp16.ts.onnx",
    "efficientnet_b0.ts.onnx",
    "llama_80l_narrow.ts.onnx",
]


def inputs_for(model):
    random, constants = np.random.default_rng(0), {each.name for each in model.graph.initializer}
    inputs = {}
    for each in model.graph.input:
        tensor = each.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        shape = [dim.dim_value or 3 for dim in tensor.shape.dim]
        data = random.normal(size=shape) if dtype.kind == "f" else np.ones(shape)
        if each.name not in constants:
            inputs[each.name] = np.asarray(data, dtype)
    return inputs


def assert_same_outputs(before, after, inputs, tolerance=1e-5):
    for old, new in zip(run(before, inputs), run(after, inputs), strict=True):
        allowed = max(tolerance, 2e-2) if old.dtype == np.float16 else tolerance
        np.testing.assert_allclose(new, old, rtol=allowed, atol=allowed, strict=True)


def saved_at_extended(model, destination):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(destination)
    options.log_severity_level = 3
    # With its weights embedded, so that the copy does not point at a file that is not there.
    proto = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return destination
