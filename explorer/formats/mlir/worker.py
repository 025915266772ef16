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
from time import perf_counter
from typing import Any

import ml_dtypes  # noqa: F401  (registers bfloat16 with NumPy)
import numpy as np
from torch_mlir import ir, runtime
from torch_mlir._mlir_libs import _torchMlir  # a tenth of the import time of its public alias
from torch_mlir.execution_engine import ExecutionEngine
from torch_mlir.passmanager import PassManager

# Stands before the return of each function to run, and reads the values to hand back.
MARKER = "explorer.results"
ENTRY = "explorer_entry{}"

# A function's inputs, and the dtype and rank of each value that its marker reads.
Call = tuple[Sequence[Any], Sequence[tuple[str, int]]]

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


def _exposed(module: Any) -> Any:
    """The marked functions' module, in which only they and what they call must compile."""
    markers, functions = [], []

    def visit(op: Any) -> Any:
        if op.name == MARKER:
            markers.append(op)
        elif op.name == "func.func" and len(op.regions[0].blocks):
            functions.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    holder = markers[0].parent.parent
    with module.context, module.operation.location:
        for each in functions:
            each.attributes["sym_visibility"] = ir.StringAttr.get("private")
        for place, marker in enumerate(markers):
            # A copy, since other functions may call the original.
            _make_entry(marker.parent.clone(ir.InsertionPoint(marker.parent)), ENTRY.format(place))
            marker.erase()
        if holder == module.operation:
            return module
        outermost = ir.Module.create()
    for op in list(holder.regions[0].blocks[0]):
        outermost.body.append(op)
    return outermost


def _make_entry(function: Any, symbol: str) -> None:
    """Make it return the marked values."""
    blocks = list(function.regions[0].blocks)
    marker = next(op for block in blocks for op in block if op.operation.name == MARKER).operation
    results = list(marker.operands)
    operations = marker.block.operations
    operations[len(operations) - 1].erase()
    ir.Operation.create("func.return", operands=results, ip=ir.InsertionPoint(marker))
    marker.erase()
    kind = ir.FunctionType.get([a.type for a in blocks[0].arguments], [r.type for r in results])
    function.attributes["function_type"] = ir.TypeAttr.get(kind)
    function.attributes["sym_name"] = ir.StringAttr.get(symbol)
    function.attributes["llvm.emit_c_interface"] = ir.UnitAttr.get()
    for name in ("sym_visibility", "res_attrs"):
        if name in function.attributes:
            del function.attributes[name]


@lru_cache(maxsize=64)
def _compiled(source: bytes, opt_level: int) -> Any:
    module = _exposed(_parse(source))
    PassManager.parse(" ".join(_PIPELINE.split()), module.context).run(module.operation)
    return ExecutionEngine(module, opt_level=opt_level)


def prepare(source: bytes, opt_level: int, functions: int) -> None:
    """Links now, and not at the first run."""
    for place in range(functions):
        _compiled(source, opt_level).lookup(ENTRY.format(place))


class _Invocation:
    """A function with its arguments packed, so that calling it costs next to nothing else."""

    def __init__(self, engine: Any, place: int, call: Call) -> None:
        inputs, self._results = call
        fields = [
            (f"result{at}", _descriptor_type(dtype, rank))
            for at, (dtype, rank) in enumerate(self._results)
        ]
        returned = type("Results", (ctypes.Structure,), {"_fields_": fields})()
        self._memrefs = [getattr(returned, name) for name, _ in fields]
        self._arrays = [np.array(each, order="C") for each in inputs]
        arguments = [returned, *map(runtime.get_ranked_memref_descriptor, self._arrays)]
        self._pointers = [ctypes.pointer(ctypes.pointer(each)) for each in arguments]
        self._packed = (ctypes.c_void_p * len(arguments))(
            *(ctypes.cast(each, ctypes.c_void_p) for each in self._pointers)
        )
        self._function = engine.lookup(ENTRY.format(place))

    def outputs(self) -> list[Any]:
        self._function(self._packed)
        pairs = zip(self._memrefs, self._results, strict=True)
        outputs = [_copied(memref, *result) for memref, result in pairs]
        self._free()
        return outputs

    def seconds(self) -> float:
        start = perf_counter()
        self._function(self._packed)
        elapsed = perf_counter() - start
        self._free()
        return elapsed

    def _free(self) -> None:
        for address in {memref.allocated for memref in self._memrefs}:
            _C.free(address)


def _invocations(source: bytes, opt_level: int, calls: Sequence[Call]) -> list[_Invocation]:
    return [_Invocation(_compiled(source, opt_level), *each) for each in enumerate(calls)]


def run(source: bytes, opt_level: int, calls: Sequence[Call]) -> list[list[Any]]:
    """There is one call for each marker, in the order of the text."""
    return [each.outputs() for each in _invocations(source, opt_level, calls)]


def time(source: bytes, calls: Sequence[Call], repeats: int) -> float:
    """Seconds for all the calls once. Always optimized, since that is how code is shipped."""
    invocations = _invocations(source, 2, calls)
    return sum(each.seconds() for each in invocations * repeats) / repeats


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
    actions: list[Callable[..., Any]] = [verify, as_text, as_bytecode, prepare, run, time]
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
