"""Exports what the last lesson reads where PyTorch is absent, by running the lesson's first cell.

python scripts/make_softsign_example.py
"""

from pathlib import Path

import nbformat
import onnx
import torch

ROOT = Path(__file__).parents[1]


def main():
    lesson = nbformat.read(ROOT / "notebooks" / "08_your_own_model.ipynb", as_version=4)
    torch.manual_seed(0)
    names = {"__name__": "lesson"}
    exec(next(cell.source for cell in lesson.cells if cell.cell_type == "code"), names)
    onnx.save(names["model"], ROOT / "explorer" / "examples" / "softsign_mlp.onnx")


if __name__ == "__main__":
    main()
