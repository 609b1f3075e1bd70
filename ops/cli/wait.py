"""`laneway wait`."""

from contextlib import closing
from typing import Annotated

import typer

from ...runtime.errors import redact
from .options import AsJson, ConfigPath, Targets, chosen_targets, load, say, say_json


def wait(
    context: typer.Context,
    version: Annotated[
        int | None,
        typer.Option(
            min=1, max=2**53 - 1, metavar="V", help="As `publish` returned it.", show_default="all so far"
        ),
    ] = None,
    targets: Targets = None,
    timeout: Annotated[float, typer.Option(min=0, metavar="SECONDS", help="0 looks once.")] = 30,
    as_json: AsJson = False,
    path: ConfigPath = None,
) -> None:
    """Wait until a version, or everything committed so far, is in the targets, and no copy is in doubt."""
    from ...streams.doubts.truth import Truth

    config = load(context, path)
    if not (chosen := chosen_targets(config, targets)):
        raise config.error("targets", "there is nothing to wait for; add a [targets.NAME] table")
    if version is not None and not targets:
        chosen = [each for each in chosen if config.source_of(each) is None] or chosen
    with closing(Truth(config, chosen, version)) as barrier:
        obstacles = barrier.wait(timeout)
    if as_json:
        listed = [{"target": target, "reason": redact(reason)} for target, reason, _ in obstacles]
        say_json({"reached": not obstacles, "targets": chosen, "obstacles": listed})
    for target, reason, _ in obstacles:
        say(f"{target}: {reason}" if target else reason, err=True)
    if obstacles:
        raise typer.Exit(1)
    if not as_json:
        what = "everything committed so far" if version is None else f"version {version}"
        typer.echo(f"{what} has reached {', '.join(chosen)}")
