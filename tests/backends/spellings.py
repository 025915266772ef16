"""Generates models that hold one activation, in many spellings and surroundings."""

import math

import numpy as np
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

SHAPE = [1, 16, 2, 2]
ROOT_TWO, SLOPE, CUBIC = math.sqrt(2), math.sqrt(2 / math.pi), 0.044715

_ERF = ("Add", ("Erf", ("Div", "x", ROOT_TWO)), 1)
_ERF_BY_PRODUCT = ("Add", ("Erf", ("Mul", "x", 1 / ROOT_TWO)), 1)
_CUBICS = [
    ("Mul", ("Add", "x", ("Mul", ("Pow", "x", 3), CUBIC)), SLOPE),
    ("Mul", ("Mul", "x", SLOPE), ("Add", ("Mul", ("Mul", "x", CUBIC), "x"), 1)),
    ("Mul", ("Add", "x", ("Mul", ("Mul", ("Mul", "x", "x"), "x"), CUBIC)), SLOPE),
]


def _halved(gate):
    return [
        ("Mul", ("Mul", "x", 0.5), gate),
        ("Mul", ("Mul", "x", gate), 0.5),
        ("Mul", "x", ("Mul", gate, 0.5)),
    ]


_SILU = ("Mul", "x", ("Sigmoid", "x"))
_QUICK = ("Mul", "x", ("Sigmoid", ("Mul", "x", 1.702)))
# The first of each is one that onnxruntime knows.
SPELLINGS = {
    "silu": [
        _SILU,
        ("Div", "x", ("Add", ("Exp", ("Neg", "x")), 1)),
        ("Mul", "x", ("Div", 1, ("Add", 1, ("Exp", ("Neg", "x"))))),
        ("Mul", ("Mul", "x", 0.5), ("Add", ("Tanh", ("Mul", "x", 0.5)), 1)),
        ("Mul", ("Mul", "x", 3), ("Sigmoid", "x")),
    ],
    "quick": [
        _QUICK,
        ("Mul", "x", ("Sigmoid", ("Div", "x", 0.25))),
        ("Mul", "x", ("Sigmoid", ("Mul", ("Mul", "x", 2), 0.851))),
        ("Mul", "x", ("Sigmoid", ("Mul", "x", ("Mul", 2, 0.851)))),
    ],
    "gelu": [*_halved(_ERF), *_halved(_ERF_BY_PRODUCT)],
    "gelu_tanh": [each for cubic in _CUBICS for each in _halved(("Add", ("Tanh", cubic), 1))],
    "hardswish": [
        ("Mul", "x", ("HardSigmoid", "x")),
        ("Mul", "x", ("Div", ("Clip", ("Add", "x", 3), 0, 6), 6)),
    ],
    "mish": [("Mul", "x", ("Tanh", ("Softplus", "x")))],
}


