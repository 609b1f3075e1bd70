"""`laneway init`."""

import enum
from typing import Annotated

import typer

from .options import ConfigPath, load


class Part(enum.StrEnum):
    SQL = "sql"
    LEDGER = "ledger"
    TOPICS = "topics"
    CONNECTOR = "connector"


def init(
    context: typer.Context,
    only: Annotated[
        list[Part] | None,
        typer.Option(case_sensitive=False, help="Repeatable. `sql` includes `ledger`.", show_default="all"),
    ] = None,
    show: Annotated[bool, typer.Option("--print", help="Print it for your own tools instead.")] = False,
    path: ConfigPath = None,
) -> None:
    """Create or migrate the SQL objects, triggers, topics and connector. Safe to repeat."""
    from ...outbox.capture.fields import summary
    from ...outbox.capture.install import left_to_owners
    from ...runtime.errors import printable
    from ..setup import PARTS, initialise

    config, parts = load(context, path), set(only or PARTS)
    if not show:
        initialise(config, parts)
        for line in summary(config) if "sql" in parts else ():
            typer.echo(printable(line))
        if "sql" in parts and (statements := left_to_owners(config)):
            typer.echo("`laneway wait` will not succeed until the tables' owner has run this:", err=True)
            typer.echo("\n".join(f"{printable(each)};" for each in statements), err=True)
        done = f"Set up for {config.name}: {', '.join(sorted(parts))}. `laneway check` names what is left."
        typer.echo(done if only else f"{config.name} is ready. Start it with `laneway run`.")
        return
    from ..scripts import render

    sections = list(render(config, parts))
    for heading, text in sections:
        typer.echo(f"{heading}\n{text}\n" if sections[1:] else text)
    if not sections:
        typer.echo("The built-in relay has no connector.", err=True)
    if parts == {"sql"} and config.ledger_dsn != config.source_dsn:
        typer.echo("The ledger is in another database. Print its part with --only ledger.", err=True)
