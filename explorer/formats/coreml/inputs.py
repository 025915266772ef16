"""What valid sample inputs look like."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from explorer.formats.base import InputSpec
from explorer.formats.coreml.calls import Call, NotConstantError, call_of
from explorer.formats.coreml.features import default_shape, is_image
from explorer.formats.coreml.layers import enum_name
from explorer.graph import TensorType, Value

if TYPE_CHECKING:
    from explorer.formats.coreml.model import CoreMLModel

# An index is still an index after these. The converter guards negative ones with add and select.
_KEEPS_INDICES = {"cast", "reshape", "expand_dims", "squeeze", "identity", "select", "transpose"}
_ROLES = {"mask": "mask", "position": "positions"}


def fed_inputs(model: CoreMLModel) -> dict[Value, tuple[str, Any]]:
    """Each input that a caller gives, with the name that it goes by and its description.

    Functions share an input that has the same name and type; the others are `function::name`.
    """
    fed: dict[Value, tuple[str, Any]] = {}
    seen: dict[str, tuple[TensorType, Any]] = {}
    for graph, part in zip(model.graphs, model.parts, strict=True):
        features = {each.name: each for each in part.description.input}
        states = {each.name for each in part.description.state}
        for value in (each for each in graph.inputs if each.name not in states):
            feature = features.get(value.name)
            kind = value.type, default_shape(feature) if feature else None
            shared = seen.setdefault(value.name, kind) == kind
            fed[value] = value.name if shared else value.id, feature
    return fed


def input_specs(model: CoreMLModel) -> list[InputSpec]:
    specs: dict[str, InputSpec] = {}
    for value, (name, feature) in fed_inputs(model).items():
        specs.setdefault(name, _spec(name, value, feature))
    return list(specs.values())


def _spec(name: str, value: Value, feature: Any) -> InputSpec:
    usual = default_shape(feature) if feature else None
    if feature and is_image(feature):
        return InputSpec(name, value.type, (0, 255), usual_shape=usual)
    sizes = list(_table_sizes(value))
    dtype = value.dtype
    # A NeuralNetwork computes in float32 whatever it is given.
    if feature and enum_name(feature.type.multiArrayType, "dataType") == "INT32":
        dtype = "int32"
    return InputSpec(
        name,
        TensorType(dtype, value.type.shape),
        bounds=(0, min(sizes) - 1) if sizes else None,
        role=next((role for word, role in _ROLES.items() if word in name.lower()), None),
        usual_shape=usual,
    )


def _table_sizes(start: Value) -> Iterator[int]:
    """The length of each table that the tensor is used to index."""
    reached, pending = {start}, [start]
    while pending:
        value = pending.pop()
        for node in value.consumers:
            call = call_of(node)
            if node.op == "embeddingND":
                yield node.native.embeddingND.vocabSize
            elif call and call.op.startswith("gather") and call.args.get("indices") is value:
                yield from _indexed_size(call)
            elif call and call.op in _KEEPS_INDICES and node.outputs[0] not in reached:
                reached.add(node.outputs[0])
                pending.append(node.outputs[0])


def _indexed_size(call: Call) -> Iterator[int]:
    try:
        size = (call.args["x"].type.shape or ())[call.data("axis", 0)]
    except (NotConstantError, LookupError):
        return
    if isinstance(size, int):
        yield size
