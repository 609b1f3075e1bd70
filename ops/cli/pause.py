"""`laneway pause`, `resume` and `audit`. They use the ledger itself, and so need no control agent."""

import json
import time
import uuid
from contextlib import closing
from datetime import UTC
from typing import TYPE_CHECKING, Annotated

import typer

from .options import AsJson, ConfigPath, chosen_targets, load, say, say_json, target_option, whoever

if TYPE_CHECKING:
    from ...schemas.config import Config

Chosen = Annotated[list[str], target_option("Repeatable.")]


def pause(
    context: typer.Context,
    targets: Chosen,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to wait for its workers to stop.")] = 60,
    path: ConfigPath = None,
) -> None:
    """Stop writing to a target until it is resumed. Its events wait in Kafka."""
    from ...streams import ledger
    from ...streams.ledger.reports import still_writing

    config = load(context, path)
    deadline, names = time.monotonic() + timeout, chosen_targets(config, targets)
    _command(config, "pause", names)
    with closing(ledger.connect(config)) as connection:
        for name in names:
            while workers := still_writing(connection, config, name):
                if time.monotonic() > deadline:
                    say(f"{name} is to pause, but {', '.join(workers)} may still be writing.", err=True)
                    raise typer.Exit(1)
                time.sleep(0.2)
            say(f"{name} is paused. Resume it before Kafka's retention deletes what it has not read.")


def resume(context: typer.Context, targets: Chosen, path: ConfigPath = None) -> None:
    """Let a paused target go on."""
    config = load(context, path)
    _command(config, "resume", names := chosen_targets(config, targets))
    say(f"Resumed: {', '.join(names)}.")


def _command(config: "Config", verb: str, targets: list[str]) -> None:
    from ...schemas.commands import Command, validated
    from ...streams import ledger
    from ...streams.ledger.commands import execute

    with closing(ledger.connect(config)) as connection:
        for target in targets:
            fields = {"id": str(uuid.uuid4()), "command": verb, "select": {"target": target}}
            execute(config, connection, validated(Command, fields | {"actor": whoever()}), None)


def audit(
    context: typer.Context,
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="How many to show.")] = 50,
    as_json: AsJson = False,
    path: ConfigPath = None,
) -> None:
    """List who did what, newest first."""
    from ...streams import ledger
    from ...streams.ledger.audit import page

    config = load(context, path)
    with closing(ledger.connect(config)) as connection:
        rows = page(config, connection, limit)
    if as_json:
        say_json(rows)
        return
    for row in rows:
        matched = "" if row["matched"] is None else f"  matched {row['matched']}"
        details = json.dumps(row["details"], ensure_ascii=False)
        when = row["at"].astimezone(UTC)
        say(f"{when:%Y-%m-%dT%H:%M:%SZ}  {row['actor'] or '-'}  {row['command']}  {details:.300}{matched}")
    if not rows:
        say("Nothing is recorded.")
