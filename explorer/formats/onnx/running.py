"""Runs an ONNX model, or one site of it, on onnxruntime with the optimizer off.

With the optimizer on, onnxruntime would fuse the original too, and a check would compare the
fused op with itself.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime as ort
from onnx import ModelProto, NodeProto, TensorProto, helper

from explorer.dtypes import Array
from explorer.formats.base import Runner, SiteKernels
from explorer.formats.onnx.isolating import isolated
from explorer.formats.onnx.probing import expose_nested
from explorer.formats.onnx.sessions import ENGINE, Runs, open_session, refusals
from explorer.formats.onnx.tensors import CONTROL_FLOW, all_nodes
from explorer.formats.stamps import require_unchanged
from explorer.patch import Edit
from explorer.recognise.sites import Site

if TYPE_CHECKING:
    from explorer.formats.onnx.model import OnnxModel

_RANDOM_OPS = frozenset(
    {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial"}
    | {"Bernoulli", "Dropout"}
)
_BFLOAT16 = "tensor(bfloat16)"


def runner(model: OnnxModel, probes: Sequence[str] = ()) -> Runner:
    """A probe inside a function or a body comes back flat, in float64, from all of its runs."""
    require_unchanged(model.stamps, model.name)
    proto, engine = model.native, f"{ENGINE}, optimizer off"
    main = _main_tensors(proto) if probes else set()
    nested = [probe for probe in probes if probe not in main and "::" in probe]
    is_random = _has_random_ops(proto)
    parts: dict[str, list[str]] = {}
    if nested or is_random:
        proto = deepcopy(proto)
        parts = expose_nested(type(model)(proto, model.name, model.path), nested) if nested else {}
    if is_random:
        _fix_seeds(proto)
        engine += ", random ops given a fixed seed"
    outputs = {output.name for output in proto.graph.output}
    addition = ModelProto()
    for probe in dict.fromkeys(probes):
        if probe in main and probe not in outputs:
            addition.graph.output.add(name=probe)
    options = ort.SessionOptions()
    if probes:
        # A probed model runs once, which repays neither an arena nor repacking the weights.
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        options.add_session_config_entry("session.disable_prepacking", "1")
    session = open_session(
        proto, model.folder, name=model.name, source=model.path, options=options, addition=addition
    )
    execute, runs = _executor(session, model.name), Runs(session)

    def run(inputs: Mapping[str, Array]) -> dict[str, Array]:
        results = runs(partial(execute, inputs))
        for probe, names in parts.items():
            results[probe] = np.concatenate([results.pop(name).ravel() for name in names])
        return results

    return Runner(engine, run)


def kernels(model: OnnxModel, site: Site, edit: Edit) -> SiteKernels:
    dtype = site.dtype or "float32"
    widened = dtype == "bfloat16"
    note = ", in float32 for want of bfloat16 kernels" if widened else ""

    def kernel(replacement: Edit | None) -> Callable[[Array], Array]:
        @cache
        def session() -> ort.InferenceSession:
            options = ort.SessionOptions()
            options.intra_op_num_threads = 1
            return open_session(isolated(model, site, replacement), name=site.id, options=options)

        def run(x: Array) -> Array:
            ready = session()
            with refusals(site.id):
                y: Array = ready.run(None, {"x": x.astype(np.float32) if widened else x})[0]
            return y.astype(site.output.dtype or dtype) if widened else y

        return run

    engine = f"{ENGINE}, optimizer off, one thread{note}"
    return SiteKernels(engine, kernel(None), kernel(edit), stand_in=widened)


def _main_tensors(proto: ModelProto) -> set[str]:
    given = {each.name for each in (*proto.graph.input, *proto.graph.initializer)}
    return given.union(*[node.output[:] for node in proto.graph.node])


def _has_random_ops(proto: ModelProto) -> bool:
    ops = {node.op_type for node in proto.graph.node}
    nests = proto.functions or not ops.isdisjoint(CONTROL_FLOW)
    return bool(nests or ops & _RANDOM_OPS) and any(map(_needs_seed, all_nodes(proto)))


def _needs_seed(node: NodeProto) -> bool:
    # Dropout draws only with its third input, the training mode.
    draws = node.op_type in _RANDOM_OPS and (node.op_type != "Dropout" or any(node.input[2:]))
    return draws and all(each.name != "seed" for each in node.attribute)


def _fix_seeds(proto: ModelProto) -> None:
    """One seed for all, since another optimizer may rename and reorder the random ops."""
    for node in filter(_needs_seed, all_nodes(proto)):
        seed = 1 if node.op_type == "Dropout" else 1.0
        node.attribute.append(helper.make_attribute("seed", seed))


def _executor(
    session: ort.InferenceSession, name: str
) -> Callable[[Mapping[str, Array], ort.RunOptions | None], dict[str, Array]]:
    outputs = session.get_outputs()
    names = [output.name for output in outputs]
    # onnxruntime converts no bfloat16 from or to NumPy.
    by_pointer = any(each.type == _BFLOAT16 for each in (*session.get_inputs(), *outputs))
    sequences = {each.name for each in session.get_inputs() if each.type.startswith("seq(")}

    def execute(inputs: Mapping[str, Array], control: ort.RunOptions | None) -> dict[str, Array]:
        with refusals(name):
            if by_pointer:
                feed = {key: _to_value(array) for key, array in inputs.items()}
                results = list(map(_from_value, session.run_with_ort_values(names, feed, control)))
            else:
                results = session.run(
                    names, {**inputs, **{key: list(inputs[key]) for key in sequences}}, control
                )
        return dict(part for pair in zip(names, results, strict=True) for part in _tensors(*pair))

    return execute


def _to_value(array: Array) -> ort.OrtValue:
    if array.dtype.name == "bfloat16":
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, TensorProto.BFLOAT16)
    return ort.OrtValue.ortvalue_from_numpy(array)


def _from_value(value: ort.OrtValue) -> Any:
    if value.data_type() != _BFLOAT16:
        return value.numpy()
    content = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(content, "bfloat16").reshape(value.shape())


def _tensors(name: str, result: Any) -> Iterator[tuple[str, Array]]:
    """A sequence or a map gives one tensor for each element, and an absent optional none."""
    if isinstance(result, list | dict):
        for key, element in result.items() if isinstance(result, dict) else enumerate(result):
            yield from _tensors(f"{name}[{key}]", element)
    elif result is not None:
        yield name, np.asarray(result)
