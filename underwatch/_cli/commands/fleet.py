"""`underwatch fleet`"""

import json

import click

from underwatch._cli import broker, options
from underwatch._cli.console import warn
from underwatch._cli.render import fleet
from underwatch._fleet import overview, streams


class _Commands(click.Group):
    """The sandbox is imported only for its own subcommand."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*super().list_commands(ctx), "sandbox"]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name != "sandbox":
            return super().get_command(ctx, cmd_name)
        from underwatch._cli.commands.worker import batch

        return batch


@click.group(cls=_Commands, invoke_without_command=True, subcommand_metavar="[COMMAND]")
@click.option(
    "--days",
    type=options.Number(0, 3650),
    metavar="DAYS",
    help="How far back to show incidents.  [default: 7, or 0 with --follow]",
)
@click.option("--follow", "-f", is_flag=True, help="Print alarms and summaries as they come.")
@options.as_json
@broker.options
def command(days: float | None, follow: bool, as_json: bool) -> None:
    """Show every host's guests and incidents, and the hosts that have gone silent.

    Silence is judged by the broker's clock, but the ages of restore points compare each host's
    clock with yours.
    """
    if click.get_current_context().invoked_subcommand:
        return
    back = (0 if follow else 7) if days is None else days

    def show(event: overview.Entry) -> None:
        click.echo(json.dumps(event) if as_json else fleet.line(event))

    if follow:
        broker.run(lambda it: overview.follow(it, back, show, warn))
        return
    events = broker.run(lambda it: overview.snapshot(it, back, warn))
    if as_json:
        click.echo("".join(f"{json.dumps(event)}\n" for event in events or ()), nl=False)
    elif events is not None:
        click.echo(fleet.overview(events, back))


@command.command()
@click.option(
    "--replicas",
    type=click.IntRange(1, 5),
    default=1,
    show_default=True,
    help="How many servers of a cluster keep each message.",
)
@broker.options
def init(replicas: int) -> None:
    """Create the streams that are missing on the broker."""
    made = broker.run(lambda it: streams.create(it, replicas))
    if made is not None:
        click.echo(f"created {', '.join(made)}" if made else "the streams are all there")


@command.command()
@click.argument("host")
@broker.options
def forget(host: str) -> None:
    """Stop listing a host that is gone for good. Its incidents stay."""
    broker.run(lambda it: streams.forget(it, host))
