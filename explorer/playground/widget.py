"""The playground: one widget whose parts are strings, so that an edit makes no new widget."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import anywidget
import traitlets

from explorer.drawing.markup import join, prose, tag
from explorer.errors import ExplorerError, unknown
from explorer.playground import parts
from explorer.playground.gallery import GALLERY
from explorer.playground.judging import GUESSES, open_text
from explorer.playground.slips import TextError
from explorer.session import Session
from explorer.widgets import frontend
from explorer.widgets.panels.controls import guarded

_HERE = Path(__file__).parent
_SIGNS_OF_TEXT = frozenset("{}()<>=\n")
_STORIES = {entry.text: entry.story for entry in GALLERY.values()}


class Playground(anywidget.AnyWidget):
    """Edit ONNX text, and see its graph, verdict, onnxruntime's diagnosis and curve.

    `source` is a name in `GALLERY`, or ONNX text. With `quiz`, the findings stay hidden until
    `guess` is set. `session` is that of the last valid `text`, and `error` is "" if this one is.
    """

    _esm = f"{frontend.preamble()}\n{(_HERE / 'playground.js').read_text(encoding='utf-8')}"
    _css = (_HERE / "playground.css").read_text(encoding="utf-8")

    text = traitlets.Unicode().tag(sync=True)
    guess = traitlets.Enum(tuple(GUESSES), None, allow_none=True).tag(sync=True)

    _gallery: Any = traitlets.List().tag(sync=True)
    _line = traitlets.Int(0).tag(sync=True)
    _story, _error, _graph, _report = (traitlets.Unicode().tag(sync=True) for _ in range(4))

    def __init__(self, source: str = "silu", *, quiz: bool = False, **kwargs: Any) -> None:
        if not isinstance(source, str):
            raise ExplorerError(
                f"A playground takes ONNX text or a gallery name, not a {type(source).__name__}."
            )
        text = source if _SIGNS_OF_TEXT.intersection(source) else _text_of(source)
        self.session: Session | None = None
        self.error = ""
        self._quiz = quiz
        self._asked: str | None = None
        gallery = [] if quiz else [[entry.title, entry.text] for entry in GALLERY.values()]
        super().__init__(text=text, _gallery=gallery, **kwargs)
        self._update()
        self.observe(self._update, ["text", "guess"])

    def pick(self, name: str) -> None:
        """Show a graph from the gallery."""
        self.text = _text_of(name)

    def __repr__(self) -> str:
        return f"<Playground: {self.error or (self.session and self.session.sites.summary)}>"

    def _update(self, _: object = None) -> None:
        with self.hold_sync():
            try:
                self.session = open_text(self.text)
                self.error, self._error, self._line = "", "", 0
            except TextError as error:
                self.error, self._line = str(error), error.line or 0
                stale = self.session and tag("div.fx-faint", "Showing the last valid graph.")
                self._error = join(prose(self.error), stale)
            is_hidden = self._quiz and not self.guess
            self._story = "" if is_hidden else join(_STORIES.get(self.text))
            if self.session and not self.error:
                self._show(self.session, is_hidden)

    def _show(self, session: Session, is_hidden: bool) -> None:
        self._graph = guarded(lambda: parts.graph(session, marked=not is_hidden))
        if is_hidden:
            self._report, self._asked = parts.question(), self.text
            return
        # A guess says nothing about a graph that was edited after it.
        guess = self.guess if self.text == self._asked else None
        self._report = guarded(
            lambda: join(guess and parts.marking(session, guess), parts.report(session))
        )


def _text_of(name: str) -> str:
    if name not in GALLERY:
        raise unknown("gallery graph", name, GALLERY)
    return GALLERY[name].text
