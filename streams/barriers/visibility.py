"""The barrier for one version, which neither another parked lane nor another open transaction holds up.

Versions are no watermark: a higher one may be everywhere while a lower one is uncommitted, or rolled back.
So a version counts only once it has been found, and "not found" is final only if the transactions that
could have taken it had ended before the outbox, and then the topic, were read.
"""

from collections.abc import Sequence

from ...outbox.relays.builtin.floor import OpenWriters
from ...runtime import kafka
from ...runtime.errors import ConfigError
from ...schemas.config import Config
from ..ledger.reports import read_reports, statement
from ..origins.end import in_outbox
from ..topics.search import Place, Search
from .barrier import Barrier, Obstacle, held_in, lost_writes

#: How long one look may search. The first is longer, so that even a wait of no time gets an answer.
FIRST_SEARCH_SECONDS, SEARCH_SECONDS = 5.0, 0.5


class Visibility(Barrier):
    """Passed when the version is applied, superseded or filtered."""

    def __init__(self, config: Config, targets: Sequence[str], version: int) -> None:
        if foreign := next(filter(config.source_of, targets), None):
            raise ConfigError(
                f"'{foreign}' reads a source, whose versions `publish` does not give; wait without --version"
            )
        super().__init__(config, targets)
        self._version = version
        self._search: Search | None = None
        #: The open transactions that may have taken the version, with their process ids.
        self._writers = OpenWriters(self._source, f"{self._schema}.versions")
        #: Set once the version can no longer arrive: if it is in the topic, it is before these offsets.
        self._last_ends: dict[int, int] | None = None
        #: The version's, once it has been found.
        self.type = ""
        #: Where the ledger was seen to hold it, which is proof enough for that target.
        self._parked_in: dict[str, int] = {}

    def look(self) -> list[Obstacle]:
        topic = self._offsets.topic()
        seconds = SEARCH_SECONDS if self._search else FIRST_SEARCH_SECONDS
        if self._search is None or self._search.topic != topic:
            search = Search(self._offsets, topic, self._version)
            if self._search:
                self._search.close()
            self._search, self._last_ends = search, None
        search = self._search
        missing = None if search.found else self._locate(search, seconds)
        return list(dict.fromkeys(self._each(lambda target: self._judge(target, search, missing))))

    def close(self) -> None:
        super().close()
        if self._search:
            self._search.close()

    def _locate(self, search: Search, seconds: float) -> Obstacle | None:
        """Why the version is not found in the topic, if it is not."""
        version, sequence = self._version, f"{self._schema}.versions"
        [(issued,)] = self._source.execute(f"SELECT last_value >= %s FROM {sequence}", [version]).fetchall()
        writers = self._writers.look() if issued else {}
        query = f"SELECT type FROM {self._schema}.outbox WHERE version = %s"
        queued = self._source.execute(query, [version]).fetchone()
        if queued:
            self.type = queued[0]
        ends = self._last_ends or self._offsets.ends(search.topic)
        if issued and not queued and not writers:
            self._last_ends = ends
        # Also while it is in the outbox: under Debezium a row stays there until the sweeper has seen it.
        starts = self._offsets.starts(ends)
        search.run(starts, ends, SEARCH_SECONDS if queued else seconds)
        if search.found:
            self.type = search.found.type
            return None
        if queued:
            return Obstacle(None, in_outbox(version))
        searched = search.covers(starts, ends)
        if not issued:  # Unless a foreign producer sent it.
            return Obstacle(None, f"version {version} was never issued by this database", final=searched)
        if not searched:
            where = f"the outbox or the last {search.records} records of {self._config.events_topic}"
            return Obstacle(None, f"version {version} is not in {where}; a longer --timeout searches on")
        if writers:
            pids = ", ".join(str(pid or "prepared") for pid in list(writers.values())[:5])
            return Obstacle(
                None,
                f"version {version} is not committed: its transaction is still open, or was rolled back "
                f"(Postgres processes with unfinished events: {pids})",
            )
        return self._gone(search.topic)

    def _gone(self, topic: kafka.Topic) -> Obstacle:
        query = f"SELECT 1 FROM {self._schema}.relayed WHERE topic_id <> %s LIMIT 1"
        trimmed = any(self._offsets.starts(range(topic.partitions)).values())
        if trimmed or self._source.execute(query, [topic.id]).fetchone():
            reason = (
                "was never committed, or is older than what Kafka has retained; for an old version, run "
                "`laneway wait` without --version"
            )
        else:
            reason = "was never committed: its transaction was rolled back, or it was never issued"
        return Obstacle(None, f"version {self._version} {reason}", final=True)

    def _judge(self, target: str, search: Search, missing: Obstacle | None) -> Obstacle | None:
        if self.type and self.type.lower() not in map(str.lower, self._config.target(target).types):
            return None
        committed = self._offsets.committed(target, search.topic)
        values = {"deployment": self._config.name, "target": target, "version": self._version}
        found = search.found or Place(-1, -1, "")
        values |= {"partition": found.partition, "offset": found.offset}
        if row := self._ledger.execute(statement("version_in_ledger"), values).fetchone():
            discarded, self._parked_in[target], *lane = row
            if discarded:
                reason = f"version {self._version} was discarded as dead letter {lane[1]}"
                return Obstacle(target, f"{reason}; write the record again", final=True)
            trouble = self._trouble(target, [self._parked_in[target]])
            return Obstacle(target, f"version {self._version} is {held_in(*lane)}{trouble}")
        if (partition := self._parked_in.get(target)) is None:
            if (place := search.found) is None:
                return missing
            partition = place.partition
            if lag := self._lag(target, committed, {partition: place.offset + 1}):
                return lag
            if self._offsets.starts([partition])[partition] > place.offset:  # A rewind may have jumped it.
                reason = f"retention removed version {self._version} before the target was seen to read it"
                return Obstacle(target, reason, final=True)
        return lost_writes(target, committed, read_reports(self._ledger, self._config, target), [partition])
