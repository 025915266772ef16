"""Small real exporter output, with random weights. `scripts/` has what makes each file."""

from pathlib import Path

from explorer.errors import unknown


def example(name: str = "clip_text.onnx") -> Path:
    """The path of a bundled model."""
    folder = Path(__file__).parent
    known = sorted(path.name for path in folder.iterdir() if not path.name.startswith("_"))
    if name not in known:
        raise unknown("example", name, known)
    return folder / name
