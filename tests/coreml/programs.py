"""Small MIL programs, and ways to look at results through none of the project's code."""

from collections import Counter
from pathlib import Path

import numpy as np

from explorer.formats.coreml.library import coremltools
from explorer.formats.coreml.running import reference_runner

ct = coremltools()
mb = coremltools("converters.mil").Builder
types = coremltools("converters.mil.mil.types")
MIL_TYPES = {"float32": types.fp32, "float16": types.fp16, "int32": types.int32}
WEIGHTS = Path("Data/com.apple.CoreML/weights/weight.bin")
SPEC = Path("Data/com.apple.CoreML/model.mlmodel")


def program(body, *shapes, dtype="float32", target="iOS16"):
    specs = [mb.TensorSpec(shape, MIL_TYPES[dtype]) for shape in shapes or [(2, 4)]]
    return mb.program(input_specs=specs, opset_version=ct.target[target])(body)


def number(x, value):
    return types.nptype_from_builtin(x.dtype)(value)


def times(x, value, **options):
    return mb.mul(x=x, y=number(x, value), **options)


def plus(x, value):
    return mb.add(x=x, y=number(x, value))


def swish(x, alpha=1.702, **options):
    return mb.mul(x=x, y=mb.sigmoid(x=x if alpha == 1 else times(x, alpha)), **options)


def gelu(x, root=2**0.5):
    gate = plus(mb.erf(x=mb.real_div(x=x, y=number(x, root))), 1)
    return times(mb.mul(x=x, y=gate), 0.5)


def tanh_gelu(x, cube=lambda x: mb.pow(x=x, y=number(x, 3))):
    inner = times(mb.add(x=x, y=times(cube(x), 0.044715)), (2 / np.pi) ** 0.5)
    return mb.mul(x=times(x, 0.5), y=plus(mb.tanh(x=inner), 1))


def hardswish(x):
    return mb.mul(x=x, y=mb.sigmoid_hard(x=x, alpha=number(x, 1 / 6), beta=number(x, 0.5)))


def mish(x):
    return mb.mul(x=x, y=mb.tanh(x=mb.softplus(x=x)))


def dense(x, width=12, seed=0):
    weight = np.random.default_rng(seed).normal(size=(width, x.shape[-1])).astype(np.float32)
    return mb.linear(x=x, weight=weight)


def convert(source, **options):
    if options.get("convert_to") != "neuralnetwork":
        options.setdefault("compute_precision", ct.precision.FLOAT32)
    pipeline = options.setdefault("pass_pipeline", ct.PassPipeline.DEFAULT)
    # From 9.1 this would leave no QuickGELU to find.
    pipeline.remove_passes({"common::fuse_gelu_sigmoid_approximation"})
    return ct.convert(source, skip_model_load=True, **options)


def reloaded(mlmodel):
    """Through pymil, which checks every op's inputs and result type."""
    spec = mlmodel.get_spec()
    loader = coremltools("converters.mil.frontend.milproto.load")
    return loader.load(spec, spec.specificationVersion, mlmodel.weights_dir or "")


def ops(pymil, function="main"):
    """Op counts at any depth, constants aside. A gelu is counted by its mode."""

    def walk(block):
        for op in block.operations:
            if op.op_type != "const":
                yield op.mode.val if op.op_type == "gelu" else op.op_type
            for nested in op.blocks:
                yield from walk(nested)

    return dict(Counter(walk(pymil.functions[function])))


def result_ops(session, function="main"):
    return ops(reloaded(session.result()), function)


def run(model, **inputs):
    return list(reference_runner(model).run(inputs).values())


def sample(*shape, dtype="float32", seed=0):
    return (np.random.default_rng(seed).normal(size=shape or (2, 4)) * 3).astype(dtype)


def assert_same_results(session, tolerance=1e-5):
    inputs = {
        spec.name: sample(*(spec.usual_shape or spec.type.shape), dtype=spec.type.dtype, seed=at)
        for at, spec in enumerate(session.model.input_specs())
    }
    before, after = (reference_runner(m).run(inputs) for m in (session.model, session.draft.result))
    assert list(before) == list(after)
    for name, expected in before.items():
        np.testing.assert_allclose(after[name], expected, tolerance, tolerance, strict=True)
