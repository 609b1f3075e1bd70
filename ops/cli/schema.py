"""`laneway schema`."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from ...runtime.errors import ConfigError, LanewayError, printable, suggest
from .options import AsJson, Config
from .output import write_new
from .setup import report

HELP = "Write and check the types' Avro schemas, and hold the configuration to a database."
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


def fit(
    config: Config,
    dsn: Annotated[
        str | None, typer.Option(help="A migrated database. It is only read.", show_default="postgres.dsn")
    ] = None,
    against: Annotated[
        Path | None, typer.Option(help="The list of what may leave. Anything else makes it exit 3.")
    ] = None,
    update: Annotated[bool, typer.Option("--update", help="Write that list, if all fits.")] = False,
    as_json: AsJson = False,
) -> None:
    """Say whether the configuration fits a migrated database, and what would newly leave."""
    from ...schemas.config.detached import with_sections
    from ..checks import Finding
    from ..fit import examine

    if update and not against:
        raise ConfigError("--update writes the file of --against; name it")
    given = with_sections(config, postgres={"dsn": dsn.replace("${", "$${")}, targets={}) if dsn else config
    findings, leaving, known = examine(config, given.source_dsn)
    fits = all(each.verdict != "failed" for each in findings)
    if against:
        known = _listed(against, update)
    news = [f"{line} would newly leave" for line in leaving if line not in known]
    if against and update and fits:
        try:
            against.write_text("".join(f"{line}\n" for line in leaving), "utf-8")
        except OSError as error:
            raise LanewayError(f"{against}: {error.strerror}; name a file in a writable folder") from None
    if refused := bool(news and against and not update):
        news.append(f"leave those out in {config.source}, or add them to {against} with --update")
    findings.append(Finding("fields", "failed" if refused else "warning" if news else "ok", news))
    try:
        report(findings, as_json)
    except typer.Exit:
        raise typer.Exit(3 if fits else 2) from None


def _listed(file: Path, may_be_absent: bool) -> list[str]:
    if may_be_absent and not file.exists():
        return []
    try:
        return [line.strip() for line in file.read_text("utf-8-sig", "replace").splitlines()]
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}; write it with --update") from None


def _declared(config: Config, written: str) -> str:
    for name in config.types:
        if name.lower() == written.strip().lower():
            return name
    raise ConfigError(f"{config.source} has no type '{written}'; {suggest(written, config.types)}")
