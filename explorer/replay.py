"""Decisions outside a session: as a small JSON file, and as the Python lines that take them."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from explorer.decisions import Decision
from explorer.errors import ExplorerError, file_errors
from explorer.formats.files import write_atomically
from explorer.recognise.sites import Action, Site

FORMAT = "fusion-explorer-decisions"
VERSION = 1
LARGEST_FILE = 64 << 20
_METHODS = {
    "applied": "apply",
    "rejected": "reject",
    "repaired": "repair",
    "lowered": "lower",
    "substituted": "substitute",
}
# Wide enough for the same model exported in float16 or bfloat16.
_SAME_ALPHA = 4e-3


@dataclass(frozen=True)
class Stored:
    """A decision, with what its site was, since an exporter may give the name to another."""

    decision: Decision
    activation: str
    alpha: float | None
    verdict: str
    input: str | None

    def mismatch(self, site: Site | None) -> str | None:
        """Why the decision does not belong to this site."""
        if site is None:
            return "the model has no such site"
        if site.activation != self.activation or (site.alpha is None) != (self.alpha is None):
            return f"it was {self.activation} ({self.verdict}), and is now {site.label}"
        if not math.isclose(site.alpha or 0, self.alpha or 0, rel_tol=_SAME_ALPHA):
            return f"its alpha was {self.alpha:.7g}, and is now {site.alpha:.7g}"
        if _input(site) != self.input:
            return f"it read `{self.input}`, and now reads `{_input(site)}`"
        if site.verdict == "approximate" != self.verdict and self.decision.action != "rejected":
            return f"it was {self.verdict}, and is now approximate"
        return None


def _input(site: Site) -> str | None:
    return site.match.input.id if site.match else None


def write_decisions(path: Path, target: str, decided: Iterable[tuple[Site, Decision]]) -> None:
    entries = [
        {
            "site": site.id,
            "action": decision.action,
            "activation": site.activation,
            "alpha": site.alpha,
            "verdict": site.verdict,
            "input": _input(site),
        }
        | ({"by": decision.activation, "by_alpha": decision.alpha} if decision.activation else {})
        for site, decision in decided
    ]
    document = {"format": FORMAT, "version": VERSION, "target": target, "decisions": entries}
    write_atomically(path, (json.dumps(document, indent=1, ensure_ascii=False) + "\n").encode())


def read_decisions(path: Path) -> tuple[str, list[Stored]]:
    """The target, and the decisions."""
    with file_errors("read", path):
        if path.stat().st_size > LARGEST_FILE:
            raise ExplorerError(f"{path} is over {LARGEST_FILE >> 20} MB: not a decisions file.")
        content = path.read_bytes()
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ExplorerError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ExplorerError(f'{path} is not a decisions file: it lacks "format": "{FORMAT}".')
    if document.get("version") != VERSION:
        raise ExplorerError(
            f"{path} has format version {document.get('version')!r}, and this release reads "
            f"version {VERSION}. A newer file needs a newer fusion-explorer."
        )
    entries = _field(document, "decisions", list, str(path))
    stored = [_stored(each, f"{path}, decision {at}") for at, each in enumerate(entries, 1)]
    if len({each.decision.site for each in stored}) < len(stored):
        raise ExplorerError(f"{path} decides one site twice.")
    return _field(document, "target", str, str(path)), stored


def _stored(entry: object, where: str) -> Stored:
    if not isinstance(entry, dict):
        raise ExplorerError(f"{where}: expected an object, not {entry!r}.")
    action = _field(entry, "action", str, where)
    if action not in get_args(Action):
        raise ExplorerError(f"{where}: the action {action!r} is none of {', '.join(_METHODS)}.")
    decision = Decision(_field(entry, "site", str, where), action)
    if action == "substituted":
        by, alpha = _field(entry, "by", str, where), _field(entry, "by_alpha", _NUMBER, where)
        decision = Decision(decision.site, action, by, alpha)
    return Stored(
        decision,
        _field(entry, "activation", str, where),
        _field(entry, "alpha", _NUMBER, where),
        _field(entry, "verdict", str, where),
        _field(entry, "input", str | None, where),
    )


_NUMBER = float | int | None


def _field(entry: Mapping[str, Any], key: str, kind: Any, where: str) -> Any:
    if not isinstance(entry.get(key), kind):
        found = f"{entry[key]!r}, which is of the wrong type" if key in entry else "missing"
        raise ExplorerError(f'{where}: "{key}" is {found}.')
    return entry.get(key)


def python_lines(target: str | None, decisions: Sequence[Decision]) -> str:
    groups: dict[tuple[str, str | None, float | None], list[str]] = {}
    for each in decisions:
        groups.setdefault((str(each.action), each.activation, each.alpha), []).append(each.site)
    lines = [f"session.target = {target!r}"] if target else []
    for (action, activation, alpha), ids in groups.items():
        listed = "[\n" + "".join(f"    {each!r},\n" for each in ids) + "]"
        arguments = [listed if len(ids) > 1 else repr(ids[0])]
        arguments += [repr(each) for each in (activation, alpha) if each is not None]
        lines.append(f"session.{_METHODS[action]}({', '.join(arguments)})")
    return "\n".join(lines)
