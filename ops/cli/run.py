"""`laneway init` and `laneway run`."""

import enum
import os
import sys
from typing import Annotated

import typer

from .options import ConfigPath, Targets, chosen_targets, load


class Role(enum.StrEnum):
    RELAY = "relay"
    LANES = "lanes"
    CONTROL = "control"


def init(context: typer.Context, path: ConfigPath = None) -> None:
    """Create or migrate the SQL objects, triggers, topics and connector. Safe to repeat."""
    from ..setup import initialise

    config = load(context, path)
    initialise(config)
    typer.echo(f"{config.name} is ready. Start it with `laneway run`.")


def run(
    context: typer.Context,
    roles: Annotated[
        list[Role] | None,
        typer.Option("--role", case_sensitive=False, help="Repeatable.", show_default="every role"),
    ] = None,
    targets: Targets = None,
    path: ConfigPath = None,
) -> None:
    """Run the relay, the lane agents and the control agent, until SIGTERM or Ctrl-C."""
    from ..worker import run_worker

    config = load(context, path)
    if targets and roles and Role.LANES not in roles:
        raise typer.BadParameter("--target needs --role lanes")
    sound = run_worker(config, roles or list(Role), chosen_targets(config, targets))
    # A client library's thread that waits for a dead server must not keep the process from ending.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0 if sound else 1)
