"""`laneway run`."""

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


def run(
    context: typer.Context,
    roles: Annotated[
        list[Role] | None,
        typer.Option("--role", case_sensitive=False, help="Repeatable.", show_default="every role"),
    ] = None,
    targets: Targets = None,
    workers: Annotated[
        int, typer.Option(min=1, max=256, metavar="N", help="Processes that share the lanes. One to a core.")
    ] = 1,
    listen: Annotated[
        str | None,
        typer.Option(metavar="[HOST:]PORT", envvar="LANEWAY_LISTEN", help="Serve metrics and probes."),
    ] = None,
    path: ConfigPath = None,
) -> None:
    """Run the relay, the lane agents and the control agent, until SIGTERM or Ctrl-C."""
    from ..listening import Address
    from ..worker import run_worker

    config = load(context, path)
    if targets and roles and Role.LANES not in roles:
        raise typer.BadParameter("--target needs --role lanes")
    if workers > 1 and roles and Role.LANES not in roles:
        raise typer.BadParameter("--workers needs --role lanes")
    address, chosen = Address.parse(listen) if listen else None, chosen_targets(config, targets)
    ending = run_worker(config, roles or list(Role), chosen, address, workers)
    # A client library's thread that waits for a dead server must not keep the process from ending.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0 if ending == "sound" else 1)
