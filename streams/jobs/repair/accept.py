"""An operator ends doubts, and leaves the copy as it is."""

from collections.abc import Collection
from contextlib import closing

from ....outbox.capture.evidence import last_departure
from ....outbox.queries import schema_of
from ....schemas.config import Config
from ... import ledger as ledgers
from ...doubts import store
from ...doubts.fingerprint import Fingerprint, parts_of
from ...doubts.remedies import Shown, shown, waits_for
from ...doubts.survey import Survey
from .. import Jobs
from ..host import REPAIR

_KEEP = f"""
    UPDATE copies SET decided = greatest(decided, %s), kept = %s, kept_below = greatest(kept_below, %s)
    WHERE {store.OF_TARGET} AND type = %s
"""


def accept(
    config: Config, target: str, type: str | None, causes: Collection[str]
) -> tuple[list[Shown], list[Shown]]:
    """Returns the doubts that it ended, and those that remain.

    Without `causes` it leaves those that a repair will end: nobody means to accept a loss along with a
    change.
    """
    with Jobs(config) as jobs, closing(ledgers.connect(config)) as ledger:
        source = jobs.source
        Survey(config, source, ledger).look([target], mend=True)
        Fingerprint(config, target, parts_of(config, target)).settle(source, ledger)
        doubts = store.read_doubts(ledger, config, [target])
        ended = [
            doubt
            for doubt in doubts
            if doubt.type == (type or doubt.type).lower()
            and not doubt.blocks
            and (
                doubt.cause in causes if causes else doubt.cause == store.SETTINGS or waits_for(config, doubt)
            )
        ]
        with ledger.transaction():
            for doubt in ended:
                store.end(ledger, config, doubt)
                if doubt.cause in store.KEEPING:
                    decided = doubt.facts.get("decided") or last_departure(source, config, doubt.type)
                    kept = [decided, doubt.facts.get("kept"), doubt.facts.get("below", 0)]
                    ledger.execute(_KEEP, [*kept, config.name, target, doubt.type])
        left = store.read_doubts(ledger, config, [target])
        if all(doubt.lasting for doubt in left):
            query = f"SELECT id FROM {schema_of(config)}.jobs WHERE state = 'active' AND starts_with(id, %s)"
            for (id,) in source.execute(query, [f"{REPAIR}{target.lower()}:"]).fetchall():
                jobs.cancel(id)
        return shown(config, ended), shown(config, left)
