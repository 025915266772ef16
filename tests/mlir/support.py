"""Small functions in each TOSA syntax, and torch-mlir as a judge that shares no code with ours."""

import re
from importlib.util import find_spec

import numpy as np

from tests.support import missing

SYNTAXES = ("legacy", "legacy-bare", "tosa1", "newest", "generic")


def need_torch_mlir():
    if find_spec("torch_mlir") is None:
        missing("torch-mlir")


def function(body, syntax="tosa1", shape="2x4", element="f32", inputs="x", outputs="y"):
    """`body` is like "s = sigmoid x; y = mul x s". A number is a splat; `cast:f16` converts."""
    rank = len(shape.split("x")) if shape else 0
    types = {name: _tensor(shape, element) for name in inputs.split()}
    arguments = ", ".join(f"%{name}: {kind}" for name, kind in types.items())
    lines = []

    def constant(name, value, kind):
        types[name] = kind
        value = f"dense<{value}> : {kind}"
        key = "value" if syntax.startswith("legacy") else "values"
        op = f'"tosa.const"() <{{{key} = {value}}}>'
        op = f"tosa.const values({value})" if syntax == "newest" else op
        lines.append(f"%{name} = {op} : () -> {kind}")
        return name

    for statement in body.split(";"):
        result, _, op, *words = statement.split()
        op, _, target = op.partition(":")
        kind = next(types[word] for word in words if word in types)
        own = re.search(r"b?f\d+|i\d+", kind)[0]
        splat = _tensor("x".join("1" * rank), own)
        names = [w if w in types else constant(f"c{len(lines)}", w, splat) for w in words]
        if op == "mul" and not syntax.startswith("legacy"):
            names.append("shift" if "shift" in types else constant("shift", 0, "tensor<1xi8>"))
        types[result] = kind.replace(own, target) if target else kind
        operands = ", ".join(f"%{name}" for name in names)
        call = f'"tosa.{op}"({operands})' if syntax == "generic" else f"tosa.{op} {operands}"
        call += " {shift = 0 : i8}" if (op, syntax) == ("mul", "legacy") else ""
        given = ", ".join(types[name] for name in names)
        lines.append(f"%{result} = {call} : ({given}) -> {types[result]}")
    returned = ", ".join(f"%{name}" for name in outputs.split())
    results = ", ".join(types[name] for name in outputs.split())
    text = "".join(f"  {line}\n" for line in lines)
    if syntax != "generic":
        text += f"  return {returned} : {results}\n"
        return f"func.func @f({arguments}) -> ({results}) {{\n{text}}}\n"
    given = ", ".join(types[name] for name in inputs.split())
    return (
        f'"func.func"() <{{function_type = ({given}) -> ({results}), sym_name = "f"}}> ({{\n'
        f'^bb0({arguments}):\n{text}  "func.return"({returned}) : ({results}) -> ()\n'
        "}) : () -> ()\n"
    )


def _tensor(shape, element):
    return f"tensor<{shape}{'x' if shape else ''}{element}>"


SILU = "s = sigmoid x; y = mul x s"
QUICK = "a = mul x 1.702; s = sigmoid a; y = mul x s"


def reprinted(text, **options):
    """As MLIR itself prints the text, once it has parsed and verified it."""
    need_torch_mlir()
    from torch_mlir import ir

    with ir.Context():
        return ir.Module.parse(text).operation.get_asm(**options)


def ops(model):
    return [node.op for node in model.walk() if not node.op.endswith(("const", "constant"))]


def verdicts(session):
    return [(site.label, site.verdict) for site in session.sites]


def run(model, *arrays):
    need_torch_mlir()
    names = [spec.name for spec in model.input_specs()]
    return list(model.runner().run(dict(zip(names, arrays, strict=True))).values())


def swish(x, alpha=1.0):
    x = np.asarray(x, np.float64)
    return x / (1 + np.exp(-alpha * x))
