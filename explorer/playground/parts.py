"""The playground's markup: the graph, the quiz, and a report on each site."""

from __future__ import annotations

import numpy as np

from explorer.backends import Diagnoses
from explorer.display import counted
from explorer.drawing import labels
from explorer.drawing.markup import Markup, join, prose, tag
from explorer.drawing.plots import line_plot
from explorer.drawing.svg import render
from explorer.playground.judging import GUESSES, Change, right_guess
from explorer.recognise.activations import ACTIVATIONS
from explorer.recognise.curve import number_text
from explorer.recognise.lookalikes import where_x_is
from explorer.recognise.sites import Reason, Site
from explorer.session import Session
from explorer.widgets.navigator import Navigator
from explorer.widgets.panels.controls import guarded, note, row, section

MOST_SITES = 4
_X = np.linspace(-6, 4, 201)


def graph(session: Session, *, marked: bool) -> Markup:
    """If `marked`, sites are framed and the nodes that their reasons name are lit."""
    navigator = Navigator(session if marked else Session(session.model, ()))
    if marked:
        named = (node for site in session.sites for each in site.reasons for node in each.nodes)
        navigator.highlight([*map(navigator.find_node, named)], reveal=False)
    return render(navigator.scene())


def question() -> Markup:
    choices = (tag("button", text, type="button", data_guess=key) for key, text in GUESSES.items())
    return tag("div.fx-quiz", row(tag("b", "Can it be fused?"), choices))


def marking(session: Session, guess: str) -> Markup:
    answer = right_guess(session)
    mark = tag("b.fx-good", "Right. ") if guess == answer else tag("b.fx-bad", "Not quite. ")
    return tag("div.fx-quiz", mark, GUESSES[answer], ".")


def report(session: Session) -> Markup:
    if not session.sites:
        return tag("div.fx-quiz", "No candidate: nothing here is an activation or resembles one.")
    diagnoses = session.diagnose("onnxruntime")
    rest = len(session.sites) - MOST_SITES
    return join(
        (_site(session, site, diagnoses) for site in session.sites[:MOST_SITES]),
        rest > 0 and tag("div.fx-quiz", f"And {counted(rest, 'more site')}."),
    )


def _site(session: Session, site: Site, diagnoses: Diagnoses) -> Markup:
    verdict = f"{labels.SIGNS[site.verdict]} {labels.verdict_text(site.verdict)}"
    heading = row(
        tag("h3", "Another function" if site.verdict == "lookalike" else site.label),
        site.alpha is not None and tag("span.fx-faint", f"α = {number_text(site.alpha)}"),
        tag(f"span.fx-badge.s-{site.verdict}", verdict),
    )
    return tag(
        "div.fx-finding",
        section(
            f"Verdict on {site.id}" if len(session.sites) > 1 else "Verdict",
            heading,
            map(_reason, site.reasons),
            site.verdict != "lookalike" and guarded(lambda: _change(session, site)),
        ),
        section(f"onnxruntime {diagnoses.version}", _diagnosis(site, diagnoses)),
        section("Curve", _curve(site)),
    )


def _reason(reason: Reason) -> Markup:
    return tag(
        "div.fx-reason",
        tag("span.fx-code", reason.code),
        tag("span", prose(reason.message)),
        tag("span.fx-faint", prose(reason.help)),
    )


def _change(session: Session, site: Site) -> Markup:
    change = Change.of(session, site)
    verb = "Lowering" if site.verdict == "fused" else "Fusing"
    kept = f", and keeps {', '.join(change.kept)}" if change.kept else ""
    removed, added = ", ".join(change.removed), ", ".join(change.added)
    return tag("p", f"{verb} replaces {removed} with {added}{kept}.")


def _diagnosis(site: Site, diagnoses: Diagnoses) -> Markup:
    found = diagnoses[site.id]
    tone = "bad" if found.missed or found.faults else "good" if found.fuses else "faint"
    # The column beside this one has the site's own reasons in full.
    repeated = [reason.code for reason in found.reasons if reason in site.reasons]
    return join(
        tag(f"p.fx-verdict.fx-{tone}", found.summary),
        bool(repeated) and note(f"For the same reason: {', '.join(repeated)}."),
        (_reason(reason) for reason in found.reasons if reason not in site.reasons),
        (note(each, "warning") for each in (found.difference, diagnoses.not_observed) if each),
    )


def _curve(site: Site) -> Markup:
    curve, x = site.curve, site.x
    if curve is None or x is None:
        return note("No curve: the result does not follow from one number.")
    curves = {"this graph": curve(_X), "SiLU": ACTIVATIONS["swish"].function(_X, 1.0)}
    outside = (*site.match.multipliers, *site.match.divisors) if site.match else ()
    names = ", ".join(f"`{value.name}`" for value in outside)
    return join(
        tag("div.fx-formula", site.formula, prose(where_x_is(x))),
        line_plot(_X, curves, x_label="", height=120),
        bool(outside) and note(f"Drawn without the outer factor {names}."),
    )
