"""Open, apply all and save on a program of about 2,000 ops, against a round trip through pymil.

python benchmarks/coreml.py
"""

import subprocess
import sys
import time
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import explorer
from explorer.coreml import pass_pipeline
from explorer.formats.coreml.library import coremltools, quietly

ct = coremltools()
mb = coremltools("converters.mil").Builder
pymil = coremltools("converters.mil.frontend.milproto.load")
WIDTH = 64
OPS_IN_A_BLOCK = 15
FIRST_OPEN = """
import sys, time
import explorer
start = time.perf_counter()
explorer.load(sys.argv[1])
print(time.perf_counter() - start)
"""


def make(path, blocks):
    """CLIP's MLP block, repeated. The op count includes constants, as MIL's does."""
    random = np.random.default_rng(0)

    def weights(*shape):
        return random.normal(scale=0.1, size=shape).astype(np.float32)

    @mb.program(input_specs=[mb.TensorSpec((1, 16, WIDTH))], opset_version=ct.target.iOS16)
    def program(x):
        for _ in range(blocks):
            h = mb.layer_norm(x=x, axes=[-1], gamma=weights(WIDTH))
            h = mb.linear(x=h, weight=weights(4 * WIDTH, WIDTH), bias=weights(4 * WIDTH))
            h = mb.mul(x=h, y=mb.sigmoid(x=mb.mul(x=h, y=1.702)))
            x = mb.add(x=x, y=mb.linear(x=h, weight=weights(WIDTH, 4 * WIDTH), bias=weights(WIDTH)))
        return x

    explorer.load(program).save(path)


def ours(source, destination):
    session = explorer.load(source)
    session.apply_all()
    session.save(destination)


def through_pymil(source, destination):
    """The least that coremltools needs: load, one pass, export."""
    model = ct.models.MLModel(str(source), skip_model_load=True)
    spec = model.get_spec()
    with quietly(), redirect_stderr(StringIO()):
        program = pymil.load(spec, spec.specificationVersion, model.weights_dir)
        converted = ct.convert(
            program,
            pass_pipeline=pass_pipeline(ct.PassPipeline.EMPTY),
            minimum_deployment_target=ct.target.iOS16,
            compute_precision=ct.precision.FLOAT32,
            skip_model_load=True,
        )
    converted.save(str(destination))


def seconds(job, source, destination):
    start = time.perf_counter()
    job(source, destination)
    elapsed = time.perf_counter() - start
    assert {site.verdict for site in explorer.load(destination).sites} == {"fused"}
    return elapsed


def first_open(path):
    command = [sys.executable, "-c", FIRST_OPEN, str(path)]
    return min(float(subprocess.check_output(command)) for _ in range(3))


def main():
    with TemporaryDirectory() as scratch:
        source, destination = Path(scratch, "in.mlpackage"), Path(scratch, "out.mlpackage")
        for ops in (200, 2000, 8000):
            make(source, ops // OPS_IN_A_BLOCK)
            count = len(explorer.load(source).model.nodes)
            turns = [
                [seconds(job, source, destination) for job in (ours, through_pymil)]
                for _ in range(3)
            ]
            mine, theirs = np.min(turns, axis=0)
            print(
                f"{count:,} ops: {mine * 1e3:.0f} ms, pymil {theirs * 1e3:.0f} ms, "
                f"{theirs / mine:.1f}x (target at 2,000: 10x); "
                f"first open in a new process {first_open(source) * 1e3:.0f} ms"
            )


if __name__ == "__main__":
    main()
