"""What ends each doubt, in words for an operator."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

from ...runtime.errors import ConfigError
from ...schemas.config import Config
from ...sinks.reading import Readable
from ...sinks.registry import is_effect, sink_class
from ...sinks.shaping.sink import backend_of
from ..origins.sinks import sinks_of
from .store import BEARABLE, SETTINGS, Doubt, types_of


@dataclass(frozen=True)
class Shown:
    """A doubt as `laneway status --json` gives it."""

    type: str
    cause: str
    detail: str
    remedy: str
    needs_operator: bool
    job: str | None
    opened_at: str | None

    def __str__(self) -> str:
        return f"'{self.type}' is in doubt: {self.detail}; {self.remedy}"


def compares(config: Config, target: str) -> bool:
    """Whether its sink can read its records back. A process that lacks the sink's package assumes so."""
    with suppress(ConfigError):
        return issubclass(sink_class(config, target), Readable)
    return True


def holds_copy(config: Config, target: str) -> bool:
    """Unlike `compares`, it also asks whether the sink's options leave anything to read."""
    if is_effect(config, target) or not compares(config, target):
        return False
    with suppress(ConfigError):
        return cast(Readable, backend_of(sinks_of(config, target)())).stores
    return True


def command(config: Config, verb: str, target: str, type: str, *options: str) -> str:
    words = ["laneway", verb, "--target", target, "--type", types_of(config, target)[type], *options]
    return f"`{' '.join(words)}`"


def skips_rows(config: Config, target: str, type: str) -> bool:
    """Whether the target passes over the snapshots that a backfill of this type would send."""
    settings = config.target(target)
    return settings.selects and "snapshot" not in (settings.on or ()) and bool(config.all_types[type].table)


def repair_or_accept(config: Config, target: str, type: str) -> str:
    if skips_rows(config, target, types_of(config, target)[type]):
        return (
            f"it takes no snapshots to make up for that; {command(config, 'accept', target, type)} ends this"
        )
    repair = f"{command(config, 'backfill', target, type)} sends every record again"
    if compares(config, target):
        repair = f"{command(config, 'verify', target, type, '--repair')} repairs it"
    return f"{repair}, and {command(config, 'accept', target, type)} leaves it as it is"


def waits_for(config: Config, doubt: Doubt) -> str | None:
    """What an operator must do. None if a repair starts by itself."""
    target, on_change = doubt.target, config.target(doubt.target).on_change
    if doubt.lasting:
        accept = command(config, "accept", target, doubt.type)
        return (
            f"do that, or bear it with {accept}" if doubt.cause in BEARABLE else "it lasts until that is done"
        )
    if doubt.needs:
        return doubt.needs
    fills = not is_effect(config, target) and not skips_rows(
        config, target, types_of(config, target)[doubt.type]
    )
    if doubt.cause == SETTINGS and on_change == "backfill" and fills:
        return None
    if (doubt.cause == SETTINGS and on_change == "report") or not compares(config, target):
        return repair_or_accept(config, target, doubt.type)
    return None


def shown(config: Config, doubts: Iterable[Doubt]) -> list[Shown]:
    found = []
    for doubt in doubts:
        needs = waits_for(config, doubt)
        repair = f"the job {doubt.repair} repairs it" if doubt.repair else "a worker of the target repairs it"
        type, job = types_of(config, doubt.target)[doubt.type], None if needs else doubt.repair
        if first := doubt.facts.get("job"):
            needs, job, repair = None, first, f"the job {first} of the control role sends them"
        found.append(
            Shown(
                type,
                doubt.cause,
                doubt.detail,
                needs or repair,
                bool(needs),
                job,
                doubt.opened_at.isoformat(),
            )
        )
    return found
