"""`laneway rewind`."""

from typing import Annotated

import typer

from .options import ConfigPath, DryRun, audit, load, say, target_option


def rewind(
    context: typer.Context,
    target: Annotated[str, target_option("Stop its workers first.")],
    dry_run: DryRun = False,
    path: ConfigPath = None,
) -> None:
    """Repair a halted target: make it read again everything that Kafka retains."""
    from ...streams.control import rewind as repair

    config = load(context, path)
    target = config.target_name(target)
    done = repair.rewind(config, target, dry_run)
    if not dry_run:
        audit(config, "rewind", target=target)
    typer.echo(
        f"{target} {'would be' if dry_run else 'is'} rewound to the first retained record in "
        f"{done.partitions} partitions, with {done.to_read} offsets to read."
        + ("" if dry_run else " Start it with `laneway run`.")
    )
    if done.moved:
        typer.echo("The partition count has changed, so a lane's new events can pass its older ones.")
    if done.parked:
        typer.echo(f"Its {done.parked} parked event(s) stay in the ledger, and drain as usual.")
    for gap in done.gaps:
        typer.echo(f"It may be missing {gap}.")
    for doubt in done.doubts:
        say(str(doubt))
    if not (done.gaps or done.doubts):
        typer.echo("No gap was found.")
