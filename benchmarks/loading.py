"""Opening a model, and how the whole job scales. Each timing is a fresh process.

FUSION_EXPLORER_MODELS=FOLDER python benchmarks/loading.py
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import helper, numpy_helper

REPEATS = 7
HARNESS = """
import json, resource, sys, time
import explorer, explorer.formats.onnx.saving, onnxruntime
onnxruntime.set_default_logger_severity(3)
path = sys.argv[1]
def peak():
    status = open("/proc/self/status").read()
    return int(status.split("VmHWM:")[1].split()[0])
def in_system():
    return resource.getrusage(resource.RUSAGE_SELF).ru_stime
memory, system, start = peak(), in_system(), time.perf_counter()
{}
seconds = time.perf_counter() - start
print(json.dumps([seconds, peak() - memory, seconds - (in_system() - system)]))
"""
LOAD = "explorer.load(path)"
LOAD_SWISH = "explorer.load(path, activations=['swish'])"
SESSION = "onnxruntime.InferenceSession(path)"
WHOLE_JOB = "s = explorer.load(path); s.apply_all(); s.save(path + '.fused.onnx')"


def best(*jobs):
    """For each (statement, path), taken in turns: the least seconds, added KiB, and seconds
    without the operating system's, which on a virtual machine go mostly to fresh memory.
    """

    def once(statement, path):
        command = [sys.executable, "-c", HARNESS.format(statement), str(path)]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)

    return np.min([[once(*job) for job in jobs] for _ in range(REPEATS)], axis=0)


def write_chain(path, node_count):
    """Blocks of MatMul, Add and QuickGELU, each with its own constants."""
    generator = np.random.default_rng(0)
    nodes, weights, x = [], [], "x"
    for block in range(node_count // 5):
        w, b, k, h, a, m, s, y = (f"layers.{block}.{letter}" for letter in "wbkhamsy")
        arrays = {w: generator.normal(size=(4, 4)), b: generator.normal(size=4), k: 1.702}
        weights += [numpy_helper.from_array(np.float32(v), name) for name, v in arrays.items()]
        steps = [("MatMul", [x, w], h), ("Add", [h, b], a), ("Mul", [a, k], m)]
        steps += [("Sigmoid", [m], s), ("Mul", [a, s], y)]
        nodes += [helper.make_node(op, inputs, [output]) for op, inputs, output in steps]
        x = y
    ends = [[helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [1, 4])] for n in ("x", x)]
    graph = helper.make_graph(nodes, "chain", *ends, weights)
    imports = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=imports, ir_version=8), path)
    return path


def main():
    models = Path(os.environ["FUSION_EXPLORER_MODELS"])
    for name in ("llama_80l_narrow.ts.onnx", "efficientnet_b0.ts.onnx", "clip_text_narrow.ts.onnx"):
        jobs = [(statement, models / name) for statement in (LOAD, LOAD_SWISH, SESSION)]
        load, swish, session = best(*jobs)[:, 0]
        print(
            f"{name}: load {load:.3f} s = {load / session:.2f}x onnxruntime's session, "
            f"{load / swish:.2f}x the load with swish alone"
        )
    with TemporaryDirectory() as folder:
        paths = [write_chain(Path(folder, f"{count}.onnx"), count) for count in (10_000, 100_000)]
        small, large = best(*((WHOLE_JOB, path) for path in paths))
    print(
        f"load, apply all and save, 10,000 to 100,000 nodes: {small[0]:.2f} s to {large[0]:.2f} s, "
        f"{large[0] / small[0]:.1f}x the time and {large[1] / small[1]:.1f}x the memory; "
        f"{large[2] / small[2]:.1f}x the time without the operating system's"
    )


if __name__ == "__main__":
    main()
