"""Writing results so that a failure leaves the old files as they were."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from explorer.errors import ExplorerError, file_errors
from explorer.progress import report

FilePath = str | os.PathLike[str]

_COPIED_AT_ONCE = 2**20


def full_path(path: FilePath) -> Path:
    """Absolute, so that it means the same after a notebook changes its folder."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise ExplorerError(f"{path!r} is not a path.")
    # Path.expanduser raises for a name such as ~model.onnx.
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


def protect_sources(destination: Path, sources: Iterable[Path | None]) -> None:
    """Refuse a destination that is one of the files that the model was read from."""
    for source in sources:
        with file_errors("write", destination):
            both = source and source.exists() and destination.exists()
        if source and both and destination.samefile(source):
            raise ExplorerError(
                f"Saving would replace {source}, which this model was read from. Choose another "
                "name, or allow it with overwrite=True (--overwrite)."
            )


@contextmanager
def staging(destination: Path) -> Iterator[Path]:
    """A scratch folder beside `destination`, from which a rename is atomic."""
    with (
        file_errors("write", destination),
        TemporaryDirectory(dir=destination.parent, prefix=".saving-") as folder,
    ):
        yield Path(folder)


def write_atomically(destination: Path, content: bytes) -> None:
    with staging(destination) as folder:
        staged = folder / destination.name
        staged.write_bytes(content)
        staged.replace(destination)


def copy_file(source: Path, destination: Path) -> int:
    """In parts, so that copying gigabytes can be watched and stopped. Returns the bytes copied."""
    size = source.stat().st_size
    with source.open("rb") as reader, destination.open("wb") as writer:
        while part := reader.read(_COPIED_AT_ONCE):
            report("Copying the weights", writer.tell() / max(size, reader.tell()))
            writer.write(part)
        return writer.tell()
