"""`laneway demo`."""

import enum
from pathlib import Path
from typing import Annotated

import typer


class Relay(enum.StrEnum):
    DEBEZIUM = "debezium"
    BUILTIN = "builtin"


def demo(
    relay: Annotated[
        Relay, typer.Option(case_sensitive=False, help="`builtin` needs no Kafka Connect, and starts sooner.")
    ] = Relay.DEBEZIUM,
    keep: Annotated[bool, typer.Option("--keep", help="Leave the servers and a worker running.")] = False,
    stop: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Stop and erase a demo that was kept.")
    ] = None,
) -> None:
    """Watch a small shop park a lane and recover, on real servers that it starts itself."""
    if stop is None:
        from ..demo.run import run_demo

        run_demo(relay.value, keep)
    elif keep:
        raise typer.BadParameter("give either --keep or --stop, not both")
    else:
        from ..demo.playground import Playground

        Playground.find(stop).remove()
        typer.echo(f"Stopped the demo, and erased {stop}.")
