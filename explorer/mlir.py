"""What only MLIR has: a site as a FileCheck test."""

from __future__ import annotations

import shlex

from explorer.errors import ExplorerError
from explorer.formats.mlir import MlirModel
from explorer.formats.mlir.excerpts import excerpt
from explorer.formats.mlir.filecheck import check_lines
from explorer.loading import load
from explorer.patch import Patch
from explorer.session import Session, SiteRef

__all__ = ["filecheck_test"]


def filecheck_test(session: Session, site: SiteRef) -> str:
    """A lit test that the site is fused: a RUN line, CHECK lines, and the site as a function."""
    model, site = session.model, session.site(site)
    if not isinstance(model, MlirModel):
        raise ExplorerError(f"{model.name} is not MLIR, and FileCheck tests are made for MLIR.")
    session.preview(site, "applied")  # Refuses a site that cannot be fused, by its own id.
    before = excerpt(model.document, site)
    alone = load(before)
    name = site.output.name
    fused = alone.model.patched(Patch([alone.preview(name, "applied")]))
    assert isinstance(fused, MlirModel)
    gone = {node.op for node in site.members} - {node.op for node in fused.walk()}
    # lit reads %name as a substitution, and %% as a percent sign.
    script = (
        "import sys, explorer; session = explorer.load(sys.argv[1]); "
        f'session.apply("%{name}"); print(session.result())'
    )
    run = f"// RUN: python -c {shlex.quote(script)} %s | FileCheck %s"
    return "\n".join([run, "", *check_lines(fused, sorted(gone)), before])
