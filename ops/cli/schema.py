"""`laneway schema`."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from ...runtime.errors import ConfigError, printable, suggest
from .options import AsJson, Config
from .output import write_new
from .setup import report

HELP = "Write and check the types' Avro schemas."
Level = Literal["backward", "forward", "full"]


def infer(
    config: Config,
    type: Annotated[str, typer.Argument(help="A type that has a table.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A new file.", show_default="standard output")
    ] = None,
) -> None:
    """Write a schema from the columns of a type's table."""
    from ...outbox.capture import inference
    from ...runtime.postgres import connect

    name = _declared(config, type)
    with connect(config.source_dsn, "schema infer") as connection:
        schema, guessed = inference.infer(connection, config, name)
    text = json.dumps(schema, indent=2) + "\n"
    if output is None:
        typer.echo(text, nl=False)
    else:
        write_new(output, text)
        typer.echo(f"Wrote {output}. Name it as `schema` in [types.{name}], and run `laneway init`.")
    for column in guessed:
        typer.echo(
            f"The column '{printable(column)}' declares no precision, so it got "
            f"decimal({inference.DEFAULT_PRECISION}, {inference.DEFAULT_SCALE}). "
            "A value with more digits is rejected.",
            err=True,
        )


def check(
    config: Config,
    types: Annotated[list[str] | None, typer.Argument(show_default="every type")] = None,
    level: Annotated[
        Level, typer.Option(case_sensitive=False, help="backward: the new schema must read old data.")
    ] = "backward",
    against: Annotated[
        Path | None, typer.Option(help="Compare one type with this file, and ask no server.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Refuse an incompatible change. Run it before `laneway init`."""
    from ..schema_checks import check_schemas

    names = [_declared(config, each) for each in types or config.types]
    typed = [name for name in names if config.types[name].schema_file]
    if types and (bare := [name for name in names if name not in typed]):
        raise config.error(f"types.{bare[0]}", "has no schema; write one with `laneway schema infer`")
    if against and len(typed) != 1:
        raise ConfigError("--against compares one type that has a schema; name it")
    if (findings := list(check_schemas(config, names, level, against))) or as_json:
        report(findings, as_json)
    else:
        typer.echo("No type has a schema. Write one with `laneway schema infer`.")


def _declared(config: Config, written: str) -> str:
    for name in config.types:
        if name.lower() == written.strip().lower():
            return name
    raise ConfigError(f"{config.source} has no type '{written}'; {suggest(written, config.types)}")
