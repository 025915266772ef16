"""onnxruntime's own reason codes. Where the cause is the recogniser's, so is the code."""

from explorer.backends.base import Codes

_APPLY = "Apply the fusion here instead."

CODES = Codes(
    {
        # Misses
        "level-too-low": f"Raise the session's graph_optimization_level. Or: {_APPLY}",
        "no-fusion-pass": "No spelling helps. Leave it, or apply it for a runtime that has the op.",
        "operand-order": "Repair it, which multiplies in the order that onnxruntime expects.",
        "constant-shape": "Make the constant a scalar. Repair does that.",
        "constant-not-folded": "Store the constant in the tensor's own dtype. Repair does that.",
        "constant-value": "Store the constant in full, as float32. Repair does that for float32 x.",
        "merged-with-twin": f"No spelling helps while the twin exists. Remove it. Or: {_APPLY}",
        "duplicated-dequantize": (
            f"No spelling helps, since each reads x twice. Fuse before quantizing. Or: {_APPLY}"
        ),
        "no-kernel": "No spelling helps. Cast x to float32 before the activation, and back after.",
        "float16-on-cpu": "No spelling helps. Cast x to float32 before the activation.",
        "result-is-output": f"No spelling helps. {_APPLY}",
        "input-from-cast": f"Spell the cubic as 0.79788456*x * (1 + 0.044715*x*x). Or: {_APPLY}",
        "input-from-mul": "Compute x * 0.5 first, and multiply that by the gate. Repair does that.",
        "needs-convolution": "No spelling helps. onnxruntime has no HardSwish kernel of its own.",
        "expanded": 'Use the target "onnxruntime" and float32 where there is a kernel for it.',
        "eliminated": "Nothing to do: it costs no time.",
        # Faults in the backend's own result
        "backend-changes-shape": "Make the constant a scalar, or repair it, which keeps the shape.",
        "backend-changes-value": "Report it with a reproducer, and check the model's numerics.",
        "backend-breaks-model": f"Give the other reader its own copy of the product. Or: {_APPLY}",
    }
)
