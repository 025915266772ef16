"""The one place where an onnxruntime session is made, and where its refusals are put in words."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from math import prod
from pathlib import Path
from threading import Timer
from time import monotonic
from typing import TypeVar

import onnx
import onnxruntime as ort

from explorer.errors import CannotRunError, ExplorerError
from explorer.formats.onnx.lending import lend_weights
from explorer.formats.onnx.tensors import (
    CONTROL_FLOW,
    all_tensors,
    external_entry,
    external_file,
    is_external,
)
from explorer.progress import awaited

T = TypeVar("T")

ENGINE = f"onnxruntime {ort.__version__}"
NO_OPTIMIZER = ort.GraphOptimizationLevel.ORT_DISABLE_ALL

_CPU = ("CPUExecutionProvider",)
_FATAL_ONLY = 4
_LONGEST_CAUSE = 400
_SMALL_NODES = 2000
_SMALL_BYTES = 2**26
_QUICK_SECONDS = 0.25
# The status code, and the C++ file and signature that come before the words.
_PREAMBLE = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|h):\d+ .*?\) (?:const )?")
_CAUSES = {
    r"Could not find an implementation for (\w+)": rf"{ENGINE} has no CPU kernel for its \1",
    r"(\S+?)\(-?\d+\) is not a registered function/op": rf"{ENGINE} has no kernel for \1",
    r"Opset (\d+) is under development.*till opset (\d+)": (
        rf"it uses opset \1, and {ENGINE} loads up to \2"
    ),
    r"Unsupported model IR version: (\d+), max supported IR version: (\d+)": (
        rf"it has IR version \1, and {ENGINE} loads up to \2"
    ),
}


def open_session(
    proto: onnx.ModelProto,
    folder: Path | None = None,
    level: ort.GraphOptimizationLevel = NO_OPTIMIZER,
    *,
    name: str = "the model",
    source: Path | None = None,
    options: ort.SessionOptions | None = None,
    providers: Sequence[str | tuple[str, dict[str, str]]] = _CPU,
    addition: onnx.ModelProto | None = None,
) -> ort.InferenceSession:
    """A quiet CPU session that reads external data from `folder`. Raises CannotRunError.

    `source` is the model's file, which matters where it is a link. `options` carries further
    settings, such as where to save the optimized graph, whose weights are then not to be read.
    `addition` is merged into the model, as protobuf merges, without the cost of a copy.
    """
    if folder and source and source.is_symlink():
        proto, folder = _behind_links(proto, folder, source)
    options = options or ort.SessionOptions()
    options.graph_optimization_level = level
    options.log_severity_level = _FATAL_ONLY
    # Left unset, external data would be looked for in the working directory.
    weights = str(folder or os.devnull)
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", weights
    )
    # Threads that spin after a run would slow the kernel, and any other session being timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        with refusals(name):
            on_cpu = tuple(providers) == _CPU
            light, lent = lend_weights(proto, options) if on_cpu else (proto, None)
            content = light.SerializeToString()
            content += addition.SerializeToString() if addition else b""

            is_plain = on_cpu and level == NO_OPTIMIZER
            is_small = is_plain and len(content) < _SMALL_BYTES and _is_small(light)

            def create() -> ort.InferenceSession:
                made = ort.InferenceSession(
                    content, options, list(providers), enable_fallback=False
                )
                made.lent_weights, made.is_small = lent, is_small
                return made

            if is_small:
                return create()
            return awaited(create, lambda: options.set_load_cancellation_flag(True))
    except CannotRunError as error:
        # A caller with no folder may have handed over the weights in its options.
        about_weights = folder or "external data" in str(error).lower()
        if about_weights and (fault := _fault_in_weights(proto, folder)):
            raise CannotRunError(f"Cannot run {name}: {fault}.") from error
        raise


def _is_small(proto: onnx.ModelProto) -> bool:
    """Too soon opened to need a thread that can be left, whose fresh memory costs a third more."""
    graph = proto.graph
    return (
        len(graph.node) <= _SMALL_NODES
        and not proto.functions
        and CONTROL_FLOW.isdisjoint(node.op_type for node in graph.node)
        and 4 * sum(prod(tensor.dims[:]) for tensor in graph.initializer) < _SMALL_BYTES
    )


class Runs:
    """Makes one session's runs so that a long one can be stopped, and a short one costs no more."""

    def __init__(self, session: ort.InferenceSession) -> None:
        self._seems_quick: bool = session.is_small
        self._is_quick = False

    def __call__(self, run: Callable[[ort.RunOptions | None], T]) -> T:
        if self._is_quick:
            return run(None)
        start, result = monotonic(), self._stoppable(run)
        self._seems_quick = self._is_quick = monotonic() - start < _QUICK_SECONDS
        return result

    def _stoppable(self, run: Callable[[ort.RunOptions | None], T]) -> T:
        if self._seems_quick:
            trial = ort.RunOptions()
            timer = Timer(_QUICK_SECONDS, _terminate, [trial])
            timer.start()
            try:
                return run(trial)
            except Exception:
                if not trial.terminate:
                    raise
            finally:
                timer.cancel()
        control = ort.RunOptions()
        return awaited(partial(run, control), partial(_terminate, control))


def _terminate(control: ort.RunOptions) -> None:
    control.terminate = True


@contextmanager
def refusals(name: str) -> Iterator[None]:
    """Report what onnxruntime raises, whose exceptions share no base, as CannotRunError."""
    try:
        yield
    except Exception as error:
        raise CannotRunError(f"Cannot run {name}: {_in_words(str(error))}.") from error


def _in_words(message: str) -> str:
    message = " ".join(message.split())
    for pattern, words in _CAUSES.items():
        if found := re.search(pattern, message):
            return found.expand(words)
    return f"{ENGINE} says: {_PREAMBLE.sub('', message)[:_LONGEST_CAUSE].rstrip('. ')}"


def _behind_links(
    proto: onnx.ModelProto, folder: Path, source: Path
) -> tuple[onnx.ModelProto, Path]:
    """In a Hugging Face cache, the model and its weights are links into one other folder."""
    home = source.resolve().parent
    files = {
        location: external_file(tensor, folder, source).resolve()
        for location, tensor in _last_in_each_file(proto).items()
    }
    if not files or not all(file.is_relative_to(home) for file in files.values()):
        return proto, folder
    copy = deepcopy(proto)
    for tensor in filter(is_external, all_tensors(copy)):
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = files[entry.value].relative_to(home).as_posix()
    return copy, home


def _fault_in_weights(proto: onnx.ModelProto, folder: Path | None) -> str | None:
    for tensor in _last_in_each_file(proto).values():
        try:
            file = external_file(tensor, folder)
        except ExplorerError as error:
            return str(error).rstrip(".")
        if not file.is_file():
            return f"its weights file {file} is missing"
        if (size := file.stat().st_size) < _end(tensor):
            return f"its weights file {file} is truncated: {size:,} of {_end(tensor):,} bytes"
    return None


def _last_in_each_file(proto: onnx.ModelProto) -> dict[str, onnx.TensorProto]:
    tensors = sorted(filter(is_external, all_tensors(proto)), key=_end)
    return {external_entry(tensor, "location"): tensor for tensor in tensors}


def _end(tensor: onnx.TensorProto) -> int:
    entries = (external_entry(tensor, key) for key in ("offset", "length"))
    return sum(int(entry) for entry in entries if entry.isdecimal())
