"""A script that runs torch-mlir in a process of its own, since bad IR can crash it.

It answers pickled requests on its standard streams, and imports nothing of the package.
"""

import ctypes
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from io import BytesIO
from typing import Any

import ml_dtypes  # noqa: F401  (registers bfloat16 with NumPy)
import numpy as np
from torch_mlir import ir, runtime
from torch_mlir._mlir_libs import _torchMlir  # a tenth of the import time of its public alias
from torch_mlir.execution_engine import ExecutionEngine
from torch_mlir.passmanager import PassManager

# Stands before the return of the function to run, and reads the values to hand back.
MARKER = "explorer.results"
ENTRY = "explorer_entry"

_PIPELINE = """builtin.module(
    symbol-dce,
    func.func(tosa-infer-shapes, tosa-make-broadcastable),
    tosa-to-scf,
    func.func(tosa-to-linalg-named, tosa-to-linalg, tosa-to-arith{include-apply-rescale=true},
        tosa-to-tensor, convert-elementwise-to-linalg,
        refback-generalize-tensor-pad, refback-generalize-tensor-concat),
    canonicalize,
    one-shot-bufferize{bufferize-function-boundaries=true allow-return-allocs-from-loops=true
        function-boundary-type-conversion=identity-layout-map},
    buffer-deallocation-pipeline,
    convert-bufferization-to-memref,
    func.func(refback-munge-memref-copy, convert-linalg-to-loops, expand-strided-metadata,
        lower-affine, math-extend-to-supported-types{target-type=f32},
        arith-emulate-unsupported-floats{source-types=bf16 target-type=f32},
        arith-expand{include-bf16=true}),
    convert-scf-to-cf, convert-math-to-llvm{approximate-log1p=false}, convert-math-to-libm,
    convert-vector-to-llvm,
    finalize-memref-to-llvm, convert-arith-to-llvm, convert-index-to-llvm, convert-func-to-llvm,
    convert-cf-to-llvm, convert-ub-to-llvm, reconcile-unrealized-casts)"""

_C = ctypes.CDLL(None)
_C.free.argtypes = [ctypes.c_void_p]


def _parse(source: bytes) -> Any:
    context = ir.Context()
    _torchMlir.register_dialect(context)
    context.allow_unregistered_dialects = True
    context.enable_multithreading(False)
    return ir.Module.parse(source, context)


def verify(source: bytes) -> None:
    _parse(source)


def as_text(source: bytes) -> bytes:
    return str(_parse(source).operation.get_asm(enable_debug_info=True)).encode()


def as_bytecode(source: bytes) -> bytes:
    file = BytesIO()
    _parse(source).operation.write_bytecode(file)
    return file.getvalue()


def _expose(module: Any) -> None:
    """Make the marked function return the marked values, and the only one that must compile."""
    markers, functions = [], []

    def visit(op: Any) -> Any:
        if op.name == MARKER:
            markers.append(op)
        elif op.name == "func.func" and len(op.regions[0].blocks):
            functions.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    (marker,) = markers
    function = marker.parent
    results = list(marker.operands)
    blocks = list(function.regions[0].blocks)
    operations = marker.block.operations
    operations[len(operations) - 1].erase()
    with module.context, marker.location, ir.InsertionPoint(marker):
        ir.Operation.create("func.return", operands=results)
        for each in functions:
            each.attributes["sym_visibility"] = ir.StringAttr.get("private")
        kind = ir.FunctionType.get([a.type for a in blocks[0].arguments], [r.type for r in results])
        function.attributes["function_type"] = ir.TypeAttr.get(kind)
        function.attributes["sym_name"] = ir.StringAttr.get(ENTRY)
        function.attributes["llvm.emit_c_interface"] = ir.UnitAttr.get()
    for name in ("sym_visibility", "res_attrs"):
        if name in function.attributes:
            del function.attributes[name]
    marker.erase()


@lru_cache(maxsize=64)
def _compiled(source: bytes, opt_level: int) -> Any:
    module = _parse(source)
    _expose(module)
    PassManager.parse(" ".join(_PIPELINE.split()), module.context).run(module.operation)
    engine = ExecutionEngine(module, opt_level=opt_level)
    engine.lookup(ENTRY)  # Links now, and not at the first run.
    return engine


def prepare(source: bytes, opt_level: int) -> None:
    _compiled(source, opt_level)


def run(
    source: bytes, opt_level: int, inputs: Sequence[Any], results: Sequence[tuple[str, int]]
) -> list[Any]:
    """`results` gives the dtype and rank of each marked value."""
    fields = [
        (f"result{place}", _descriptor_type(dtype, rank))
        for place, (dtype, rank) in enumerate(results)
    ]
    returned = type("Results", (ctypes.Structure,), {"_fields_": fields})()
    arrays = [np.array(each, order="C") for each in inputs]
    arguments = [returned, *map(runtime.get_ranked_memref_descriptor, arrays)]
    pointers = [ctypes.pointer(ctypes.pointer(each)) for each in arguments]
    _compiled(source, opt_level).invoke(ENTRY, *pointers)
    memrefs = [getattr(returned, name) for name, _ in fields]
    outputs = [_copied(memref, *result) for memref, result in zip(memrefs, results, strict=True)]
    for address in {memref.allocated for memref in memrefs}:
        _C.free(address)
    return outputs


def _descriptor_type(dtype: str, rank: int) -> Any:
    element = runtime.as_ctype(np.dtype(dtype))
    if rank == 0:
        return runtime.make_zero_d_memref_descriptor(element)
    return runtime.make_nd_memref_descriptor(rank, element)


def _copied(memref: Any, dtype: str, rank: int) -> Any:
    """Results have the identity layout, so their elements lie in one run."""
    shape = tuple(memref.shape) if rank else ()
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.frombuffer(ctypes.string_at(memref.aligned, size), np.uint8)
    return (raw & 1 if dtype == "bool" else raw.copy()).view(dtype).reshape(shape)


def serve() -> None:
    # Compiled code may print, which must not end up among the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    actions: list[Callable[..., Any]] = [verify, as_text, as_bytecode, prepare, run]
    by_name = {each.__name__: each for each in actions}
    source = b""
    while True:  # Until the parent closes the pipe, which raises.
        action, given, arguments = pickle.load(sys.stdin.buffer)
        source = source if given is None else given
        answer: tuple[object, str | None]
        try:
            answer = by_name[action](source, *arguments), None
        except Exception as error:
            answer = None, str(error)
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    serve()
