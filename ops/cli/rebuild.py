"""`laneway rebuild`."""

import logging
from contextlib import closing
from functools import partial
from typing import Annotated

import typer

from ...runtime.errors import ConfigError
from . import job_output
from .jobs import Rate
from .options import Config, DryRun, Yes, agreed, audit, once, refusing, target_option, type_option
from .output import say


def rebuild(
    config: Config,
    target: Annotated[list[str], target_option("The target whose tables or indexes are replaced.")],
    types: Annotated[list[str] | None, type_option("Repeatable.", show_default="every type")] = None,
    like: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Define the new one as this table or index is.", show_default="the live one"
        ),
    ] = None,
    rate: Rate = None,
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Drop what an unfinished rebuild has made.")
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Fill a new table or index beside the live one, compare it, switch readers, and drop the former one."""
    from ...runtime.logs import configure_logging
    from ...sinks.registry import is_managed
    from ...streams.origins.tables import type_name
    from ..rebuild import Rebuild

    name = config.target_name(once("--target", target) or "")
    with refusing():
        chosen = [type_name(config, each, sources_too=True) for each in types or ()]
    if like and is_managed(config, name):
        raise ConfigError(f"'{name}' is managed, so its columns are the source's; leave out --like")
    configure_logging(logging.ERROR, plain=True)  # The successor's worker has nothing to tell a person.
    with closing(Rebuild(config, name, chosen)) as work:
        if cancel:
            if work.begun is None:
                say(f"{name} has no unfinished rebuild.")
            elif agreed([f"This drops the new destination of {name}, unless readers get it."], dry_run, True):
                work.end()
                say(f"The rebuild of {name} has ended.")
            return
        losses = [] if work.begun else work.losses()
        preview = f"This replaces the destination of {', '.join(work.live.types)} in {name}"
        preview += ". With the former one it drops:" if losses else ", and drops the former one."
        if not agreed([preview, *(f"  {it}" for it in losses)], dry_run, yes or not losses):
            return
        if work.begun and like:
            say(
                "This goes on with the destination that an earlier run made. For another, --cancel first.",
                err=True,
            )
        with job_output.progress() as watch:
            work.run(
                like, config.target(name).repair_rate if rate is None else rate, partial(say, err=True), watch
            )
    audit(config, "rebuild", target=name, types=work.live.types)
    say(f"{name} is rebuilt, and its readers get the new destination of {', '.join(work.live.types)}.")
