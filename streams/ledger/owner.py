"""The ledger as a partition's owner uses it. `rules.steps.Ledger` says what each call means."""

import os
import socket
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import psycopg

from ...runtime.errors import Halt, LanewayError
from ...runtime.postgres import complaint
from ...schemas.config import Config
from ...schemas.events.event import Event, unpack_headers
from ...schemas.events.wire import Decoder
from ..rules.observers import OBSERVERS
from ..rules.steps import Attempt, Claim, Fenced, Grant, Held, Interrupted, Standing, State
from ..rules.suspects import VERSION_MASK, lane_token
from . import connect, lanes_pool, stored

TOKEN_PAGE = 20_000
_FENCED = "LW100"
_TOKENS = (
    "SELECT id, token FROM lanes WHERE target_id + 0 = %s AND partition + 0 = ANY (%s) AND id > %s"
    f" ORDER BY id LIMIT {TOKEN_PAGE}",
    f"SELECT id, token # (coalesce(version, 0) & {VERSION_MASK}) FROM dead_letters WHERE target_id = %s"
    f" AND status = 'discarded' AND id > %s ORDER BY id LIMIT {TOKEN_PAGE}",
)
_FAILED_HEADS = """
    SELECT l.id, h.id, NULL::bigint, h.attempts, h.key, NULL::bytea, h.headers, l.partition, h.kafka_offset
    FROM lanes l CROSS JOIN LATERAL (SELECT * FROM held WHERE lane_id = l.id ORDER BY id LIMIT 1) h
    WHERE l.target_id + 0 = %s AND l.partition + 0 = ANY (%s) AND l.id > %s ORDER BY l.id LIMIT %s
"""
_OWNED = "SELECT 1 FROM owners JOIN targets t ON t.id = target_id WHERE (deployment, name) = (%s, %s) LIMIT 1"


class History(NamedTuple):
    """What the ledger remembers of a partition's earlier owners."""

    partition: int
    partition_count: int
    topic_id: str | None
    next_offset: int | None


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _claims(claims: Sequence[Claim]) -> str:
    return _json([claim._asdict() for claim in claims])


