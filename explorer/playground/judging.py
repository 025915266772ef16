"""From typed text to a session, and what fusing one of its sites would come to."""

from __future__ import annotations

import re
from dataclasses import dataclass

import onnx

from explorer.errors import ExplorerError
from explorer.formats.onnx.reading import read
from explorer.loading import load
from explorer.patch import Patch
from explorer.playground.slips import TextError, check, parse_error
from explorer.recognise.sites import Site
from explorer.session import Session

# All of it is read, drawn and run again at each pause in the typing.
LONGEST_TEXT = 20_000
GUESSES = {
    "clean": "Yes: one op replaces it all",
    "partly": "Yes, but another op is still needed",
    "approximate": "Only if values may change",
    "never": "No: it is another function",
}
_NOISE = re.compile(r"^the ONNX text: |\[\w+Error\]|Inference error\(s\):|==> Context.*", re.DOTALL)


def open_text(text: str) -> Session:
    """Stricter than `load`: in a graph being typed, an unknown op is a slip."""
    if len(text) > LONGEST_TEXT:
        raise TextError(
            f"The playground takes up to {LONGEST_TEXT:,} characters. "
            "Open a larger model with explorer.explore."
        )
    text = text.removeprefix("\ufeff")
    if not text.strip():
        raise TextError("Type a graph, or pick one from the gallery.")
    try:
        model = read(text)
        check(text, model.native)
        session = load(model)
        onnx.checker.check_model(model.native, full_check=True)
        return session
    except TextError:
        raise
    except (
        ExplorerError,
        ValueError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
    ) as error:
        cause = " ".join(_NOISE.sub("", str(error)).split())
        raise parse_error(text, str(error)) or TextError(cause) from error


@dataclass(frozen=True)
class Change:
    """The op types that fusing or lowering a site would add, remove and have to keep."""

    added: list[str]
    removed: list[str]
    kept: list[str]

    @classmethod
    def of(cls, session: Session, site: Site) -> Change:
        edit = session.preview(site)
        patch = Patch([edit])
        kept = [node for node in site.members if patch.current(node) == (node,)]
        return cls(
            [node.op for node in edit.nodes if not node.outputs[0].constant],
            [node.op for node in site.members if node not in kept],
            [node.op for node in kept],
        )


def right_guess(session: Session) -> str:
    """The key in `GUESSES` that is true of the first site."""
    site = next(iter(session.sites), None)
    if site is None or site.verdict == "lookalike":
        return "never"
    if site.verdict == "approximate":
        return "approximate"
    if site.verdict == "fused":
        return "clean"
    change = Change.of(session, site)
    return "partly" if len(change.added + change.kept) > 1 else "clean"
