"""`laneway accept`."""

from typing import Annotated

import typer

from .options import ConfigPath, audit, load, once, say, target_option, type_option


def accept(
    context: typer.Context,
    target: Annotated[list[str], target_option("The target that is in doubt.")],
    type: Annotated[list[str] | None, type_option("Only this type.")] = None,
    causes: Annotated[
        list[str] | None,
        typer.Option("--cause", help="Repeatable.", show_default="those that wait for an operator"),
    ] = None,
    path: ConfigPath = None,
) -> None:
    """End a target's doubts, and leave its records as they are."""
    from ...streams.jobs.repair.accept import accept as accept_doubts
    from ...streams.origins.tables import type_name

    config = load(context, path)
    name, written = config.target_name(once("--target", target) or ""), once("--type", type)
    chosen = written and type_name(config, written, sources_too=True)
    ended, left = accept_doubts(config, name, chosen, causes or ())
    if ended:
        audit(config, "accept", target=name, doubts=[f"{each.type}: {each.cause}" for each in ended])
    for each in ended:
        say(f"{name}: accepted for '{each.type}': {each.detail}")
    for each in left:
        say(f"{name}: {each}")
    if not ended:
        say(f"{name} has nothing to accept")