class OwnerLedger:
    def __init__(
        self, config: Config, target: str, topic_id: str, check: Callable[[History], None], heal: bool = True
    ) -> None:
        """`check` sees each partition as it is claimed, and may raise `Halt`."""
        self._config, self._name, self._topic_id, self._check = config, target, topic_id, check
        self._settings = config.target(target)
        self._heal = heal
        self._decoder = Decoder(self._settings.types, config.max_event_bytes)
        self._pool = lanes_pool(config)
        self._target, self._partitions = 0, config.partitions

    def claim(self, partitions: Sequence[int]) -> Mapping[int, Grant]:
        rows = self._query(
            "SELECT * FROM owner_claim(%s, %s, %s, %s, %s::integer[], %s)",
            *(self._config.name, self._name, self._heal, self._partitions),
            *(list(partitions), _worker()),
        )
        grants = {}
        for self._target, count, partition, epoch, writes, topic_id, next_offset in rows:
            self._check(History(partition, count, topic_id, next_offset))
            grants[partition] = Grant(epoch, writes)
        return grants

    def tokens(self, partitions: Sequence[int], after: Any) -> tuple[Sequence[int], Any]:
        source, last = after or (0, 0)
        # The discards of every partition: once more are added, a repeat of such an event lands in another.
        rows = self._query(_TOKENS[source], self._target, *([] if source else [list(partitions)]), last)
        following = (source, rows[-1][0]) if len(rows) == TOKEN_PAGE else None if source else (1, 0)
        return [token for _, token in rows], following

    def follow(self, claims: Sequence[Claim], events: Sequence[Event]) -> tuple[Sequence[int], Standing]:
        return self._hold(claims, events, {})

    def park(
        self, claims: Sequence[Claim], events: Sequence[Event], failed: Mapping[int, Attempt]
    ) -> Standing:
        return self._hold(claims, events, failed)[1]

    def due(self, claims: Sequence[Claim], max_events: int, max_bytes: int) -> Sequence[Held]:
        query = "SELECT * FROM owner_due(%s, %s, %s, %s)"
        return self._held(self._query(query, self._target, _claims(claims), max_events, max_bytes))

    def failed_heads(self, partitions: Sequence[int], after_lane: int, limit: int) -> Sequence[Held]:
        return self._held(self._query(_FAILED_HEADS, self._target, list(partitions), after_lane, limit))

    def settle(
        self,
        claims: Sequence[Claim],
        finished: Sequence[Held],
        overtaken: Sequence[tuple[int, int, int]],
        failed: Sequence[tuple[Held, Attempt]],
    ) -> Standing:
        failures = [
            {"lane": held.lane, "id": held.id, "healing": held.heals is not None, **attempt._asdict()}
            for held, attempt in failed
        ]
        return self._standing(
            "SELECT owner_settle(%s, %s, %s, %s, %s)",
            claims,
            _json([{"lane": held.lane, "id": held.id} for held in finished]),
            _json([{"lane": lane, "id": id, "version": version} for lane, id, version in overtaken]),
            _json(failures),
        )

    def report(
        self, claims: Sequence[Claim], state: State, detail: str | None, offsets: Mapping[int, int]
    ) -> Standing:
        query = "SELECT owner_report(%s, %s, %s, %s, %s, %s)"
        return self._standing(query, claims, state, detail, self._topic_id, _json(offsets))

    def largest(self) -> Sequence[tuple[str, int]]:
        query = "SELECT link_key, held FROM lanes WHERE target_id = %s ORDER BY held DESC LIMIT 3"
        return self._query(query, self._target)

    def close(self) -> None:
        self._pool.close()

    def _hold(
        self, claims: Sequence[Claim], events: Sequence[Event], failed: Mapping[int, Attempt]
    ) -> tuple[Sequence[int], Standing]:
        rows = [stored.row(event) | {"n": index} for index, event in enumerate(events)]
        for index, attempt in failed.items():
            rows[index] |= attempt._asdict()
        if failed:
            # Not only where `failed` points: records without a key are one lane in each partition.
            for (_, lane), row in {
                (e.partition, e.lane): r for e, r in zip(events, rows, strict=True)
            }.items():
                row |= {"link_key": stored.link_key_text(lane), "token": lane_token(lane)}
        query = "SELECT * FROM owner_hold(%s, %s, %s, %s)"
        [(taken, standing)] = self._query(query, self._target, _claims(claims), _json(rows), bool(failed))
        for observer in OBSERVERS:
            observer.parked(self._name, len(taken))
        return taken, msgspec.convert(standing, Standing, str_keys=True)

    def _standing(self, query: str, claims: Sequence[Claim], *arguments: object) -> Standing:
        [(standing,)] = self._query(query, self._target, _claims(claims), *arguments)
        return msgspec.convert(standing, Standing, str_keys=True)

    def _held(self, rows: list[Any]) -> list[Held]:
        decode, unpack = self._decoder.decode, unpack_headers
        return [
            Held(lane, id, heals, attempts, decode(key, value, unpack(headers), partition, offset))
            for lane, id, heals, attempts, key, value, headers, partition, offset in rows
        ]

    def _query(self, query: str, *arguments: object) -> list[Any]:
        try:
            with self._pool.borrow(self._name) as connection:
                return connection.alone(query, arguments)
        except psycopg.Error as error:
            if error.sqlstate == _FENCED:
                raise Fenced from None
            cause = complaint(error)
            raise Interrupted(f"the ledger is unavailable: {cause}") from None
        except Halt:  # A later release's format.
            raise
        except LanewayError as error:  # A restore takes the schema away for a while.
            raise Interrupted(f"the ledger is unavailable: {error}") from None


def _worker() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def record_halt(config: Config, target: str, reason: str, partitions: int | None = None) -> None:
    """Leave the reason where `laneway status` finds it. The next report of a running owner replaces it.

    Given the topic's `partitions`, it also does so for a target that halted before its first claim.
    """
    with connect(config, timeout=5) as connection:
        if partitions and not connection.execute(_OWNED, [config.name, target]).fetchone():
            claim = "SELECT FROM owner_claim(%s, %s, false, %s, '{0}', %s)"
            connection.execute(claim, [config.name, target, partitions, _worker()])
        connection.execute(
            "UPDATE owners SET state = 'halted', detail = %s, seen_at = now()"
            " WHERE target_id = (SELECT id FROM targets WHERE (deployment, name) = (%s, %s))",
            [reason, config.name, target],
        )
