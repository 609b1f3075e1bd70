"""`laneway remove`, `uninstall` and `repartition`. Each shows what it would do, and asks."""

from typing import Annotated

import typer

from .options import ConfigPath, DryRun, Yes, agreed, audit, load, once, say


def remove(
    context: typer.Context,
    target: Annotated[list[str], typer.Option(metavar="T", help="One that has left the configuration.")],
    dry_run: DryRun = False,
    yes: Yes = False,
    path: ConfigPath = None,
) -> None:
    """Forget a target: its consumer group, parked events, dead letters and links."""
    from ..removal import TargetRemoval

    config = load(context, path)
    removal = TargetRemoval(config, (once("--target", target) or "").strip())
    if agreed(removal.preview(), dry_run, yes):
        removal.carry_out()
        audit(config, "remove", target=removal.name)
        say(f"{removal.name} is removed.")


def uninstall(
    context: typer.Context, dry_run: DryRun = False, yes: Yes = False, path: ConfigPath = None
) -> None:
    """Remove the triggers, the replication slot and the connector."""
    from .. import removal

    config = load(context, path)
    if agreed(removal.preview_uninstall(config), dry_run, yes):
        removal.uninstall(config)
        audit(config, "uninstall")
        say(f"{config.name} is uninstalled. `laneway init` would put it back.")


def repartition(
    context: typer.Context,
    to: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="The new partition count.")],
    dry_run: DryRun = False,
    yes: Yes = False,
    path: ConfigPath = None,
) -> None:
    """Raise the partition count without breaking lane order. Stop the workers first."""
    from ..repartition import Repartition

    config = load(context, path)
    change = Repartition(config, to)
    preview = (
        f"This takes {config.events_topic} from {change.before} to {to} partitions. It cannot be undone."
    )
    if going := agreed([preview], dry_run, yes):
        change.stop_connector()  # Or the targets could never catch up.
    if not (obstacles := change.obstacles()) and going:
        change.carry_out()
        audit(config, "repartition", partitions=to)
        say(f"Done. Set partitions = {to} everywhere, run `laneway init`, and start the workers.")
    for obstacle in obstacles:
        say(f"not yet: {obstacle}", err=True)
    if obstacles:
        raise typer.Exit(1)
