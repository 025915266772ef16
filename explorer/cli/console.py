"""How commands speak: results on standard output; errors and notes on standard error."""

import warnings
from typing import Any

import click

from explorer.display import printable
from explorer.errors import ExplorerError, ExplorerWarning

NOT_PASSED = 1
BAD_INPUT = 2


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
