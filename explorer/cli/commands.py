"""The commands and their options. Each is a few calls on a session."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from explorer import progress
from explorer.cli.console import BAD_INPUT, NOT_PASSED, Commands, tell
from explorer.cli.scan import Scan
from explorer.display import printable
from explorer.errors import ExplorerError
from explorer.formats import open_model
from explorer.loading import load
from explorer.session import Session

if TYPE_CHECKING:
    from explorer.numerics import Check

_PATH = click.Path(path_type=Path, readable=False)
_model = click.argument("model", type=_PATH)
_output = click.option("-o", "--output", type=_PATH, required=True, help="The file to write.")
_target = click.option("--target", help="Whose fused ops to emit; for ONNX, onnxruntime or onnx.")
_decisions = click.option("--decisions", type=_PATH, help="Take the decisions in this JSON file.")
_inputs = click.option("--inputs", type=_PATH, help="Your own sample inputs, as a .npz file.")
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_backend = click.option("--backend", help="onnxruntime, coremltools or buddy-mlir.")


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fusion-explorer")
def main() -> None:
    """See, decide, check and debug activation fusions in ONNX, Core ML and MLIR models."""


@main.command()
@click.argument("model", type=_PATH, required=False)
@click.option(
    "--folder",
    type=_PATH,
    default="fusion-explorer-notebooks",
    show_default=True,
    help="Where the notebooks go. Files that are there already are kept.",
)
@click.option("--port", type=click.IntRange(0, 65535), help="By default, Jupyter's own.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def lab(model: Path | None, folder: Path, port: int | None, no_browser: bool) -> None:
    """Open JupyterLab on MODEL, or on the quick start."""
    from explorer.cli.lab import launch

    launch(model, folder, port, open_browser=not no_browser)


@main.command()
@click.argument("models", type=_PATH, nargs=-1, required=True)
@_json
@_backend
@click.option("--level", help="The backend's optimization level; by default, its own.")
@click.option("--predict", is_flag=True, help="Go by the backend's rules, and do not run it.")
@click.option("--fail-on-miss", is_flag=True, help="Exit 1 if the backend leaves a site unfused.")
def scan(
    models: tuple[Path, ...],
    as_json: bool,
    backend: str | None,
    level: str | None,
    predict: bool,
    fail_on_miss: bool,
) -> None:
    """List the sites of MODELS and, with a backend, whether it fuses each."""
    scans, errors = [], []
    with progress.shown():
        for done, path in enumerate(models):
            progress.report(path.name, done / len(models))
            try:
                session = load(path)
                diagnose = backend or level or predict or fail_on_miss
                found = session.diagnose(backend, level, observe=not predict) if diagnose else None
                scans.append(Scan(path, session.sites, found))
            except ExplorerError as error:
                errors.append(error)
    if as_json and scans:
        click.echo(json.dumps({"sites": [r for each in scans for r in each.records()]}, indent=1))
    elif scans:
        click.echo("\n\n".join(each.text() for each in scans))
    for each_error in errors:
        tell(f"Error: {each_error}")
    missed = fail_on_miss and any(each.misses for each in scans)
    sys.exit(BAD_INPUT if errors else NOT_PASSED if missed else 0)


@main.command()
@_model
@_output
@_target
@_decisions
@click.option("--repair", is_flag=True, help="Respell missed sites in standard ops instead.")
@click.option("--lower", is_flag=True, help="Split fused ops into standard ops instead.")
@click.option("--check", "checked", is_flag=True, help="Write only if the numerics check passes.")
@_inputs
@click.option("--overwrite", is_flag=True, help="Allow replacing MODEL.")
def fuse(
    model: Path,
    output: Path,
    target: str | None,
    decisions: Path | None,
    repair: bool,
    lower: bool,
    checked: bool,
    inputs: Path | None,
    overwrite: bool,
) -> None:
    """Fuse every site of MODEL that is safe to fuse."""
    if sum(map(bool, (decisions, repair, lower))) > 1:
        raise click.UsageError("Give only one of --decisions, --repair and --lower.")
    session = _decided(model, target, decisions)
    if not decisions:
        decide = session.repair_all if repair else session.lower_all if lower else session.apply_all
        click.echo(printable(decide().summary))
    if checked or inputs:
        _conclude(session.check(inputs), as_json=False)
    click.echo(f"Saved {printable(session.save(output, overwrite=overwrite))}")


@main.command()
@click.argument("a", type=_PATH)
@click.argument("b", type=_PATH)
@_inputs
@click.option("--seed", type=click.IntRange(0), default=0, help="For the sample inputs.")
@_json
def check(a: Path, b: Path, inputs: Path | None, seed: int, as_json: bool) -> None:
    """Check that B computes what A does, at each site and at the outputs."""
    from explorer.numerics import check_models

    with progress.shown():
        result = check_models(open_model(a), open_model(b), inputs, seed=seed)
    _conclude(result, as_json)


@main.command()
@_model
@_output
@_target
@_decisions
@_backend
@_inputs
def report(
    model: Path,
    output: Path,
    target: str | None,
    decisions: Path | None,
    backend: str | None,
    inputs: Path | None,
) -> None:
    """Write one HTML file with MODEL's sites, pictures, reasons, decisions and numerics.

    Without --decisions, it reports on fusing every site that is safe to fuse.
    """
    from explorer.reporting import write_report

    session = _decided(model, target, decisions)
    if not decisions:
        session.apply_all()
    written = write_report(session, output, backend=backend, inputs=inputs)
    click.echo(f"Saved {printable(written)}")


def _decided(model: Path, target: str | None, decisions: Path | None) -> Session:
    session = load(model, target=target)
    if decisions:
        outcome = session.replay(decisions)
        if outcome.skipped and not outcome.sites:
            raise ExplorerError(f"None of the decisions in {decisions} fits {model}.")
        click.echo(printable(outcome.summary))
        session.target = target or session.target
    return session


def _conclude(result: Check, as_json: bool) -> None:
    click.echo(json.dumps(result.to_record(), indent=1) if as_json else repr(result))
    if not result.passed:
        sys.exit(NOT_PASSED)