class _Writer:
    def __init__(self, draw, dtype, plain):
        self.draw, self.dtype, self.plain = draw, np.dtype(dtype), plain
        self.code = helper.np_dtype_to_tensor_dtype(self.dtype)
        self.named = draw(st.booleans())
        self.oddities = draw(st.sets(st.integers(1, 16), max_size=3))
        self.chances = 0
        self.nodes, self.extra_outputs = [], []
        self.count = 0

    def rarely(self, *choices):
        """Few oddities at a time, so that each alone decides whether the site fuses."""
        self.chances += 1
        return self.draw(st.sampled_from(choices)) if self.chances in self.oddities else None

    def op(self, op_type, *inputs, **attributes):
        self.count += 1
        result = f"t{self.count}"
        name = f"/n{self.count}/{op_type}" if self.named else None
        self.nodes.append(helper.make_node(op_type, inputs, [result], name, **attributes))
        return result

    def stored(self, array):
        return self.op("Constant", value=numpy_helper.from_array(np.asarray(array)))

    def constant(self, number, x):
        form = self.rarely((1,), (1, 1), (2,), "Cast", "CastLike", "Identity")
        if form in ("Cast", "CastLike"):
            wide = self.stored(np.float64(number))
            return self.op(form, wide, to=self.code) if form == "Cast" else self.op(form, wide, x)
        value = self.stored(np.full(form if isinstance(form, tuple) else (), number, self.dtype))
        return self.op(form, value) if form == "Identity" else value

    def disguised(self, value):
        form = self.rarely("Identity", "Cast", "Dropout", "Sum", "Mul", "CastLike", "round trip")
        if form == "round trip":
            return self.op("Cast", self.op("Cast", value, to=TensorProto.DOUBLE), to=self.code)
        if form == "CastLike":
            return self.op(form, value, "i")
        if form == "Mul":
            return self.op("Mul", value, self.stored(np.ones((), self.dtype)))
        attributes = {"to": self.code} if form == "Cast" else {}
        return self.op(form, value, **attributes) if form else value

    def expression(self, tree, x, is_root=False):
        if tree == "x":
            return self.disguised(x)
        if not isinstance(tree, tuple):
            return self.constant(tree, x)
        op_type, *parts = tree
        if op_type == "Clip":
            bounds = [self.stored(np.array(each, self.dtype)) for each in parts[1:]]
            inputs = [self.expression(parts[0], x), *bounds]
        else:
            inputs = [self.expression(part, x) for part in parts]
        if op_type in ("Add", "Mul") and self.draw(st.booleans()):
            inputs.reverse()
        attributes = {"alpha": 1 / 6} if op_type == "HardSigmoid" else {}
        value = self.op(op_type, *inputs, **attributes)
        if is_root or "'x'" not in repr(tree):
            return value
        use = None if self.plain else self.rarely("read", "export", "twin", "twin export")
        if use:
            shared = self.op(op_type, *inputs, **attributes) if "twin" in use else value
            self.extra_outputs.append(shared if "export" in use else self.op("Abs", shared))
        return self.disguised(value)

    def upstream(self, kind):
        if kind == "Conv":
            return self.op("Conv", "i", self.stored(np.full((16, 16, 1, 1), 0.1, self.dtype)))
        if kind == "bias":
            return self.op("Add", "i", self.stored(np.array([0.5, 0.25], self.dtype)))
        if kind == "Cast":
            wide = self.op("Neg", self.op("Cast", "i", to=TensorProto.DOUBLE))
            return self.op("Cast", wide, to=self.code)
        if kind == "Dequantize" and self.dtype == np.float32:
            step = self.stored(np.float32(0.05))
            return self.op("DequantizeLinear", self.op("QuantizeLinear", "i", step), step)
        return "i" if kind == "input" else self.op("Neg", "i")


@st.composite
def models_with_a_site(draw, families=tuple(SPELLINGS), plain=False):
    """A `plain` one is float32 with private intermediates, where onnxruntime can fuse."""
    family = draw(st.sampled_from(families))
    dtypes = ["float32"] if plain else ["float32"] * 4 + ["float16"] * 2 + ["float64"]
    writer = _Writer(draw, draw(st.sampled_from(dtypes)), plain)
    spellings = SPELLINGS[family]
    tree = draw(st.sampled_from(spellings[:1] * (0 if plain else len(spellings)) + spellings))
    sources = ["input", "Neg", "Conv", "bias"] + ([] if plain else ["Cast", "Dequantize"])
    x = writer.upstream(
        "Conv" if plain and family == "hardswish" else draw(st.sampled_from(sources))
    )
    result = writer.expression(tree, x, is_root=True)
    if ending := draw(st.sampled_from(["Neg"] if plain else ["Neg", "Neg", "Identity", None])):
        result = writer.op(ending, result)
    opset = draw(st.sampled_from([17, 20]))
    scope = draw(st.sampled_from(["main", "main", "function", "branch"]))
    return _assembled(writer, [result, *writer.extra_outputs], scope, opset)


def _assembled(writer, results, scope, opset):
    def infos(names):
        return [helper.make_tensor_value_info(name, writer.code, SHAPE) for name in names]

    imports = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    inputs, nodes, functions = infos(["i"]), writer.nodes, []
    outputs = results if scope == "main" else [f"o{place}" for place in range(len(results))]
    if scope == "function":
        functions = [helper.make_function("local", "Act", ["i"], results, nodes, imports[:1])]
        nodes = [helper.make_node("Act", ["i"], outputs, domain="local")]
    elif scope == "branch":
        others = [helper.make_node("Abs", ["i"], [f"e{name}"]) for name in results]
        branches = {
            "then_branch": helper.make_graph(nodes, "a", [], infos(results)),
            "else_branch": helper.make_graph(others, "b", [], infos(f"e{n}" for n in results)),
        }
        nodes = [helper.make_node("If", ["c"], outputs, **branches)]
        inputs.append(helper.make_tensor_value_info("c", TensorProto.BOOL, []))
    graph = helper.make_graph(nodes, "generated", inputs, infos(outputs))
    return helper.make_model(graph, opset_imports=imports, functions=functions, ir_version=10)
