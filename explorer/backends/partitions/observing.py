"""Asks the real provider, where the installed onnxruntime has it."""

from __future__ import annotations

import onnx
import onnxruntime

from explorer.backends.partitions.providers import Provider
from explorer.draft import Draft
from explorer.formats.onnx.model import OnnxModel
from explorer.formats.onnx.sessions import open_session, refusals
from explorer.graph import Node


def observe_groups(draft: Draft, provider: Provider) -> list[list[Node]]:
    """The provider's groups, with the optimizer off so that nodes stay. Raises CannotRunError."""
    result = draft.result
    assert provider.runtime and isinstance(result, OnnxModel)
    proto = onnx.ModelProto()
    proto.CopyFrom(result.native)
    # onnxruntime reports nodes by name, and a model's own names may be empty or repeated.
    nodes = draft.patch.nodes(draft.model.graphs[0])
    producers = {value.name: node for node in nodes for value in node.outputs}
    for native in proto.graph.node:
        native.name = next(filter(None, native.output), "")
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = open_session(
        proto, result.folder, name=result.name, options=options, providers=[provider.runtime]
    )
    with refusals(result.name):
        return [
            [producers[node.name] for node in group.get_nodes() if node.name in producers]
            for group in session.get_provider_graph_assignment_info()
            if group.ep_name == provider.runtime[0]
        ]
