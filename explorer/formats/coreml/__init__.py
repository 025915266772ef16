"""Core ML: ML Programs and NeuralNetworks, read and patched in their protobuf."""

from pathlib import Path

from explorer.errors import ExplorerError
from explorer.formats.coreml.model import CoreMLModel
from explorer.formats.coreml.package import locate, read_spec


def read(source: object) -> CoreMLModel:
    """From a path, an MLModel, a specification, or a pymil Program."""
    if isinstance(source, Path):
        files = locate(source)
        model = CoreMLModel(read_spec(files.spec), source.name, files, source)
    else:
        from explorer.formats.coreml.objects import model_of

        model = model_of(source)
    try:
        model.validate()
    except ExplorerError as fault:
        raise ExplorerError(f"{model.path or model.name}: {fault}") from fault
    return model
