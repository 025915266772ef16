"""The recogniser's reason codes, each with what to do about it."""

from collections.abc import Iterable

from explorer.graph import Node
from explorer.recognise.sites import Reason

_NOTHING_TO_FUSE = "Nothing to fuse: this is a different function."

HELP = {
    # Disguised
    "other-spelling": "Apply it, or repair it so that a backend's own pass finds it.",
    "pass-through": "Apply or repair it; both drop the ops that change nothing.",
    "duplicate-producer": "Compute x once. Apply and repair both do that.",
    "outer-factor": "Multiply after the activation. Apply and repair both move the factor there.",
    "broadcast": "Make the constant a scalar. Apply and repair keep the shape with one more op.",
    "shared-intermediate": "Remove the other reader, or fuse and keep that node for it.",
    "intermediate-is-output": "Stop exporting that tensor, or fuse and keep its producer.",
    "captured-by-subgraph": "Compute the value inside the subgraph, or fuse and keep its producer.",
    "split-across-scopes": "Compute the whole activation in one scope. Apply and repair do that.",
    # Approximate
    "quantized-inside": "Fuse before quantizing, or apply it by name and check the numerics.",
    "epsilon-inside": "Write it as x * sigmoid(x), or apply it by name and check the numerics.",
    "lossy-arithmetic": "If the rounding is not meant, apply it by name: a fused op is exact.",
    "narrowing-cast": "Compute it in one dtype, or apply it by name and check the numerics.",
    "overridable-constant": (
        "Export without keep_initializers_as_inputs, or apply it by name to freeze the value."
    ),
    "coarse-constant": "Write the constant in full, or apply it by name and check the numerics.",
    "alpha-not-held": "Keep it unfused, or apply it by name and check the numerics.",
    # Look-alikes
    "squeeze-excite": _NOTHING_TO_FUSE,
    "gated-unit": _NOTHING_TO_FUSE,
    "tanh-gate": _NOTHING_TO_FUSE,
    "biased-gate": "If the bias belongs to both uses of x, add it before the activation.",
    "hard-gate": "HardSwish needs slope 1/6 and offset 0.5; anything else is another function.",
    "per-channel-alpha": "A fused op has one alpha. Use a scalar if the channels need not differ.",
    "runtime-alpha": "A fused op has a fixed alpha. Make it a constant if it never changes.",
    "unreadable-constant": (
        "Put a missing weights file beside the model and open it again. If the data is damaged, "
        "export the model again."
    ),
    "other-function": _NOTHING_TO_FUSE,
}


def reason(code: str, message: str, nodes: Iterable[Node]) -> Reason:
    return Reason(code, message, tuple(dict.fromkeys(node.id for node in nodes)), HELP[code])


def named(nodes: Iterable[Node], most: int = 4) -> str:
    """ "`a`, `b` and 3 more", for a message."""
    names = list(dict.fromkeys(f"`{node.id}`" for node in nodes))
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
