"""`laneway new`."""

from pathlib import Path
from typing import Annotated

import typer

from .output import say, write_new


def new(
    dsn: Annotated[str, typer.Option(envvar="DATABASE_URL", help="The database. It is only read.")],
    tables: Annotated[
        list[str] | None, typer.Option("--table", help="Repeatable.", show_default="all with a primary key")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The deployment's.", show_default="the database's")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="A new file, or `-`.")] = Path(
        "laneway.toml"
    ),
) -> None:
    """Write a configuration that keeps a database's tables in Redis."""
    from ..scaffold import scaffold

    text, notes = scaffold(dsn, name, tables or ())
    for note in notes:
        say(note, err=True)
    if str(output) == "-":
        typer.echo(text, nl=False)
        return
    write_new(output, text)
    say(f"Wrote {output}, which takes the database from DATABASE_URL. Read it, and then run `laneway init`.")
