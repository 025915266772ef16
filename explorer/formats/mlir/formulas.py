"""What elementwise TOSA, arith and math ops compute, alone or as the body of a linalg.generic."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from explorer.dtypes import FLOATS, round_to
from explorer.formats.elementwise import call, keeps_shape
from explorer.formats.mlir.attributes import attributes, constant, number, own_text
from explorer.formats.mlir.syntax import Document, Op
from explorer.formats.mlir.typenames import result_types, signature, split, tensor_type
from explorer.graph import Formula, Node, Operand, TensorType, Value
from explorer.recognise.primitives import REARRANGE

_IN_BOTH = ("exp", "log", "tanh", "erf", "sin", "cos")

# The ops that are one primitive each. Where several are the same one, the first is emitted.
TOSA_OPS = {
    **{f"tosa.{name}": name for name in _IN_BOTH},
    **{f"tosa.{name}": name for name in ("add", "sub", "mul", "pow", "abs", "sigmoid", "equal")},
    **{f"tosa.{name}": name for name in ("reciprocal", "greater", "greater_equal", "identity")},
    "tosa.maximum": "max", "tosa.minimum": "min", "tosa.select": "where",
}  # fmt: skip
SCALAR_OPS = {
    **{f"math.{name}": name for name in (*_IN_BOTH, "sqrt", "sinh", "cosh")},
    **{f"arith.{name}f": name for name in ("add", "sub", "mul", "div", "neg")},
    "math.powf": "pow", "math.absf": "abs", "arith.select": "where",
    "arith.maximumf": "max", "arith.maxnumf": "max", "arith.maxf": "max",
    "arith.minimumf": "min", "arith.minnumf": "min", "arith.minf": "min",
}  # fmt: skip
_PRIMITIVE_OF = TOSA_OPS | SCALAR_OPS | {"tosa.negate": "neg", "math.fpowi": "pow"}
_ARITIES = dict.fromkeys(("add", "sub", "mul", "div", "pow", "max", "min"), 2)
_ARITIES |= {"greater": 2, "greater_equal": 2, "equal": 2, "where": 3}
COMPARISONS = ("greater", "greater_equal", "equal")


_COMPOSED: dict[tuple[str, int], Callable[..., Formula]] = {
    ("tosa.rsqrt", 1): lambda x: call("reciprocal", call("sqrt", x)),
    ("math.rsqrt", 1): lambda x: call("reciprocal", call("sqrt", x)),
    ("math.log1p", 1): lambda x: (
        call("softplus", *x.args)
        if isinstance(x, Formula) and x.op == "exp"
        else call("log", call("add", x, 1.0))
    ),
    ("math.expm1", 1): lambda x: call("sub", call("exp", x), 1.0),
    ("math.erfc", 1): lambda x: call("sub", 1.0, call("erf", x)),
    ("math.exp2", 1): lambda x: call("pow", 2.0, x),
    ("math.fma", 3): lambda a, b, c: call("add", call("mul", a, b), c),
    ("math.clampf", 3): lambda x, low, high: call("clip", x, low, high),
}
_CASTS = ("tosa.cast", "arith.extf", "arith.truncf", "arith.sitofp")
_RESHAPES = ("tosa.reshape", "tensor.reshape", "tensor.cast")
_REARRANGING = frozenset({
    *_RESHAPES, "tosa.transpose", "tosa.tile", "tosa.slice", "tosa.reverse",
    "tensor.expand_shape", "tensor.collapse_shape", "tensor.splat",
    "linalg.fill", "linalg.broadcast", "linalg.transpose",
})  # fmt: skip
# arith.cmpf's predicates, by name and by the number that the generic form gives them.
_PREDICATE = re.compile(r"^\s*\"?[ou](eq|gt|ge|lt|le)\b|predicate\s*=\s*(\d+)")
_PREDICATE_NUMBERS = {
    str(first + place): name
    for first in (1, 8)
    for place, name in enumerate(("eq", "gt", "ge", "lt", "le"))
}
_MAP = re.compile(r"affine_map<\(([\w,]*)\)->\(([\w,]*)\)>")
# A formula is a tree, so a body that reuses its values could make one of any size.
_LARGEST_BODY = 500
_LONGEST_BODY = 100


def formula_of(document: Document, node: Node) -> Formula | None:
    op: Op = node.native
    if not node.inputs:
        return None
    x = node.inputs[0]
    if op.name in _RESHAPES and x.dtype in FLOATS and keeps_shape(x, node.outputs[0]):
        return call("identity", x)
    if op.name in _REARRANGING:
        return Formula(REARRANGE, node.inputs[:1])
    if op.name == "linalg.generic":
        return _body(document, node)
    dtype = node.outputs[0].dtype
    if dtype not in FLOATS and not (dtype == "bool" and node.inputs[0].dtype in FLOATS):
        return None
    args: Sequence[Value] = node.inputs
    if op.name in ("tosa.mul", "tosa.negate"):
        # A shift or zero point, as operands since TOSA 1.0 and as an attribute before.
        count = 2 if op.name == "tosa.mul" else 1
        args, offsets = args[:count], args[count:]
        if not all(each.constant and each.constant.uniform == 0 for each in offsets):
            return None
        if not offsets and number(attributes(document, op).get("shift"), "int64"):
            return None
    return _arithmetic(document, op, args, dtype)


def _arithmetic(
    document: Document, op: Op, args: Sequence[Operand], dtype: str | None
) -> Formula | None:
    if primitive := _PRIMITIVE_OF.get(op.name):
        fits = len(args) == _ARITIES.get(primitive, 1)
        return (
            call(primitive, *args)
            if fits and (dtype in FLOATS or primitive in COMPARISONS)
            else None
        )
    if op.name == "arith.cmpf" and len(args) == 2:
        return _comparison(own_text(document, op), *args)
    if dtype is None or dtype not in FLOATS:
        return None
    if op.name in _CASTS and len(args) == 1:
        return Formula("cast", tuple(args), dtype=dtype)
    if op.name == "tosa.clamp" and len(args) == 1:
        found = attributes(document, op)
        suffix, held = ("fp", "float32") if "min_fp" in found else ("val", dtype)
        low, high = (number(found.get(f"{end}_{suffix}"), held) for end in ("min", "max"))
        return None if low is None or high is None else call("clip", args[0], low, high)
    composed = _COMPOSED.get((op.name, len(args)))
    return composed(*args) if composed else None


def _comparison(text: str, left: Operand, right: Operand) -> Formula | None:
    found = _PREDICATE.search(text)
    predicate = found and (found[1] or _PREDICATE_NUMBERS.get(found[2]))
    if not predicate:
        return None
    if predicate in ("lt", "le"):
        left, right = right, left
    name = {"q": "equal", "t": "greater", "e": "greater_equal"}[predicate[1]]
    return call(name, left, right)


def _body(document: Document, node: Node) -> Formula | None:
    """For a linalg.generic that computes each element from the same element of its inputs."""
    op: Op = node.native
    result = node.outputs[0].type
    if len(op.regions) != 1 or not 2 <= len(op.regions[0].ops) <= _LONGEST_BODY:
        return None
    label, *steps, last = op.regions[0].ops
    found = attributes(document, op)
    maps = split(found.get("indexing_maps", "")[1:-1])
    tensors = node.inputs[: len(op.operands)]
    if (
        label.name[0] != "^"
        or not len(maps) == len(tensors) == len(label.operands) > 1
        or "reduction" in found.get("iterator_types", "reduction")
        or result.dtype not in (*FLOATS, "bool")
        or not _is_aligned(maps[-1], result, result)
        or len(last.operands) != 1
    ):
        return None
    known: dict[str, Operand] = {
        name: tensor
        for name, tensor, indexing in zip(label.operands[:-1], tensors, maps, strict=False)
        if _is_aligned(indexing, tensor.type, result)
    }
    known |= {value.name: value for value in node.inputs[len(tensors) :] if value.constant}
    sizes = dict.fromkeys(known, 1)
    for step in steps:
        if len(step.results) != 1 or not all(name in known for name in step.operands):
            return None
        name = step.results[0]
        sizes[name] = 1 + sum(sizes[operand] for operand in step.operands)
        meaning = _step(document, step, [known[operand] for operand in step.operands])
        if meaning is None or sizes[name] > _LARGEST_BODY:
            return None
        known[name] = meaning
    yielded = known.get(last.operands[0])
    # An op that spreads its inputs over a larger shape does more than a formula says.
    spanning = {
        tensor
        for tensor, indexing in zip(tensors, maps, strict=True)
        if tensor.type.shape == result.shape or _is_identity(indexing)
    }
    if yielded is None or not _reads_any(yielded, spanning):
        return None
    return yielded if isinstance(yielded, Formula) else call("identity", yielded)


def _reads_any(operand: Operand, tensors: set[Value]) -> bool:
    if isinstance(operand, Formula):
        return any(_reads_any(each, tensors) for each in operand.args)
    return operand in tensors


def _is_identity(indexing: str) -> bool:
    """Then the sizes are the result's, even where only one of the two types states them."""
    parts = _MAP.fullmatch("".join(indexing.split()))
    return parts is not None and parts[1] == parts[2]


