"""What torch_mlir.fx really exports, with torch itself as the judge."""

from importlib.util import find_spec

import numpy as np
import pytest

import explorer
from tests.mlir.support import need_torch_mlir, run
from tests.support import missing

need_torch_mlir()
if find_spec("torch") is None:
    missing("torch")

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.mark.parametrize("dialect", ["tosa", "linalg-on-tensors"])
def test_each_activation_as_exported(dialect):
    import torch
    from torch.nn import functional
    from torch_mlir import fx

    class Activations(torch.nn.Module):
        def forward(self, x):
            return (
                functional.silu(x),
                x * torch.sigmoid(1.702 * x),
                functional.gelu(x),
                functional.hardswish(x),
                functional.mish(x),
                functional.gelu(x, approximate="tanh"),
            )

    x = torch.linspace(-25, 25, 200).reshape(2, 100)
    session = explorer.load(fx.export_and_import(Activations(), x, output_type=dialect))
    labels = ["SiLU", "QuickGELU", "GELU", "HardSwish", "Mish", "tanh GELU"]
    # For linalg, torch-mlir writes tanh GELU's 0.797885 as 0.797724, which is another function.
    labels = labels if dialect == "tosa" else labels[:-1]
    assert [site.label for site in session.sites] == labels
    session.apply_all()
    again = explorer.load(session.result())
    assert [site.verdict for site in again.sites] == ["fused"] * len(labels)
    assert "tosa." not in session.result()
    results = run(again.model, x.numpy())[: len(labels)]
    np.testing.assert_allclose(results, Activations()(x)[: len(labels)], rtol=1e-5, atol=2e-6)
