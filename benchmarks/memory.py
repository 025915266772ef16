"""Peak memory for opening, fusing and saving a model, against the size of its external weights.

Each measurement is a new process. The run needs 5 GB of free disk in the temporary folder.
"""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

LAYERS = 36
LIMIT_MB = 500


def write_model(path: Path, width: int) -> int:
    """Layers of MatMul and SiLU. Returns the size of their weights, which are zeros."""
    import onnx
    from onnx import TensorProto, helper

    size, nodes, weights = 4 * width * width, [], []
    for layer in range(LAYERS):
        tensor = TensorProto(name=f"w{layer}", data_type=TensorProto.FLOAT, dims=[width, width])
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in (("location", "weights"), ("offset", layer * size), ("length", size)):
            tensor.external_data.add(key=key, value=str(value))
        weights.append(tensor)
        nodes += [
            helper.make_node("MatMul", [f"x{layer}", f"w{layer}"], [f"h{layer}"]),
            helper.make_node("Sigmoid", [f"h{layer}"], [f"s{layer}"]),
            helper.make_node("Mul", [f"h{layer}", f"s{layer}"], [f"x{layer + 1}"]),
        ]
    ends = (
        helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, [1, width]) for n in (0, LAYERS)
    )
    graph = helper.make_graph(nodes, "layers", [next(ends)], [next(ends)], weights)
    onnx.save(
        helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]), path
    )
    path.with_name("weights").touch()
    os.truncate(path.with_name("weights"), LAYERS * size)
    return LAYERS * size


def peak_mb() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def measure(source: str, destination: str) -> None:
    import explorer

    session = explorer.load(source)
    opened = peak_mb()
    assert len(session.apply_all().sites) == LAYERS
    start = time.perf_counter()
    session.save(destination)
    print(json.dumps([opened, peak_mb(), time.perf_counter() - start]))


def main() -> None:
    peaks = []
    for width in (64, 4096):
        with TemporaryDirectory() as source, TemporaryDirectory() as destination:
            model, result = Path(source, "model.onnx"), Path(destination, "fused.onnx")
            size = write_model(model, width)
            output = subprocess.check_output([sys.executable, __file__, model, result])
            assert result.with_name("fused.onnx.data").stat().st_size == size
        opened, saved, seconds = json.loads(output)
        peaks.append((opened, saved))
        print(
            f"{size / 2**20:7,.1f} MB of weights: {opened:.0f} MB to open, "
            f"{saved:.0f} MB to fuse and save; saved in {seconds:.2f} s"
        )
    (small, _), (large, saved) = peaks
    print(f"opening, large against small: {large / small:.2f}x (goal: 1)")
    print(f"the whole job, against {LIMIT_MB} MB: {saved / LIMIT_MB:.2f}x (goal: under 1)")


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
