"""`laneway accept`."""

from contextlib import closing
from typing import Annotated

import typer

from .options import ConfigPath, audit, load, once, say, target_option


def accept(
    context: typer.Context,
    target: Annotated[list[str], target_option("The target that has changed.")],
    path: ConfigPath = None,
) -> None:
    """Take a target's new settings as its own, and leave its records as they are."""
    from ...streams.drift.changes import Fingerprint
    from ...streams.drift.fingerprint import parts_of
    from ...streams.jobs import store

    config = load(context, path)
    name = config.target_name(once("--target", target) or "")
    fingerprint = Fingerprint(config, name, parts_of(config, name))
    with closing(store.connect(config)) as source:
        if change := fingerprint.change(source):
            fingerprint.accept(source)
            audit(config, "accept", target=name, settings=change.settings)
    say(
        f"{name}: accepted the change of {', '.join(change.settings)}"
        if change
        else f"{name} has not changed"
    )
