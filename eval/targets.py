"""An experiment's command line: its figures, and whether they meet their targets."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import click

from underwatch._errors import Error


@dataclass(frozen=True)
class Figure:
    name: str
    text: str
    target: str = ""
    is_met: bool | None = None
    """None beside a target means that the runs cannot tell."""

    def __str__(self) -> str:
        verdict = {True: "met", False: "MISSED", None: "too close to tell"}[self.is_met]
        return f"{self.name}: {self.text}" + (
            f"  [{self.target}: {verdict}]" if self.target else ""
        )


def run(experiment: Callable[[float], Iterable[Figure]], seconds: float) -> None:
    """Prints the figures of `experiment(seconds)` as they come, and exits 1 on a missed target."""

    @click.command(help=sys.modules[experiment.__module__].__doc__)
    @click.option(
        "--seconds",
        type=click.FloatRange(0, 86400),
        default=seconds,
        show_default=True,
        help="About how long to measure. Longer gives narrower intervals.",
    )
    def command(seconds: float) -> None:
        missed = False
        try:
            for figure in experiment(seconds):
                click.echo(figure)
                missed |= figure.is_met is False
        except Error as error:
            raise click.ClickException(str(error)) from error
        sys.exit(missed)

    command()
