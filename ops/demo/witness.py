"""Reads the real servers. Whatever the demo claims, it has seen here."""

from contextlib import ExitStack, closing
from typing import Any

import redis
from psycopg.rows import dict_row

from ...runtime import kafka
from ...runtime.postgres import Connection
from ...runtime.reader import NO_END, Reader
from ...schemas.commands import Selection
from ...schemas.config import Config
from ...schemas.events.event import exact_json
from ...streams import ledger
from ...streams.ledger import dead_letters
from .comparison import Orders, Snapshot
from .shop import Change

_PARKED = "SELECT t.name, l.link_key, l.held FROM lanes l JOIN targets t ON t.id = l.target_id"


class Witness:
    def __init__(self, config: Config, source: Connection, reporting: Connection, redis_url: str) -> None:
        self._config, self._source, self._reporting = config, source, reporting
        with ExitStack() as cleanup:
            self._ledger = cleanup.enter_context(closing(ledger.connect(config)))
            self._redis: Any = cleanup.enter_context(redis.Redis.from_url(redis_url, socket_timeout=30))
            self._dlq = cleanup.enter_context(
                closing(Reader(config, config.group("_demo"), config.dlq_topic, follow=True))
            )
            self._dlq.begin({0: range(NO_END)})
            self.close = cleanup.pop_all().close

    def snapshot(self) -> Snapshot:
        keys = list(self._redis.scan_iter("order:*", count=1000))
        cache = {
            int(key.removeprefix(b"order:")): exact_json.decode(value)
            for key, value in zip(keys, self._redis.mget(keys), strict=True)
            if value is not None
        }
        return Snapshot(
            _rows(self._source, "TABLE orders"),
            {"cache": cache, "reporting": _rows(self._reporting, "TABLE order_view")},
            {(target, lane): held for target, lane, held in self._ledger.execute(_PARKED)},
        )

    def dead_letter(self) -> dead_letters.Row | None:
        return next(dead_letters.listing(self._config, self._ledger, Selection()), None)

    def dlq_record(self) -> tuple[dict[str, Any], dict[str, Any]] | None:
        """The headers and the payload of the DLQ topic's next record."""
        for record in self._dlq.page(1, 0.05):
            return dict(kafka.headers_of(record)), exact_json.decode(record.value() or b"{}")
        return None

    def history(self, customer: int) -> list[Change]:
        """The writes that the reporting table has taken, oldest first."""
        rows = self._reporting.execute(
            "SELECT id, status FROM history WHERE customer = %s ORDER BY n", [customer]
        )
        return [Change(*row) for row in rows]


def _rows(connection: Connection, query: str) -> Orders:
    with connection.cursor(row_factory=dict_row) as cursor:
        return {row["id"]: row for row in cursor.execute(query)}
