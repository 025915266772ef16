"""The untouched original plus a list of decisions. A click and a method call both end here."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from explorer.collecting import collector_paused
from explorer.decisions import Decision, Outcome
from explorer.display import html_text, printable
from explorer.draft import Draft
from explorer.errors import ExplorerError, unknown, warn
from explorer.formats.base import Model
from explorer.formats.files import FilePath, full_path, protect_sources
from explorer.listing import Sites
from explorer.patch import Edit
from explorer.planning import with_useful
from explorer.progress import Progress, shown, tracked
from explorer.recognise.activations import QUICK_GELU_ALPHA
from explorer.recognise.sites import Action, Site
from explorer.replay import python_lines, read_decisions, write_decisions
from explorer.state import PLANNING, State

if TYPE_CHECKING:
    from explorer.backends import Diagnoses
    from explorer.backends.partitions import Partitions
    from explorer.backends.reproducer import Reproducer
    from explorer.backends.timing import Timing
    from explorer.numerics import Check, Inputs, Sweep

SiteRef = Site | str
SiteRefs = SiteRef | Iterable[SiteRef]

_NO_GAIN = "no work would be saved, since its intermediates are needed anyway"


class Session:
    """A model's sites and what was decided about them. `explorer.load` makes one.

    Wherever a method takes sites, it takes one site, its id, or several of either.
    """

    def __init__(self, model: Model, sites: Sequence[Site], target: str | None = None) -> None:
        self.model = model
        self._sites = Sites(sites)
        self.state = State(model, self._sites, self._known_target(target or model.targets[0]))

    @property
    def sites(self) -> Sites:
        """Like the other properties, it waits for a click that is still deciding."""
        with self.state.lock:
            return self._sites

    def site(self, site: SiteRef) -> Site:
        with self.state.lock:
            return self.state.site(site.id if isinstance(site, Site) else site)

    @property
    def target(self) -> str:
        """Whose fused ops are emitted. Changing it carries the decisions over."""
        with self.state.lock:
            return self.state.target

    @target.setter
    def target(self, target: str) -> None:
        self.state.take((), target=self._known_target(target))

    @property
    def decisions(self) -> tuple[Decision, ...]:
        return self.state.decisions

    @property
    def can_undo(self) -> bool:
        with self.state.lock:
            return self.state.history.can_undo

    @property
    def can_redo(self) -> bool:
        with self.state.lock:
            return self.state.history.can_redo

    @property
    def draft(self) -> Draft:
        return self.state.draft

    def snapshot(self) -> Session:
        """For another thread to read: it keeps this moment's draft whatever is decided next."""
        frozen = copy.copy(self)
        frozen.state = self.state.snapshot()
        return frozen

    def observe(self, callback: Callable[[], None]) -> Callable[[], None]:
        """Call `callback` after every change. Returns the function that stops this."""
        self.state.observers.append(callback)
        return lambda: self.state.observers.remove(callback)

    def apply(self, sites: SiteRefs) -> Outcome:
        """Fuse. Naming an approximate site is the explicit request that it needs."""
        return self._decide_each(sites, "applied")

    def reject(self, sites: SiteRefs) -> Outcome:
        return self._decide_each(sites, "rejected")

    def repair(self, sites: SiteRefs) -> Outcome:
        """Respell as the textbook pattern, in standard ops."""
        return self._decide_each(sites, "repaired")

    def lower(self, sites: SiteRefs) -> Outcome:
        """Split a fused op into standard ops. A site that this session fused gets its own back."""
        with self.state.changing():
            decisions = [
                Decision(site.id, "rejected" if site.decision == "applied" else "lowered")
                for site in self._resolve(sites)
            ]
            return self.decide(decisions, "lowered")

    def reset(self, sites: SiteRefs) -> Outcome:
        """Make undecided again."""
        return self._decide_each(sites, None)

    def substitute(self, sites: SiteRefs, activation: str, alpha: float | None = None) -> Outcome:
        """Replace by another activation. For "swish", alpha defaults to GELU's stand-in, 1.702."""
        if not isinstance(activation, str) or not isinstance(alpha, Real | None):
            raise ExplorerError(f"Give a name and a number, not {activation!r} and {alpha!r}.")
        default = QUICK_GELU_ALPHA if activation == "swish" else None
        alpha = default if alpha is None else float(alpha)
        chosen = self._resolve(sites)
        decisions = [Decision(site.id, "substituted", activation, alpha) for site in chosen]
        return self.decide(decisions, "substituted")

    def apply_all(self) -> Outcome:
        """Fuse each undecided site that is the function and gains by it; report the others."""
        with self.state.changing():
            candidates = [site for site in self.sites if site.verdict != "fused"]
            proposed, skipped = self._propose(candidates, "applied")
            patch = with_useful(self.draft.patch, proposed)
            decisions = [Decision(s.id, "applied") for s in proposed if s.root in patch.given]
            skipped |= {site.id: _NO_GAIN for site in proposed if site.root not in patch.given}
            return self._outcome("applied", decisions, skipped, self.state.take(decisions, patch))

    def repair_all(self, backend: str | None = None) -> Outcome:
        """Repair each undecided site that the backend is predicted to miss for its spelling."""
        with self.state.changing():
            candidates = [site for site in self.sites if site.verdict not in ("fused", "lookalike")]
            proposed, skipped = self._propose(candidates, "repaired")
            predictions = self.diagnose(backend, observe=False)
            decisions = []
            for site in proposed:
                prediction = predictions[site.id]
                if prediction.repairable:
                    decisions.append(Decision(site.id, "repaired"))
                elif not prediction.fuses:
                    codes = ", ".join(dict.fromkeys(reason.code for reason in prediction.reasons))
                    skipped[site.id] = f"no respelling can help ({codes})"
            return self.decide(decisions, "repaired", skipped)

    def lower_all(self) -> Outcome:
        """Lower the model's fused ops, and take back the fusions of this session."""
        with self.state.changing():
            fused = [site for site in self.sites if site.verdict == "fused"]
            proposed, skipped = self._propose(fused, "lowered")
            decisions = [Decision(site.id, "lowered") for site in proposed]
            decisions += [Decision(s.id, "rejected") for s in self.sites if s.decision == "applied"]
            return self.decide(decisions, "lowered", skipped)

    def decide(
        self, decisions: Sequence[Decision], name: str, skipped: Mapping[str, str] | None = None
    ) -> Outcome:
        """Take all the decisions as one undoable step, or raise and take none."""
        return self._outcome(name, decisions, skipped or {}, self.state.take(decisions))

    def undo(self) -> bool:
        """Take back the last step. False if there was none."""
        return self.state.travel(backwards=True)

    def redo(self) -> bool:
        return self.state.travel(backwards=False)

    def preview(self, site: SiteRef, action: Action | None = None) -> Edit:
        """The edit that an action would make: by default the site's own, or else the usual one."""
        site = self.site(site)
        if action is None and site.id in self.state.edits:
            return self.state.edits[site.id]
        action = action or ("lowered" if site.verdict == "fused" else "applied")
        edit = self.state.plan(Decision(site.id, action), self.state.target)
        if edit is None:
            raise ExplorerError(f"{site.id}: a site that is {action} does not change.")
        return edit

    def sweep(self, site: SiteRef, action: Action | None = None) -> Sweep:
        """The site before and after `preview(site, action)`, over its dtype's range."""
        from explorer.numerics import sweep

        return sweep(self.model, self.site(site), self.preview(site, action))

    def check(
        self, inputs: Inputs = None, *, seed: int = 0, progress: Progress | None = None
    ) -> Check:
        """Compare the decided model with the original, at each changed site and at the outputs."""
        from explorer.numerics import check

        with shown(progress):
            return check(self.draft, inputs, seed=seed)

    def diagnose(
        self, backend: str | None = None, level: str | None = None, *, observe: bool = True
    ) -> Diagnoses:
        """Whether the backend fuses each site of the decided model, and if not, why not."""
        from explorer.backends import diagnose

        with shown():
            return diagnose(self.draft, backend, level, observe=observe)

    def reproducer(
        self, site: SiteRef, backend: str | None = None, level: str | None = None
    ) -> Reproducer:
        """A tiny model, with none of the weights, that the backend treats as it does this site."""
        from explorer.backends.reproducer import reproducer

        with shown():
            return reproducer(self.draft, self.site(site), backend, level)

    def measure(
        self, site: SiteRef | None = None, inputs: Inputs = None, progress: Progress | None = None
    ) -> Timing:
        """Time one site before and after its edit or, with no site, the whole model."""
        from explorer.backends.timing import measure_model, measure_site

        with shown(progress):
            if site is None:
                return measure_model(self.draft, inputs)
            return measure_site(self.draft, self.site(site), self.preview(site), inputs)

    def partitions(
        self,
        provider: str | Iterable[str] = "coreml-mlprogram",
        *,
        add: Iterable[str] = (),
        without: Iterable[str] = (),
        observe: bool = True,
    ) -> Partitions:
        """How an accelerator splits the decided model. `provider` may be a list of its ops."""
        from explorer.backends.partitions import partitions

        with shown():
            return partitions(self.draft, provider, add=add, without=without, observe=observe)

    def result(self) -> Any:
        """The decided model as its format's own object."""
        with shown():
            return self.model.patched(self.draft.patch).native

    def save(self, path: FilePath, *, overwrite: bool = False) -> Path:
        """Write the decided model. Only `overwrite` lets it replace the source."""
        destination = full_path(path)
        with shown(), collector_paused():
            self.draft.result.save(destination, overwrite=overwrite)
        return destination

    def save_decisions(self, path: FilePath) -> Path:
        """Write the target and the decisions to a small JSON file, for `replay`."""
        destination = full_path(path)
        if destination.suffix.lower() != ".json":
            raise ExplorerError(f"{destination}: a decisions file's name ends in .json.")
        protect_sources(destination, [self.model.path])
        decided = [(self.site(each.site), each) for each in self.decisions]
        write_decisions(destination, self.state.target, decided)
        return destination

    def replay(self, path: FilePath) -> Outcome:
        """Take a file's decisions as one step. Sites that are gone or changed are reported."""
        with self.state.changing():
            target, stored = read_decisions(full_path(path))
            if target not in self.model.targets:
                raise ExplorerError(
                    f"{path} is for the target {target!r}, not for {self.model.name}."
                )
            decisions, skipped = [], {}
            for each in tracked(stored, PLANNING):
                try:
                    if mismatch := each.mismatch(self.state.sites_by_id.get(each.decision.site)):
                        raise ExplorerError(mismatch)
                    self.state.plan(each.decision, target)
                    decisions.append(each.decision)
                except ExplorerError as refusal:
                    skipped[each.decision.site] = str(refusal)
            notes = self.state.take(decisions, target=target)
            outcome = self._outcome("replayed", decisions, skipped, notes)
            for site_id, cause in skipped.items():
                warn(f"{printable(site_id)}: not replayed: {cause}")
            return outcome

    def to_python(self) -> str:
        """The lines that bring a fresh `session` to this state."""
        is_default = self.state.target == self.model.targets[0]
        return python_lines(None if is_default else self.state.target, self.decisions)

    def __repr__(self) -> str:
        return f"<Session {self.model.name!r}, target {self.state.target}. {self.sites.summary}>"

    def _repr_html_(self) -> str:
        title = f"<b>{html_text(self.model.name)}</b>, target {self.state.target}"
        return f"<p>{title}</p>{self.sites._repr_html_()}"

    def _known_target(self, target: str) -> str:
        if target not in self.model.targets:
            raise unknown(f"{self.model.format} target", target, self.model.targets)
        return target

    def _resolve(self, sites: SiteRefs) -> list[Site]:
        several = sites if isinstance(sites, Iterable) and not isinstance(sites, str) else [sites]
        return list(dict.fromkeys(map(self.site, several)))

    def _decide_each(self, sites: SiteRefs, action: Action | None) -> Outcome:
        decisions = [Decision(site.id, action) for site in self._resolve(sites)]
        return self.decide(decisions, action or "reset")

    def _propose(
        self, sites: Sequence[Site], action: Action
    ) -> tuple[dict[Site, Edit], dict[str, str]]:
        proposed, skipped = {}, {}
        for site in tracked(sites, PLANNING):
            if site.decision == action:
                continue
            if site.decision:
                skipped[site.id] = f"already {site.decision}"
            elif site.verdict == "lookalike":
                skipped[site.id] = "a look-alike"
            elif site.verdict == "approximate":
                skipped[site.id] = "approximate, so it needs an explicit request"
            else:
                try:
                    proposed[site] = self.preview(site, action)
                except ExplorerError as refusal:
                    skipped[site.id] = str(refusal).removeprefix(f"{site.id}: ").rstrip(".")
        return proposed, skipped

    def _outcome(
        self, name: str, decisions: Sequence[Decision], skipped: Mapping[str, str], notes: list[str]
    ) -> Outcome:
        for note in notes:
            warn(printable(note))
        sites = tuple(self.state.site(decision.site) for decision in decisions)
        return Outcome(name, sites, skipped, tuple(notes))
