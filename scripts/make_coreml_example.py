"""Makes explorer/examples/clip_mlp.mlpackage: a torch model through `ct.convert`, in float32.

It has two QuickGELU blocks, which coremltools 9.0 leaves unfused, and a SiLU, which it fuses.
"""

from pathlib import Path

import coremltools as ct
import torch
from torch import nn

DESTINATION = Path(__file__).parents[1] / "explorer" / "examples" / "clip_mlp.mlpackage"
WIDTH = 8


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.fc1 = nn.Linear(WIDTH, 2 * WIDTH)
        self.fc2 = nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden = self.fc1(self.norm(x))
        quick_gelu = hidden * torch.sigmoid(1.702 * hidden)
        return x + self.fc2(quick_gelu)


def main() -> None:
    torch.manual_seed(0)
    head = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH))
    model = nn.Sequential(Block(), Block(), head).eval()
    sample = torch.randn(1, 4, WIDTH)
    converted = ct.convert(
        torch.jit.trace(model, sample),
        inputs=[ct.TensorType("x", sample.shape)],
        outputs=[ct.TensorType("y")],
        compute_precision=ct.precision.FLOAT32,
        skip_model_load=True,
    )
    converted.short_description = "Two CLIP-style MLP blocks and a SiLU head, with random weights"
    converted.save(str(DESTINATION))


if __name__ == "__main__":
    main()