def _step(document: Document, op: Op, args: list[Operand]) -> Operand | None:
    typed = signature(document, op)
    spellings = typed[1] if typed else result_types(document, op)
    kind = tensor_type(spellings[0]) if spellings else TensorType()
    if op.name == "arith.constant":
        scalar = constant(document, op, kind)
        return scalar.uniform if scalar else None
    if op.name in _CASTS and kind.dtype in FLOATS and len(args) == 1 and kind.dtype:
        # Exporters keep a scalar as f64 or an integer, and convert it in the body.
        source = args[0]
        if isinstance(source, Value) and source.constant and not source.constant.shape:
            source = source.constant.uniform if source.constant.uniform is not None else source
        if isinstance(source, float):
            return float(round_to(source, kind.dtype))
    return _arithmetic(document, op, args, kind.dtype)


@lru_cache(maxsize=1024)
def _is_aligned(indexing: str, operand: TensorType, result: TensorType) -> bool:
    """Whether the map reads the operand as NumPy's broadcasting would."""
    parts = _MAP.fullmatch("".join(indexing.split()))
    if parts is None or operand.shape is None or result.shape is None:
        return False
    loops, indices = split(parts[1]), split(parts[2])
    rank = len(indices)
    if len(loops) != len(result.shape) or rank != len(operand.shape) or rank > len(loops):
        return False
    trailing = loops[len(loops) - rank :]
    return all(
        index == loop or (index == "0" and size == 1)
        for index, loop, size in zip(indices, trailing, operand.shape, strict=True)
    )
