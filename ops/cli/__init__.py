"""The `laneway` command."""

import signal
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from ...runtime.errors import ConfigError, LanewayError, redact
from ..signals import end_on
from . import (
    accept,
    adopt,
    backfill,
    check,
    console,
    demo,
    dev,
    dlq,
    erase,
    init,
    jobs,
    links,
    mutate,
    new,
    pause,
    retire,
    rewind,
    run,
    schema,
    spool,
    status,
    trace,
    verify,
    wait,
)
from .options import ConfigPath

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown")
_PANELS: dict[str, list[Callable[..., None]]] = {
    "Set up and run": [new.new, init.init, check.check, run.run, demo.demo],
    "Look": [status.status, console.console, trace.trace, trace.tail, wait.wait, pause.audit],
    "Repair": [pause.pause, pause.resume, backfill.backfill, verify.verify, rewind.rewind, accept.accept],
    "Change for good": [
        mutate.mutate,
        erase.erase,
        adopt.adopt,
        retire.repartition,
        retire.remove,
        retire.uninstall,
    ],
}
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(_command)
for _group in (dlq, jobs, links, spool, schema, dev):
    app.add_typer(_group.app, name=_group.__name__.rpartition(".")[2], rich_help_panel="Groups")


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
    end_on(signal.SIGTERM)
    try:
        app()
    except Exception as error:
        print(f"error: {_explain(error)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError) else 1)


def _explain(error: Exception) -> str:
    """A server's refusal is no bug of ours, so it gets no traceback."""
    import psycopg
    from confluent_kafka import KafkaException

    from ...runtime.kafka import reason
    from ...runtime.postgres import complaint

    if isinstance(error, LanewayError):
        return redact(str(error))
    if isinstance(error, psycopg.Error):
        return f"Postgres: {complaint(error)}"
    if isinstance(error, KafkaException):
        return f"Kafka: {reason(error)}"
    raise error
