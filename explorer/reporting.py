"""A session as one HTML file that needs no script, no network and no Python."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path

from explorer.backends import Diagnosis, diagnose
from explorer.display import html_table, html_text
from explorer.draft import Draft
from explorer.drawing import site_svg
from explorer.drawing.plots import sweep_svg
from explorer.errors import ExplorerError
from explorer.formats.files import FilePath, full_path, protect_sources, write_atomically
from explorer.numerics import Inputs
from explorer.progress import Progress, milestone, shown
from explorer.recognise.sites import Site
from explorer.session import Session

# Beyond this many, a site that is like one already drawn gets no picture of its own.
MOST_PICTURES = 200
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def write_report(
    session: Session,
    path: FilePath,
    *,
    backend: str | None = None,
    inputs: Inputs = None,
    progress: Progress | None = None,
) -> Path:
    """Write the sites with their pictures, reasons, decisions and numerics.

    The diagnosis is of the original model, so that it shows what the backend would have missed.
    """
    destination = full_path(path)
    if destination.suffix.lower() not in (".html", ".htm"):
        raise ExplorerError(f"{destination}: a report's name ends in .html.")
    protect_sources(destination, [session.model.path])
    with shown(progress):
        page = _Report(session, backend, inputs).page()
    write_atomically(destination, page.encode())
    return destination


class _Report:
    def __init__(self, session: Session, backend: str | None, inputs: Inputs) -> None:
        self.session = session
        original = Draft(session.model, session.sites, {}, {}, session.target)
        self.diagnoses = diagnose(original, backend, None)
        self.check = session.check(inputs)
        self.checked = {each.id: each for each in self.check.sites}
        self.pictures = 0

    def page(self) -> str:
        session, name = self.session, html_text(self.session.model.name)
        groups: dict[Hashable, list[Site]] = {}
        for site in sorted(session.sites, key=lambda each: each.verdict == "lookalike"):
            groups.setdefault(self._kind(site), []).append(site)
        decisions = session.to_python()
        style = (files(__package__) / "reporting.css").read_text(encoding="utf-8")
        return "\n".join(
            [
                '<!doctype html><html lang="en"><meta charset="utf-8">',
                f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
                '<meta name="viewport" content="width=device-width, initial-scale=1">',
                f"<title>{escape(session.model.name)}: fusion report</title><style>{style}</style>",
                f"<h1>{name}</h1><p>{session.sites.summary}. Target: {session.target}.</p>",
                f"<p>The original on {html_text(self.diagnoses.summary)}</p>",
                f"<h2>Numerics</h2><section>{self.check._repr_html_()}</section><h2>Sites</h2>",
                *(f"<section>{''.join(self._group(each))}</section>" for each in groups.values()),
                f"<h2>Decisions</h2><pre>{escape(decisions)}</pre>" if decisions else "",
            ]
        )

    def _kind(self, site: Site) -> Hashable:
        codes = tuple(each.code for each in (*site.reasons, *self.diagnoses[site.id].reasons))
        checked = self.checked.get(site.id)
        sweep = checked.sweep if checked else None
        return site.label, site.formula, site.verdict, site.decision, site.dtype, codes, sweep

    def _group(self, sites: Sequence[Site]) -> Iterator[str]:
        first = sites[0]
        title = first.reasons[0].code if first.verdict == "lookalike" else first.label
        tags = (f'<span class="{t}">{t}</span>' for t in (first.verdict, first.decision) if t)
        yield f"<h3>{len(sites):,} × {html_text(title)} {' '.join(tags)}</h3>"
        if first.formula:
            yield f"<p><code>{escape(first.formula)}</code></p>"
        for site in sites:
            milestone("Drawing", min(self.pictures / len(self.session.sites), 1))
            yield f'<details{" open" * (site is first)} data-site="{escape(site.id)}">'
            yield f"<summary><code>{escape(site.id)}</code></summary>"
            yield html_table(("", "finding"), self._findings(site, self.diagnoses[site.id]))
            if site is first or self.pictures < MOST_PICTURES:
                yield self._pictures(site, with_plot=site is first)
            yield "</details>"

    def _findings(self, site: Site, diagnosis: Diagnosis) -> Iterator[tuple[str, object]]:
        yield "nodes", ", ".join(f"`{node}`" for node in site.nodes)
        # The backend's reasons repeat the site's own, with more detail.
        told = {reason.code for reason in diagnosis.reasons}
        for reason in (
            *(each for each in site.reasons if each.code not in told),
            *diagnosis.reasons,
        ):
            yield reason.code, [reason.message, reason.help]
        yield (
            diagnosis.backend,
            [each for each in (diagnosis.summary, diagnosis.difference) if each],
        )
        if checked := self.checked.get(site.id):
            yield "numerics", f"{checked.status}. {checked.detail}"

    def _pictures(self, site: Site, with_plot: bool) -> str:
        self.pictures += 1
        checked = self.checked.get(site.id)
        sweep = checked.sweep if checked and with_plot else None
        plot = f'<div class="plot">{sweep_svg(sweep)}</div>' if sweep else ""
        return f'<div class="pictures">{site_svg(self.session, site)}{plot}</div>'
