"""What a backend provides. It answers for sites; `diagnosing` does everything else."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from explorer.draft import Draft
from explorer.errors import CannotRunError, ExplorerError
from explorer.formats.base import Model
from explorer.formats.scanning import sites_of
from explorer.recognise.activations import ACTIVATIONS
from explorer.recognise.sites import Reason, Site


class Codes(dict[str, str]):
    """A backend's reason codes, each with its help. `docs/reasons.md` has a section for each."""

    def reason(self, code: str, message: str, *nodes: str) -> Reason:
        return Reason(code, message, tuple(dict.fromkeys(nodes)), self[code])


@dataclass(frozen=True, slots=True)
class Finding:
    """What a backend does with one site.

    `op` is what the site becomes, and `reasons` say why it does not. `faults` say how the
    backend's own result differs from the model, in shape or in value. `moot` says that there is
    nothing to fuse, so that the site is no miss; `reasons` then say why.
    """

    fuses: bool
    reasons: tuple[Reason, ...] = ()
    op: str | None = None
    faults: tuple[Reason, ...] = ()
    moot: bool = False


@dataclass(frozen=True, eq=False)
class Subject:
    """A draft as a backend meets it. `asked` holds the draft's sites that need an answer."""

    draft: Draft
    asked: Sequence[Site]

    @property
    def model(self) -> Model:
        """With the decisions applied."""
        return self.draft.result

    @cached_property
    def sites(self) -> Mapping[str, Site]:
        """Each site asked about, by its id, as it stands in `model`.

        Where an outer factor or a broadcast stays, that is a site just upstream of the id.
        """
        if not self.draft.patch:
            return {site.id: site for site in self.asked}
        found = {site.id: site for site in sites_of(self.model, list(ACTIVATIONS.values()))}
        current = {}
        for site in self.asked:
            edit = self.draft.edits.get(site.id)
            ids = [node.outputs[0].id for node in edit.nodes] if edit else [site.id]
            candidates = [found[each] for each in reversed(ids) if each in found]
            if candidates:
                current[site.id] = min(candidates, key=lambda each: each.match is None)
        return current


class Backend(ABC):
    """An optimizer. Its module exposes one instance as `BACKEND`.

    `predict` and `observe` answer by the ids in `subject.asked`. They may leave out look-alikes
    and ops that are already fused, which then get the plain answer.
    """

    name: ClassVar[str]
    format: ClassVar[str]
    codes: ClassVar[Codes]
    levels: ClassVar[tuple[str, ...]] = ("default",)
    default_level: ClassVar[str] = "default"

    @property
    @abstractmethod
    def version(self) -> str:
        """Of the installed optimizer, or of the one whose rules `predict` follows."""

    @abstractmethod
    def predict(self, subject: Subject, level: str) -> Mapping[str, Finding]:
        """From the rules, with every reason for each miss. It runs nothing and reads no weights."""

    def observe(self, subject: Subject, level: str) -> Mapping[str, Finding]:
        """From running the optimizer. A miss needs no reasons: it takes the prediction's."""
        raise CannotRunError(f"{self.name} is not run here")

    def excerpt(self, subject: Subject, site: Site, level: str) -> tuple[Model, str]:
        """A tiny model with one site, its context and no weights; and that model as text."""
        raise ExplorerError(f"{site.id}: reproducers are not made for {self.name}.")
