"""One version as a barrier's goal, which neither another parked lane nor another open transaction holds up.

Versions are no watermark: a higher one may be everywhere while a lower one is uncommitted, or rolled back.
So a version counts only once it has been found, and "not found" is final only if the transactions that
could have taken it had ended before the outbox, and then the topic, were read.

Under the WAL relay the number is a receipt: that of an outbox row, or a signal from `last_version()`.
"""

from collections.abc import Callable

from ...outbox.relays.builtin.floor import OpenWriters
from ...outbox.relays.wal import signals
from ...runtime.kafka import Topic
from ...runtime.postgres import Connection
from ..origins.end import in_outbox
from ..topics.offsets import Offsets
from ..topics.search import Search

#: How long one look may search. The first is longer, so that even a wait of no time gets an answer.
FIRST_SEARCH_SECONDS, SEARCH_SECONDS = 5.0, 0.5


class Version:
    def __init__(self, number: int, schema: str) -> None:
        self.number = number
        #: The event's version, once that is known.
        self.version: int | None = None
        #: Whether it is a signal after no event of its own transaction, which stands for all before it.
        self.is_everything = False
        self.search: Search | None = None
        #: Its type, once it has been found.
        self.type = ""
        #: Whether the last look showed that it will never be found.
        self.gone = False
        #: By target: the partition in which the ledger was seen to hold it, which is proof enough there.
        self.parked_in: dict[str, int] = {}
        #: The open transactions that may have taken it, with their process ids.
        self._writers = OpenWriters(f"{schema}.versions")
        #: Set once it can no longer arrive: if it is in the topic, it is before these offsets.
        self._last_ends: dict[int, int] | None = None

    def close(self) -> None:
        if self.search:
            self.search.close()

    def locate(
        self, source: Callable[[], Connection], schema: str, offsets: Offsets, topic: Topic
    ) -> str | None:
        """Why it is not found in the topic. Once it is, `search` says where."""
        version, seconds = self.number, SEARCH_SECONDS if self.search else FIRST_SEARCH_SECONDS
        if self.search is None:
            query = f"SELECT receipts @> %s::bigint FROM {schema}.relay"
            self.version = None if source().execute(query, [version]).fetchall()[0][0] else version
        if (search := self.search) is None or search.topic != topic:
            search = Search(offsets, topic, self.version or version, self.version is None)
            self.close()
            self.search, self._last_ends = search, None
        self.gone = False
        if search.found:
            return None
        [(issued,)] = source().execute(f"SELECT last_value >= %s FROM {schema}.versions", [version])
        writers = self._writers.look(source()) if issued else {}
        if self.version is None and (
            reply := signals.reply(source(), schema, version, signals.PROMPT_SECONDS)
        ):
            if reply.version is None or reply.last is None:
                self.is_everything = reply.version is not None
                return signals.BEHIND
            self.close()
            self.version, self._last_ends = reply.last, None
            search = self.search = Search(offsets, topic, reply.last, False)
        queued = (
            source().execute(f"SELECT type FROM {schema}.outbox WHERE version = %s", [version]).fetchone()
        )
        if queued:
            self.type = queued[0]
        ends = self._last_ends or offsets.ends(topic)
        if issued and not queued and not writers:
            self._last_ends = ends
        # Also while it is in the outbox: under Debezium a row stays there until the sweeper has seen it.
        starts = offsets.starts(ends)
        if found := search.run(starts, ends, SEARCH_SECONDS if queued else seconds):
            self.type, self.version = found.type, found.version
            return None
        if queued:
            return in_outbox(version)
        searched = search.covers(starts, ends)
        self.gone = searched and not writers
        if not issued:  # Unless a foreign producer sent it.
            return f"version {version} was never issued by this database"
        if not searched:
            where = f"the outbox or the last {search.records} records of {offsets.name}"
            return f"version {version} is not in {where}; a longer --timeout searches on"
        if writers:
            pids = ", ".join(str(pid or "prepared") for pid in list(writers.values())[:5])
            return (
                f"version {version} is not committed: its transaction is still open, or was rolled back "
                f"(Postgres processes with unfinished events: {pids})"
            )
        former_topic = f"SELECT 1 FROM {schema}.relayed WHERE topic_id <> %s LIMIT 1"
        if self.version is None:
            return (
                f"version {version} was never committed, or is older than what Kafka has retained or than "
                "an hour; for an old version, run `laneway wait` without --version"
            )
        if any(offsets.starts(ends).values()) or source().execute(former_topic, [topic.id]).fetchone():
            return (
                f"version {version} was never committed, or is older than what Kafka has retained; for an "
                "old version, run `laneway wait` without --version"
            )
        return (
            f"version {version} was never committed: its transaction was rolled back, or it was never issued"
        )
