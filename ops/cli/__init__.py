"""The `laneway` command."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from ...schemas.errors import ConfigError, LanewayError, describe, redact
from . import (
    accept,
    backfill,
    check,
    demo,
    dev,
    dlq,
    erase,
    jobs,
    links,
    mutate,
    rewind,
    run,
    schema,
    spool,
    status,
    verify,
    wait,
)
from .options import ConfigPath

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown")
app.command()(run.init)
app.command()(check.check)
app.command()(run.run)
app.command()(status.status)
app.command()(wait.wait)
app.command()(rewind.rewind)
app.command()(backfill.backfill)
app.command()(verify.verify)
app.command()(accept.accept)
app.command()(mutate.mutate)
app.command()(erase.erase)
app.command()(demo.demo)
app.add_typer(dlq.app, name="dlq")
app.add_typer(jobs.app, name="jobs")
app.add_typer(links.app, name="links")
app.add_typer(spool.app, name="spool")
app.add_typer(schema.app, name="schema")
app.add_typer(dev.app, name="dev")


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"laneway {version('laneway')}")
        raise typer.Exit


@app.callback()
def _root(
    context: typer.Context,
    path: ConfigPath = None,
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Carry every committed Postgres change to every backend, in order per key."""
    from ..logs import configure_logging

    configure_logging()
    context.obj = path


def main() -> None:
    """Exits 0 on success, 1 on failure, and 2 for a wrong command line or configuration."""
    try:
        app()
    except Exception as error:
        print(f"error: {_explain(error)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError) else 1)


def _explain(error: Exception) -> str:
    """A server's refusal is no bug of ours, so it gets no traceback."""
    import psycopg
    from confluent_kafka import KafkaException

    from ...schemas.kafka import reason

    if isinstance(error, LanewayError):
        return redact(str(error))
    if isinstance(error, psycopg.Error):
        return f"Postgres: {describe(error.diag.message_primary or error)}"
    if isinstance(error, KafkaException):
        return f"Kafka: {reason(error)}"
    raise error
