"""Finding the graphs and tensors of a model, and reading one tensor without loading the rest."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cache
from math import prod
from pathlib import Path, PureWindowsPath

import numpy as np
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    helper,
    numpy_helper,
)

from explorer.dtypes import Array
from explorer.errors import ExplorerError, file_errors
from explorer.progress import tracked

CONTROL_FLOW = frozenset({"If", "Loop", "Scan", "SequenceMap"})


@cache
def dtype_name(code: int) -> str | None:
    if code == TensorProto.STRING:
        return "string"
    known = code in helper.get_all_tensor_dtypes()
    return helper.tensor_dtype_to_np_dtype(code).name if known else None


def dtype_code(name: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(name))


def bodies_of(node: NodeProto) -> Iterator[tuple[str, GraphProto]]:
    """Each graph that the node holds, with a name for it."""
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.name, attribute.g
        for place, body in enumerate(attribute.graphs):
            yield f"{attribute.name}[{place}]", body


def _nested_graphs(nodes: Collection[NodeProto]) -> Iterator[GraphProto]:
    for node in tracked(nodes, "Looking through the nodes"):
        for _, body in bodies_of(node) if node.attribute else ():
            yield body
            yield from _nested_graphs(body.node)


def all_graphs(proto: ModelProto) -> Iterator[GraphProto]:
    """The main graph, training graphs, and every body in them or in a function."""
    tops = [proto.graph]
    for info in proto.training_info:
        tops += [info.initialization, info.algorithm]
    for graph in tops:
        yield graph
        yield from _nested_graphs(graph.node)
    for function in proto.functions:
        yield from _nested_graphs(function.node)


def all_nodes(proto: ModelProto) -> Iterator[NodeProto]:
    for graph in all_graphs(proto):
        yield from graph.node
    for function in proto.functions:
        yield from function.node


def all_tensors(proto: ModelProto) -> Iterator[TensorProto]:
    """Initializers and attribute values, dense or the parts of sparse ones."""
    sparse: list[SparseTensorProto] = []
    graphs = list(all_graphs(proto))
    for graph in graphs:
        yield from graph.initializer
        sparse += graph.sparse_initializer
    nodes = (node for owner in (*graphs, *proto.functions) for node in owner.node)
    attributes = [attribute for node in nodes for attribute in node.attribute[:]]
    attributes += [default for each in proto.functions for default in each.attribute_proto]
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("sparse_tensor"):
            sparse.append(attribute.sparse_tensor)
        yield from attribute.tensors
        sparse += attribute.sparse_tensors
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def external_entry(tensor: TensorProto, key: str) -> str:
    return next((entry.value for entry in tensor.external_data if entry.key == key), "")


def external_file(tensor: TensorProto, folder: Path | None, source: Path | None = None) -> Path:
    """Where an external tensor's data should be; it may be missing. Refuses other folders.

    A link may lead to where the model file `source` itself leads, as in a Hugging Face cache.
    """
    location = external_entry(tensor, "location")
    if folder is None:
        raise ExplorerError(
            f"`{tensor.name}` is stored in {location}, and a model from memory has no folder to "
            "find it in. Open the model by its path."
        )
    file = folder / location
    homes = [folder.resolve(), *([source.resolve().parent] if source else [])]
    if (
        "\0" in location
        or PureWindowsPath(location).anchor
        or not any(home in file.resolve().parents for home in homes)
    ):
        raise ExplorerError(
            f"{source or folder}: the external data of `{tensor.name}` is at {location!r}, outside "
            "the model's folder. Keep weights beside the model."
        )
    return file


def read_tensor(tensor: TensorProto, folder: Path | None, source: Path | None = None) -> Array:
    """External data is mapped, so that looking at a part reads only that part."""
    try:
        if not is_external(tensor):
            return numpy_helper.to_array(tensor)
        file = external_file(tensor, folder, source)
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        offset = int(external_entry(tensor, "offset") or 0)
        with file_errors(f"read `{tensor.name}` from", file):
            flat = np.memmap(file, dtype, "r", offset, (prod(tensor.dims),))
        return np.asarray(flat).reshape(tuple(tensor.dims))
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        raise ExplorerError(f"The data of `{tensor.name}` is damaged: {error}.") from error


def read_sparse(
    tensor: SparseTensorProto, folder: Path | None, source: Path | None = None
) -> Array:
    values = read_tensor(tensor.values, folder, source)
    indices = read_tensor(tensor.indices, folder, source)
    dense = np.zeros(tuple(tensor.dims), values.dtype)
    if indices.ndim == 1:
        dense.flat[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return dense
