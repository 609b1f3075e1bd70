"""Keeps an erased record's earlier events from the targets that read the topic after the erasure."""

from collections.abc import Sequence
from contextlib import closing

from ...schemas.config import Config
from ...schemas.event import Event
from ...schemas.postgres import Connection
from ..rules.suspects import Suspects, lane_token
from . import connect
from .stored import record_digest


def note_erasure(ledger: Connection, config: Config, record: str, version: int) -> None:
    ledger.execute(
        "INSERT INTO erasures AS e VALUES (%s, %s, %s, %s) ON CONFLICT (deployment, record)"
        " DO UPDATE SET version = greatest(e.version, excluded.version), erased_at = now()",
        [config.name, record_digest(record), lane_token(record.encode()), version],
    )


def erased(ledger: Connection, config: Config, events: Sequence[Event]) -> list[Event]:
    """Those of them that came before an erasure of their record."""
    digests = [record_digest(event.record) for event in events]
    query = "SELECT record, version FROM erasures WHERE deployment = %s AND record = ANY (%s::uuid[])"
    rows = ledger.execute(query, [config.name, digests], prepare=False)
    below = {record.hex: version for record, version in rows}
    return [
        event for event, digest in zip(events, digests, strict=True) if event.version < below.get(digest, 0)
    ]


class Erasures:
    """A filter of them, as they stood when it was made. Events from after the last one pass at no cost."""

    def __init__(self, config: Config, ledger: Connection) -> None:
        self._config, self._records, self._last = config, Suspects(), 0
        query = "SELECT token, version FROM erasures WHERE deployment = %s"
        for token, version in ledger.cursor().stream(query, [config.name]):
            self._records.add([token])
            self._last = max(self._last, version)

    def __bool__(self) -> bool:
        return bool(self._last)

    def spared(self, events: list[Event]) -> list[Event]:
        last, has = self._last, self._records.has
        if suspects := [e for e in events if e.version < last and has(lane_token(e.record.encode()))]:
            with closing(connect(self._config, timeout=10)) as ledger:
                gone = set(map(id, erased(ledger, self._config, suspects)))
            return [event for event in events if id(event) not in gone]
        return events
