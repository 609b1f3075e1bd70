"""`laneway console`."""

import os
import signal
import sys
from typing import Annotated

import typer

from .options import ConfigPath, load, say, whoever


def console(
    context: typer.Context,
    listen: Annotated[str, typer.Option(metavar="[HOST:]PORT", help="Port 0 takes a free one.")] = "8420",
    hosts: Annotated[
        list[str] | None, typer.Option("--host", metavar="NAME", help="A name that it is reached by.")
    ] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Offer no actions.")] = False,
    path: ConfigPath = None,
) -> None:
    """Serve the web console. Beyond loopback it needs a token, in LANEWAY_CONSOLE_TOKEN."""
    from ..console import Access, make_console
    from ..listening import Address, open_server

    config, address = load(context, path), Address.parse(listen)
    access = Access(
        address, os.environ.get("LANEWAY_CONSOLE_TOKEN", "").strip(), hosts or (), read_only, whoever()
    )
    server, bound = open_server(make_console(config, access), address, threads=8)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # The server then lets requests under way finish.
    say(f"The console of {config.name} is at http://{bound}/")
    server.run()
