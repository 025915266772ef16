"""One site alone on torch-mlir, written anew in TOSA 1.0 so that any file's sites can be run."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from explorer.dtypes import Array
from explorer.errors import CannotRunError
from explorer.formats.base import SiteKernels
from explorer.formats.elementwise import before_and_after, formula_of_curve
from explorer.formats.mlir import engine
from explorer.formats.mlir.editing import is_in_tosa, own_spelling, refusals, wants_tosa
from explorer.formats.mlir.emitting import Emitter
from explorer.formats.mlir.running import marker
from explorer.formats.mlir.style import Style
from explorer.formats.mlir.typenames import spell
from explorer.formats.mlir.writing import Typed, Writer
from explorer.patch import Edit
from explorer.recognise.curve import NUMBER, Curve
from explorer.recognise.sites import Site


def site_kernels(site: Site, edit: Edit) -> SiteKernels:
    old, new = before_and_after(site, edit)
    assert edit.formula
    with refusals(site, CannotRunError):
        before = _Kernel(site, old, is_in_tosa(site))
        after = _Kernel(site, new, wants_tosa(site, edit.formula))
    timers = before.seconds, after.seconds
    return SiteKernels(engine.description(), before.run, after.run, timers=timers)


class _Kernel:
    def __init__(self, site: Site, curve: Curve, tosa: bool) -> None:
        self._site, self._curve, self._tosa = site, curve, tosa
        self._given = site.dtype or "float32"
        dtypes = [self._given]
        for op, args, _, dtype in curve.steps[1:]:
            floats = (dtypes[place] for place in args[op == "where" :] if dtypes[place])
            dtypes.append("" if op == NUMBER else dtype or next(floats, ""))
        self._yielded = dtypes[-1]
        self._source = lru_cache(self._written)
        engine.shared().ask("prepare", self._source(None), 0, 1)

    def run(self, values: Array) -> Array:
        ((result,),) = engine.shared().ask("run", self._source(None), 0, self._calls(values))
        dtype = self._site.output.dtype or self._yielded
        return np.asarray(result).reshape(np.shape(values)).astype(dtype)

    def seconds(self, values: Array, repeats: int) -> float:
        # With a dynamic size, each TOSA op would also be charged for a possible broadcast.
        source = self._source(values.size)
        return float(engine.shared().ask("time", source, self._calls(values), repeats))

    def _calls(self, values: Array) -> list[object]:
        return [([np.asarray(values).astype(self._given).ravel()], [(self._yielded, 1)])]

    def _written(self, size: int | None) -> bytes:
        site = self._site
        assert site.match
        x, y = Typed("%x", spell(self._given, (size,))), Typed("%y", spell(self._yielded, (size,)))
        emitter = Emitter(Writer(Style(), "y"), lambda _: x, y, self._tosa, own_spelling(site))
        written = emitter.emit(formula_of_curve(self._curve, site.match.input))
        lines = [
            f"func.func @site({x.name}: {x.spelling}) -> {y.spelling} {{",
            *(text for each in written for text in each.statements),
            f"{marker([y])}return {y.name} : {y.spelling}",
            "}",
        ]
        return "\n".join(lines).encode()
