"""Which ops a provider takes: the installed onnxruntime's lists, with the user's changes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from pathlib import Path

from explorer.errors import ExplorerError, file_errors, unknown
from explorer.formats.base import Model

# By name, the provider's ModelFormat option.
PROVIDERS = {"coreml-mlprogram": "MLProgram", "coreml-neuralnetwork": "NeuralNetwork"}

_COREML = "CoreMLExecutionProvider"
_COREML_MAX_RANK = 5
_STANDARD = "ai.onnx"

# A domain (None for any) and an op, in lower case: the lists themselves write `Argmax`.
OpName = tuple[str | None, str]


@dataclass(frozen=True)
class Provider:
    """`runtime` is onnxruntime's name and options for it, unless the user has changed its ops."""

    name: str
    ops: frozenset[OpName]
    removed: frozenset[OpName] = frozenset()
    max_rank: int | None = None
    runtime: tuple[str, dict[str, str]] | None = None

    def supports(self, domain: str, op: str) -> bool:
        names = {(None, op.lower()), ((domain or _STANDARD).lower(), op.lower())}
        return not names.isdisjoint(self.ops) and names.isdisjoint(self.removed)

    @property
    def is_installed(self) -> bool:
        import onnxruntime

        return bool(self.runtime and self.runtime[0] in onnxruntime.get_available_providers())


def provider_for(
    model: Model, provider: str | Iterable[str], add: Iterable[str], without: Iterable[str]
) -> Provider:
    added, removed = _texts(add), _texts(without)
    changes = "".join(
        f" {word} {', '.join(names)}"
        for word, names in (("with", added), ("without", removed))
        if names
    )
    max_rank = runtime = None
    if isinstance(provider, str):
        model_format = PROVIDERS.get(provider.lower())
        if model_format is None:
            raise unknown("provider", provider, [*PROVIDERS, "or a list of ops"])
        name, listed, max_rank = provider.lower(), _listed(model_format), _COREML_MAX_RANK
        runtime = None if changes else (_COREML, {"ModelFormat": model_format})
    else:
        name, listed = "your list of ops", frozenset()
        added += _texts(provider)
    for text in (*added, *removed):
        _refuse_misspelling(text, listed, model)
    ops = listed | frozenset(map(_parse, added))
    return Provider(name + changes, ops, frozenset(map(_parse, removed)), max_rank, runtime)


def _texts(names: object) -> list[str]:
    several = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    for name in several:
        if not isinstance(name, str):
            raise ExplorerError(
                f"{name!r} is not the name of an op, such as 'Conv' or 'com.microsoft:QuickGelu'."
            )
    return list(map(str, several))


def _parse(text: str) -> OpName:
    """`Op`, `domain:Op`, or `domain.Op` as in ONNX text and in a slip in the lists."""
    domain, separator, op = text.strip().lower().replace(":", ".").rpartition(".")
    return ((domain.rstrip(".") or _STANDARD) if separator else None), op


@cache
def _listed(model_format: str) -> frozenset[OpName]:
    import onnxruntime

    folder = Path(onnxruntime.__file__).parent / "tools" / "mobile_helpers"
    file = folder / f"coreml_supported_{model_format.lower()}_ops.md"
    with file_errors("read onnxruntime's list of supported ops,", file):
        table = file.read_text(encoding="utf-8")
    return frozenset(map(_parse, re.findall(r"^\|\s*(\w+[.:][\w.:]+)\s*\|", table, re.MULTILINE)))


def _refuse_misspelling(text: str, listed: frozenset[OpName], model: Model) -> None:
    """A name that matches nothing would leave the count as it was, and look like an answer."""
    domain, op = _parse(text)
    if domain not in (None, _STANDARD, "com.microsoft") or any(op == each for _, each in listed):
        return
    known = []
    for name in _known_ops(model):
        if name.lower() == op:
            return
        known.append(name)
    hint = "".join(f" Did you mean {name}?" for name in get_close_matches(text, known, n=1))
    raise ExplorerError(
        f"Unknown op {text!r}: it is not in ONNX, onnxruntime or {model.name}.{hint} "
        "Write an op of your own as 'domain:Op'."
    )


def _known_ops(model: Model) -> Iterator[str]:
    yield from _registered_ops()
    yield from (node.op for node in model.walk())


@cache
def _registered_ops() -> frozenset[str]:
    from onnxruntime.capi._pybind_state import get_all_operator_schema

    return frozenset(schema.name for schema in get_all_operator_schema())
