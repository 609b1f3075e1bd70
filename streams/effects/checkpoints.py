"""The ledger as the life cycle uses it. What is asked during one commit goes into the next, as a group."""

import asyncio
import re
from collections.abc import Callable, Collection, Sequence
from datetime import timedelta
from decimal import Decimal
from itertools import islice, product
from typing import Any

import msgspec
import psycopg
import structlog

from ...runtime.backoff import Backoff
from ...runtime.errors import LanewayError, describe
from ...schemas.config import Config
from ...schemas.events.event import Event, KeyValue
from ...schemas.events.wire import cause_of, key_text, record_id, record_parts, subject_of
from ...sinks.base import Unavailable
from ...sinks.effect_options import EffectOptions
from .. import ledger
from ..ledger.stored import lane_digest, record_digest
from .steps import Begin, Finish, Permit, Receipt

FIRST_DELAY, MAX_DELAY = 0.05, 2.0
#: The fields of a key for which both spellings are tried.
MAX_RETYPED = 4
_NUMBER = re.compile(r"0|-?[1-9][0-9]*|-?(0|[1-9][0-9]*)\.[0-9]*[1-9]")
_ANSWERS: dict[type, msgspec.json.Decoder[Any]] = {
    Begin: msgspec.json.Decoder(Permit),
    Finish: msgspec.json.Decoder(Receipt),
}
log = structlog.get_logger()


class EffectLedger:
    def __init__(
        self, config: Config, target: str, target_id: int, options: EffectOptions, lease: float
    ) -> None:
        self._name, self._target = target, target_id
        # A function may write through a connection of its own, where we cannot tell its events from others.
        write_back = {type(None): "never", str: "changes", dict: "always"}[type(options.write_back)]
        times = timedelta(seconds=lease), timedelta(seconds=options.max_wait)
        self._terms = (*times, write_back, options.outcomes_topic is not None)
        self._pool = ledger.lanes_pool(config)
        self._tables = {name for name, settings in config.types.items() if settings.table}

    def commit(self, steps: Sequence[Begin | Finish], hooks: Sequence[Callable[[], None]] = ()) -> list[Any]:
        """Raises `Unavailable`, after which all the steps may or may not have been taken.

        The hooks are called once it has a connection, just before the steps go out.
        """
        rows = msgspec.json.encode([_row(n, step, self._tables) for n, step in enumerate(steps)]).decode()
        query = "SELECT n, answer::text FROM effect_steps(%s, %s, %s, %s, %s, %s)"
        try:
            with self._pool.borrow(self._name) as connection:
                for hook in hooks:
                    hook()
                answers = sorted(connection.alone(query, [self._target, rows, *self._terms]))
        except (psycopg.Error, LanewayError) as error:
            cause = error.diag.message_primary if isinstance(error, psycopg.Error) else None
            raise Unavailable(f"the ledger is unavailable: {describe(cause or error)}") from None
        return [_ANSWERS[type(step)].decode(text) for step, (_, text) in zip(steps, answers, strict=True)]

    def close(self) -> None:
        self._pool.close()


def _row(n: int, step: Begin | Finish, tables: Collection[str]) -> dict[str, Any]:
    event = step.event
    row: dict[str, Any] = {"n": n, "record": record_digest(event.record), "token": step.token}
    row |= {"version": event.version, "partition": event.partition}
    if cause := cause_of(event.id):
        row["echo"] = -cause
    if isinstance(step, Finish):
        return row | dict(zip(Finish._fields[2:], step[2:], strict=True))
    kind, tenant, subject = record_parts(event.record)
    row |= {"kind": "begin", "epoch": step.claim.epoch, "mark": step.claim.mark, "deletes": event.deleted}
    row |= {"type": kind, "subject": subject, "tenant": tenant or ""}
    if event.type in tables and (twins := _twins(event)):
        row["twins"] = twins
    if step.needs:
        row["lane"] = lane_digest(event.lane)
        row["needs"] = [{"target": each.target, "record": record_digest(each.record)} for each in step.needs]
    return row


def _twins(event: Event) -> list[str]:
    """The record's digests from before a column of its key was changed between a number and a text."""
    spellings: list[list[KeyValue]] = [[value] for value in event.key.values()]
    for its in spellings[:MAX_RETYPED]:
        if not isinstance(its[0], str):
            its.append(key_text(its[0]))
        elif _NUMBER.fullmatch(its[0]):
            its.append(Decimal(its[0]))
    keys = (dict(zip(event.key, values, strict=True)) for values in islice(product(*spellings), 1, None))
    return [record_digest(record_id(event.type, event.tenant, subject_of(key))) for key in keys]


class GroupCommit:
    def __init__(self, effect_ledger: EffectLedger) -> None:
        self._ledger = effect_ledger
        self._queue: list[tuple[Begin | Finish, asyncio.Future[Any]]] = []
        self._hooks: list[Callable[[], None]] = []
        self._asked = asyncio.Event()

    def ask(self, step: Begin | Finish, going_out: Callable[[], None] | None = None) -> asyncio.Future[Any]:
        if going_out:
            self._hooks.append(going_out)
        answer = asyncio.get_running_loop().create_future()
        self._queue.append((step, answer))
        self._asked.set()
        return answer

    async def serve(self) -> None:
        backoff = Backoff(FIRST_DELAY, MAX_DELAY)
        while await self._asked.wait():
            group, self._queue = self._queue, []
            hooks, self._hooks = self._hooks, []
            self._asked.clear()
            try:
                answers = await asyncio.to_thread(self._ledger.commit, [step for step, _ in group], hooks)
            except Unavailable as outage:
                if not backoff.last:
                    log.warning("results wait for the ledger", reason=str(outage))
                for step, answer in group:
                    if isinstance(step, Begin):
                        _tell(answer, outage)
                    else:
                        self._queue.append((step, answer))
                        self._asked.set()
                await asyncio.sleep(backoff.next())
            else:
                backoff.reset()
                for (_, answer), value in zip(group, answers, strict=True):
                    _tell(answer, value)


def _tell(answer: asyncio.Future[Any], value: object) -> None:
    if not answer.cancelled():
        answer.set_result(value)
