"""Commands that ask before they act: previews of decisions, and everything that writes a file."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from explorer.decisions import Decision
from explorer.display import counted
from explorer.drawing.markup import Command, tag
from explorer.errors import ExplorerError, file_errors, unknown
from explorer.formats.files import full_path, protect_sources, write_atomically
from explorer.recognise.activations import ACTIVATIONS, QUICK_GELU_ALPHA
from explorer.widgets.commands import command, pending
from explorer.widgets.panels import backend
from explorer.widgets.panels.bars import dialog
from explorer.widgets.panels.controls import button, note, row
from explorer.widgets.panels.site import change
from explorer.widgets.workspace import Message, Workspace

_SUFFIXES = {"onnx": ".onnx", "coreml": ".mlpackage", "mlir": ".mlir"}


def _preview(space: Workspace, decision: Decision, title: str, verb: str, then: Command) -> None:
    edit, notes = pending(space, decision)
    picture = change(space, space.session.site(decision.site), edit)
    warnings = (note(each, "warning") for each in notes)
    space.dialog = dialog(title, warnings, picture, verb=verb, command=then)


@command
def ask_repair(space: Workspace, site: str) -> None:
    title, then = "Respell as the textbook pattern", ("confirm", "repair", [site])
    _preview(space, Decision(site, "repaired"), title, "Repair", then)


@command
def ask_substitute(space: Workspace, site: str, name: str) -> None:
    if name not in ACTIVATIONS:
        raise unknown("activation", name, ACTIVATIONS)
    alpha = QUICK_GELU_ALPHA if ACTIVATIONS[name].solve_alpha else None
    title = f"Replace {space.session.site(site).label} by {ACTIVATIONS[name].label(alpha)}"
    decision = Decision(site, "substituted", name, alpha)
    _preview(space, decision, title, "Substitute", ("substitute", site, name))


def _ask_path(space: Workspace, title: str, name: str, what: Command, *content: object) -> None:
    """`name` follows the model's own stem. The folder is the notebook's, which is surely theirs."""
    source = space.session.model.path
    value = f"{source.stem if source else 'model'}{name}"
    field = tag("input", value=value, aria_label="File name", spellcheck="false")
    where = note(f"A name alone is saved in `{Path.cwd()}`.")
    space.dialog = dialog(title, *content, field, where, verb="Save", command=("save", what, False))


def _suffix(space: Workspace) -> str:
    model = space.session.model
    is_kept = model.path and model.path.suffix.lower() == ".mlmodel"
    return ".mlmodel" if is_kept else _SUFFIXES[model.format]


@command
def ask_model(space: Workspace) -> None:
    title = f"Save the model with {counted(len(space.session.draft.edits), 'change')}"
    _ask_path(space, title, f".fused{_suffix(space)}", ("model",))


@command
def ask_decisions(space: Workspace) -> None:
    _ask_path(space, "Save the decisions", ".decisions.json", ("decisions",))


def _ask_with_text(space: Workspace, title: str, name: str, what: Command, text: str) -> None:
    _ask_path(space, title, name, what, tag("pre.fx-copied", text), row(button("Copy", "copy")))


@command
def ask_reproducer(space: Workspace, site: str) -> None:
    session, asked = space.session.snapshot(), backend.chosen(space)
    name, what = f".reproducer{_suffix(space)}", ("reproducer", site)
    space.run(
        "Making the reproducer",
        lambda: session.reproducer(site, *asked).text,
        lambda text: _ask_with_text(space, "Reproducer", name, what, text),
    )


@command
def ask_filecheck(space: Workspace, site: str) -> None:
    from explorer.mlir import filecheck_test

    text = filecheck_test(space.session, site)
    _ask_with_text(space, "FileCheck test", ".test.mlir", ("text", text), text)


@command
def save(space: Workspace, what: list[str], confirmed: bool, name: str) -> None:
    if not name.strip():
        raise ExplorerError("Give a file name.")
    path, source = full_path(name.strip()), space.session.model.path
    with file_errors("write", path):
        exists = path.exists()
        is_source = bool(exists and source and source.exists() and path.samefile(source))
    if what[0] != "model":
        protect_sources(path, [source])
    if exists and not confirmed:
        cause = "is the file that this model was read from" if is_source else "exists"
        warning = note(f"`{path}` {cause}. Replacing it cannot be undone.", "warning")
        then = ("save", what, True, str(path))
        space.dialog = dialog("Replace it?", warning, verb="Replace", command=then, safe=True)
        return
    session, asked = space.session.snapshot(), backend.chosen(space)
    writers: dict[str, Callable[[], object]] = {
        "model": lambda: session.save(path, overwrite=is_source),
        "decisions": lambda: session.save_decisions(path),
        "reproducer": lambda: session.reproducer(what[1], *asked).save(path),
        "text": lambda: write_atomically(path, what[1].encode()),
    }

    form = space.dialog

    # The form stays until now, so that a failure does not lose the name that was typed.
    def done(_: object) -> None:
        assert space.job
        if space.dialog is form:
            space.dialog = ""
        space.conclude(Message(f"Saved `{path}`.", space.job.warnings, "good"), session.draft)

    space.run("Saving", writers[what[0]], done, has_effects=True)
