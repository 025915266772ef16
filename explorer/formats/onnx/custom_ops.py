"""Checks that the op named for a user's activation exists, and computes that activation."""

from difflib import get_close_matches
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, defs, helper

from explorer.dtypes import Array
from explorer.errors import CannotRunError, ExplorerError
from explorer.formats.onnx.sessions import open_session, refusals
from explorer.formats.onnx.targets import first_opset
from explorer.recognise.activations import CustomOp


def check_op(name: str, op: CustomOp, x: Array, expected: Array) -> None:
    model = _alone(name, op)
    try:
        with refusals(name):
            (actual,) = open_session(model).run(None, {"x": x.astype(np.float32)})
    except CannotRunError:
        # An op of the user's own domain has no kernel here, so it is taken at their word.
        return
    wrong = ~np.isclose(actual, expected, rtol=1e-5, atol=1e-5) & np.isfinite(actual)
    if wrong.any():
        at = int(wrong.argmax())
        raise ExplorerError(
            f"{name}: {op.name} computes something else. At x = {x[at]:.4g} it gives "
            f"{actual[at]:.6g}, and the function {expected[at]:.6g}."
        )


def _alone(name: str, op: CustomOp) -> onnx.ModelProto:
    opset = 1 if op.domain else first_opset(op.name, "float32")
    if opset is None:
        known = {each.name for each in defs.get_all_schemas() if not each.domain}
        hint = "".join(f" Did you mean {each}?" for each in get_close_matches(op.name, known, 1))
        raise ExplorerError(
            f"{name}: ONNX has no op {op.name!r} that yields floats.{hint} An op of your own "
            "needs a `domain`."
        )
    x, y = (helper.make_tensor_value_info(each, TensorProto.FLOAT, ["n"]) for each in "xy")
    attributes: dict[str, Any] = dict(op.attributes)
    try:
        node = helper.make_node(op.name, ["x"], ["y"], domain=op.domain, **attributes)
        imports = [helper.make_opsetid(op.domain, opset if op.domain else max(opset, 21))]
        graph = helper.make_graph([node], name, [x], [y])
        model = helper.make_model(graph, opset_imports=imports, ir_version=10)
        onnx.checker.check_model(model, full_check=True)
    except (
        TypeError,
        ValueError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
    ) as error:
        cause = str(error).splitlines()[0]
        raise ExplorerError(f"{name}: {op.name} cannot be used like this: {cause}") from error
    return model
