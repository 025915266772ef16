"""Exports the bundled MLIR example. Needs torch and the `mlir` extra.

python scripts/make_mlir_example.py
"""

from pathlib import Path

import torch
from torch import nn
from torch_mlir import fx

DESTINATION = Path(__file__).parent.parent / "explorer" / "examples" / "clip_mlp.mlir"
WIDTH, HIDDEN = 8, 16


class Mlp(nn.Module):
    """CLIP's MLP with its QuickGELU, and one more layer with a SiLU."""

    def __init__(self) -> None:
        super().__init__()
        self.fc1 = nn.Linear(WIDTH, HIDDEN)
        self.fc2 = nn.Linear(HIDDEN, HIDDEN)
        self.fc3 = nn.Linear(HIDDEN, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden = self.fc1(x)
        hidden = hidden * torch.sigmoid(1.702 * hidden)
        return self.fc3(nn.functional.silu(self.fc2(hidden)))


def main() -> None:
    torch.manual_seed(0)
    module = fx.export_and_import(Mlp().eval(), torch.randn(1, 4, WIDTH), output_type="tosa")
    # Printed without locations, which name files of the machine that exported it.
    DESTINATION.write_text(str(module), encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
