"""Turns an expression in x into an ONNX model, one node per operation written."""

import ast

import numpy as np
from onnx import TypeProto, helper, numpy_helper

OPERATORS = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Div: "Div", ast.Pow: "Pow"}
CASTS = {"f16": 10, "f32": 1, "f64": 11}


def spell(source, dtype="float32", opset=18, outputs=("y",)):
    """`source` is Python: "h = 0.5 * x; y = h * (1 + Tanh(h))". Unknown names become inputs."""
    nodes, constants, inputs, names = [], [], [], {}
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def add(op, *operands, **attributes):
        nodes.append(helper.make_node(op, operands, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def visit(tree):
        match tree:
            case ast.Constant() | ast.List() | ast.UnaryOp(operand=ast.Constant()):
                array = np.array(ast.literal_eval(tree), dtype)
                constants.append(numpy_helper.from_array(array, f"k{len(constants)}"))
                return constants[-1].name
            case ast.Name(id=name):
                if name not in names:
                    names[name] = name
                    inputs.append(helper.make_tensor_value_info(name, code, [2, 4]))
                return names[name]
            case ast.UnaryOp():
                return add("Neg", visit(tree.operand))
            case ast.BinOp():
                return add(OPERATORS[type(tree.op)], visit(tree.left), visit(tree.right))
            case ast.Call(func=ast.Name(id=op)) if op in CASTS:
                return add("Cast", visit(tree.args[0]), to=CASTS[op])
            case ast.Call(func=ast.Name(id=op)):
                attributes = {each.arg: ast.literal_eval(each.value) for each in tree.keywords}
                if "value" in attributes:
                    attributes["value"] = numpy_helper.from_array(
                        np.array([attributes["value"]], dtype)
                    )
                return add(op, *map(visit, tree.args), **attributes)

    for statement in ast.parse(source).body:
        name = statement.targets[0].id if isinstance(statement, ast.Assign) else "y"
        names[name] = visit(statement.value)
        if nodes and names[name] == nodes[-1].output[0]:
            nodes[-1].output[0] = names[name] = name
    results = [helper.make_value_info(names[name], TypeProto()) for name in outputs]
    graph = helper.make_graph(nodes, "g", inputs, results, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def feeds(model, seed=0):
    generator = np.random.default_rng(seed)
    return {
        each.name: generator.uniform(-4, 4, (2, 4)).astype(
            helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type)
        )
        for each in model.graph.input
    }
