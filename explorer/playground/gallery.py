"""Near-misses: small graphs that each differ from the textbook pattern in one way."""

from typing import NamedTuple


class Entry(NamedTuple):
    title: str
    story: str
    text: str


def _text(
    *nodes: str,
    inputs: str = "float[2,4] x",
    outputs: str = "float[2,4] y",
    constants: str = "",
) -> str:
    lines = [
        '<ir_version: 10, opset_import: ["" : 17]>',
        f"block ({inputs})",
        f"   => ({outputs})",
        f"<{constants}> {{" if constants else "{",
        *(f"  {node}" for node in nodes),
        "}\n",
    ]
    return "\n".join(lines)


_SILU = ("gate = Sigmoid(x)", "y = Mul(x, gate)")
_SCALED = ("scaled = Mul(x, alpha)", "gate = Sigmoid(scaled)", "y = Mul(x, gate)")

GALLERY = {
    "silu": Entry(
        "SiLU",
        "The textbook pattern, as PyTorch exports nn.SiLU. onnxruntime fuses it.",
        _text(*_SILU),
    ),
    "quick_gelu": Entry(
        "QuickGELU",
        "CLIP's activation scales x before the sigmoid. Any one number will do for alpha.",
        _text(*_SCALED, constants="float alpha = {1.702}"),
    ),
    "divided": Entry(
        "Written with Exp",
        "Someone wrote the sigmoid out. It is still SiLU, but onnxruntime looks for a Sigmoid.",
        _text(
            "minus = Neg(x)",
            "power = Exp(minus)",
            "sum = Add(one, power)",
            "y = Div(x, sum)",
            constants="float one = {1}",
        ),
    ),
    "tanh": Entry(
        "Written with Tanh",
        "A port to hardware that has only Tanh: h + h * tanh(h) with h = x / 2 is exactly SiLU.",
        _text(
            "h = Mul(x, half)",
            "bent = Tanh(h)",
            "product = Mul(h, bent)",
            "y = Add(h, product)",
            constants="float half = {0.5}",
        ),
    ),
    "boxed_alpha": Entry(
        "Alpha of shape [1,1]",
        "Alpha came from a buffer of shape [1,1]. The function is the same; onnxruntime misses it.",
        _text(*_SCALED, constants="float[1,1] alpha = {1.702}"),
    ),
    "shared_gate": Entry(
        "A second reader",
        "A monitor averages the gate, so the Sigmoid must stay even after fusion.",
        _text(*_SILU, "mean = ReduceMean(gate)", outputs="float[2,4] y, float[1,1] mean"),
    ),
    "exported_gate": Entry(
        "The gate is an output",
        "A debugging output was never removed. No other node reads the gate, but the caller does.",
        _text(*_SILU, outputs="float[2,4] y, float[2,4] gate"),
    ),
    "broadcast": Entry(
        "Alpha adds a dimension",
        "Alpha has one element and three dimensions, so y has one more dimension than x.",
        _text(*_SCALED, outputs="float[1,2,4] y", constants="float[1,1,1] alpha = {1.702}"),
    ),
    "gated_value": Entry(
        "A factor in between",
        "SwiGLU multiplied in another order: (x * up) * sigmoid(x) is still SiLU times up.",
        _text(
            "both = Mul(x, up)",
            "gate = Sigmoid(x)",
            "y = Mul(both, gate)",
            inputs="float[2,4] x, float[2,4] up",
        ),
    ),
    "half_gate": Entry(
        "A float16 gate",
        "Mixed precision rounds the gate to float16. A fused op would not, so values would move.",
        _text(
            "narrow = Cast<to = 10>(x)  # to float16",
            "gate = Sigmoid(narrow)",
            "wide = Cast<to = 1>(gate)  # to float32",
            "y = Mul(x, wide)",
        ),
    ),
    "overridable_alpha": Entry(
        "Alpha is also an input",
        "The exporter listed alpha as an input, so 1.702 is a default that callers may change.",
        _text(*_SCALED, inputs="float[2,4] x, float alpha", constants="float alpha = {1.702}"),
    ),
    "per_channel": Entry(
        "An alpha for each channel",
        "Each channel learned its own alpha, and a fused op holds only one.",
        _text(*_SCALED, constants="float[4] alpha = {1.0, 1.2, 1.5, 1.702}"),
    ),
    "glu": Entry(
        "Two tensors",
        "A gated linear unit has the same two ops as SiLU, but its sigmoid reads another tensor.",
        _text("gate = Sigmoid(z)", "y = Mul(x, gate)", inputs="float[2,4] x, float[2,4] z"),
    ),
    "biased": Entry(
        "A bias in the gate",
        "A bias reached the sigmoid and not the product. No alpha gives this curve.",
        _text(
            "shifted = Add(x, bias)",
            "gate = Sigmoid(shifted)",
            "y = Mul(x, gate)",
            constants="float bias = {1}",
        ),
    ),
    "hard_gate": Entry(
        "A straight-line gate",
        "HardSigmoid's default slope is 0.2, and HardSwish needs 1/6. This is neither it nor SiLU.",
        _text("gate = HardSigmoid(x)", "y = Mul(x, gate)"),
    ),
}
