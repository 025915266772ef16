"""Models built for what they do to a drawing."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

HOSTILE = (
    '<img src=x onerror="window.hacked=1">',
    'a"b\n',
    "</svg><script>window.hacked=1</script>",
    "back\\slash\\N &amp; $x$ \x01 `tick` 名前",
)


def model(nodes, outputs, initializers=()):
    def tensor(name):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, 4])

    graph = helper.make_graph(nodes, "g", [tensor("x")], map(tensor, outputs), initializers)
    imports = [helper.make_opsetid("", 17), helper.make_opsetid("custom", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=imports)


def op(kind, inputs, output, name=None, **attributes):
    return helper.make_node(kind, inputs, [output], name=name, **attributes)


def hostile():
    """One SiLU for each name, which names its output, a node and a module; then such an op."""
    nodes, x = [], "x"
    for name in HOSTILE:
        nodes += [
            op("Sigmoid", [x], f"gate {name}", f"/{name}/gate"),
            op("Mul", [x, f"gate {name}"], name, f"/{name}/mul"),
            op(name, [name], x := f"next {name}", domain="custom"),
        ]
    return model(nodes, [x])


def layers(alphas, named=True):
    """A chain of Relu and x * sigmoid(alpha * x), in modules layers.N.act."""
    nodes, x = [], "x"
    for at in range(len(alphas)):
        steps = (
            ("Relu", [x], f"in{at}", "Relu"),
            ("Mul", [f"in{at}", f"alpha{at}"], f"scaled{at}", "act/Mul"),
            ("Sigmoid", [f"scaled{at}"], f"gate{at}", "act/Sigmoid"),
            ("Mul", [f"in{at}", f"gate{at}"], x := f"y{at}", "act/Mul_1"),
        )
        nodes += [op(*step, f"/layers.{at}/{name}" if named else None) for *step, name in steps]
    constants = [
        numpy_helper.from_array(np.float32(a), f"alpha{at}") for at, a in enumerate(alphas)
    ]
    return model(nodes, [x], constants)


def fan(width):
    """One SiLU that `width` nodes read, all of which one Sum reads."""
    nodes = [op("Sigmoid", ["x"], "gate"), op("Mul", ["x", "gate"], "y")]
    nodes += [op("Relu", ["y"], f"r{at}", f"relu{at}") for at in range(width)]
    return model([*nodes, op("Sum", [f"r{at}" for at in range(width)], "z", "sum")], ["z"])
