"""How commands speak: results on standard output; errors, notes and progress on standard error."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from explorer.display import printable
from explorer.errors import ExplorerError, ExplorerWarning

NOT_PASSED = 1
BAD_INPUT = 2
_QUIET_SECONDS = 1


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("always", ExplorerWarning)
            warnings.showwarning = lambda message, *_, **__: tell(f"Note: {message}")
            try:
                return super().invoke(ctx)
            except ExplorerError as error:
                tell(f"Error: {error}")
                ctx.exit(BAD_INPUT)


def tell(message: str) -> None:
    click.echo("\n".join(map(printable, message.split("\n"))), err=True)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Shown on a terminal, once the work has taken long enough to need it."""
    from tqdm import tqdm

    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
    with tqdm(total=1, delay=_QUIET_SECONDS, leave=False, disable=None, bar_format=layout) as bar:

        def advance(stage: str, fraction: float) -> None:
            bar.set_description_str(printable(stage), refresh=False)
            bar.update(fraction - bar.n)

        yield advance
