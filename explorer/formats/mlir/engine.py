"""torch-mlir, asked through a child process so that a crash in it costs the user nothing."""

from __future__ import annotations

import pickle
import re
import subprocess
import sys
import weakref
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import Any

from explorer.errors import CannotRunError
from explorer.progress import awaited

INSTALL = "pip install 'fusion-explorer[mlir]'"
_DIAGNOSTIC = re.compile(r'error: (?:"[^"\n]*":(\d+):(\d+): )?(.*)')
_LONGEST_CAUSE = 300
_STAGES = {
    "verify": "Verifying", "as_text": "Reading the bytecode", "as_bytecode": "Writing the bytecode",
    "prepare": "Compiling", "run": "Running", "time": "Timing",
}  # fmt: skip


class RefusedError(CannotRunError):
    """torch-mlir rejected the module. The message is its first complaint."""


def is_installed() -> bool:
    return find_spec("torch_mlir") is not None


def description() -> str:
    return f"torch-mlir {version('torch-mlir')} ExecutionEngine (plain loops)"


class Engine:
    """The child starts when first needed, again after a crash, and ends with this object."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._child: subprocess.Popen[bytes] | None = None
        self._held: bytes | None = None

    def ask(self, action: str, source: bytes, *arguments: object) -> Any:
        """`action` is a function of `worker`. Raises CannotRunError."""
        if not is_installed():
            raise CannotRunError(f"Running MLIR needs torch-mlir. Install it with: {INSTALL}")
        with self._lock:
            child = self._child = self._child or self._start()
            try:
                request = action, None if source is self._held else source, arguments
                self._held = source
                talk = partial(_exchange, child, request)
                answer, complaint = awaited(talk, child.kill, _STAGES[action])
            except BaseException as error:
                # After an interrupt too: its late answer would be taken for the next one.
                self._child = self._held = None
                with suppress(subprocess.TimeoutExpired):
                    child.wait(timeout=1 if isinstance(error, Exception) else 0)
                self._stop()
                if not isinstance(error, EOFError | OSError | pickle.UnpicklingError):
                    raise
                raise CannotRunError(f"torch-mlir crashed (exit {child.returncode}).") from None
        if complaint is not None:
            raise RefusedError(_first_complaint(complaint))
        return answer

    def _start(self) -> subprocess.Popen[bytes]:
        # -P keeps this folder off the module path, where its files could hide others.
        command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))]
        pipe = subprocess.PIPE
        child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        self._stop = weakref.finalize(self, _end, child)
        return child


def _exchange(child: subprocess.Popen[bytes], request: object) -> Any:
    assert child.stdin and child.stdout
    pickle.dump(request, child.stdin)
    child.stdin.flush()
    return pickle.load(child.stdout)


def _end(child: subprocess.Popen[bytes]) -> None:
    child.kill()
    with suppress(OSError), child:
        pass


def _first_complaint(message: str) -> str:
    found = _DIAGNOSTIC.search(message)
    if found is None:
        return " ".join(message.split())[:_LONGEST_CAUSE]
    place = f"line {found[1]}, column {found[2]}: " if found[1] else ""
    return place + found[3][:_LONGEST_CAUSE]


@cache
def shared() -> Engine:
    """For small modules. A whole model gets its own, whose memory goes when its runner does."""
    return Engine()
