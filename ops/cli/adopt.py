"""`laneway adopt`."""

import typer

from .options import ConfigPath, DryRun, Yes, agreed, audit, load, say


def adopt(context: typer.Context, dry_run: DryRun = False, yes: Yes = False, path: ConfigPath = None) -> None:
    """Declare that this database is now the deployment's source, after a move or a restore."""
    from ...outbox.capture.fields import summary
    from ...outbox.relays.debezium import setup as debezium
    from ...outbox.relays.debezium import slot
    from ...outbox.relays.identity import former_source
    from ...runtime import postgres
    from ..setup import initialise

    config = load(context, path)
    with postgres.connect(config.source_dsn, "adopt") as source:
        former = former_source(config, source)
    here = postgres.address(config.source_dsn)
    if former is None:
        say(f"{here} is the source of '{config.name}' already.")
        return
    preview = [
        f"This makes {here} the source of '{config.name}', in place of {former}.",
        "Every copy is then made equal to this database. Never do this on a staging copy.",
        "It does all that `laneway init` does, so columns that were added since the last one start to flow.",
    ]
    if config.relay.kind == "debezium":
        preview.append(
            f"If the former source is on another server, drop its slot {slot.slot_name(config)} there."
        )
    if agreed(preview, dry_run, yes):
        if config.relay.kind == "debezium":
            debezium.leave(config, former.partition("/")[2])
        initialise(config, adopting=True)
        for line in summary(config):
            say(line)
        audit(config, "adopt", source=here, former=former)
        say(f"{here} is the source. Start the workers; `laneway wait` says when the copies are right.")
