"""Keeps an erased record's earlier events from the targets that read the topic after the erasure."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from ...runtime.postgres import Connection
from ...schemas.config import Config
from ...schemas.events.event import Event
from ...schemas.events.wire import record_parts
from ..rules.suspects import Suspects, lane_token
from . import connect
from .stored import record_digest

#: What an erasure is noted under, and a version or an offset to compare with its own.
Mark = tuple[str, int]


def note_erasure(ledger: Connection, config: Config, record: str, version: int) -> bool:
    """Whether that is news."""
    noted = ledger.execute(
        "INSERT INTO erasures AS e VALUES (%s, %s, %s, %s) ON CONFLICT (deployment, record)"
        " DO UPDATE SET version = excluded.version, erased_at = now() WHERE e.version < excluded.version",
        [config.name, record_digest(record), lane_token(record.encode()), version],
    )
    return noted.rowcount > 0


def purge_record(
    ledger: Connection, config: Config, record: str, below: int, actor: str, dry_run: bool = False
) -> list[Any]:
    """For each target: its name, the events, dead letters and results that go, and the calls in doubt."""
    values = [config.name, record_digest(record), *record_parts(record), below, actor, dry_run]
    return ledger.execute("SELECT * FROM erase_record(%s, %s, %s, %s, %s, %s, %s, %s)", values).fetchall()


def noted_as(config: Config, event: Event) -> str:
    """A source's versions of one kind say nothing about those of another."""
    source = config.sources.get(event.type)
    return f"{event.record}\n{source.version}" if source else event.record


def erased(ledger: Connection, config: Config, events: Sequence[Event]) -> list[Event]:
    """Those of them that came before an erasure of their record."""
    marks = [(noted_as(config, event), event.version) for event in events]
    gone = _covered(ledger, config, marks)
    return [event for event, mark in zip(events, marks, strict=True) if mark in gone]


def _covered(ledger: Connection, config: Config, marks: Sequence[Mark]) -> set[Mark]:
    digests = [record_digest(name) for name, _ in marks]
    query = "SELECT record, version FROM erasures WHERE deployment = %s AND record = ANY (%s::uuid[])"
    rows = ledger.execute(query, [config.name, digests], prepare=False)
    below = {record.hex: version for record, version in rows}
    return {mark for mark, digest in zip(marks, digests, strict=True) if mark[1] < below.get(digest, 0)}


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

    def covered(self, marks: Sequence[Mark]) -> set[Mark]:
        last, has = self._last, self._records.has
        if suspects := [mark for mark in marks if mark[1] < last and has(lane_token(mark[0].encode()))]:
            with closing(connect(self._config, timeout=10)) as ledger:
                return _covered(ledger, self._config, suspects)
        return set()

    def spared(self, events: list[Event]) -> list[Event]:
        config, last = self._config, self._last
        if gone := self.covered([(noted_as(config, e), e.version) for e in events if e.version < last]):
            return [event for event in events if (noted_as(config, event), event.version) not in gone]
        return events
