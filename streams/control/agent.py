"""The requeue agent. This is the only module that imports Faust, and only the child process imports it.

Faust commits past an event whose handler raised. So the agent takes one event at a time, retries inside
the loop, and commits only after the receipt is in Kafka. To give up it ends the process. Faust also drops
records around a rebalance, so every offset that it passes over is read again with the other client.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import UTC, datetime
from typing import Any, ClassVar

import aiokafka  # type: ignore[import-untyped]
import faust
import faust.auth
import structlog
from faust.transport.drivers import aiokafka as driver

from ...runtime.errors import LanewayError, describe
from ...schemas.config import Config
from .handler import answer
from .login import Tokens
from .security import Access, read_access
from .unanswered import Record, read_unanswered

LEAVE_SECONDS = 3.0
#: Faust asks for records every second or two. After this long its fetcher has died.
FETCH_SECONDS = 10.0
#: Records that Faust has known of for this long without delivering them are taken for dropped.
SWEEP_SECONDS = 3.0
log = structlog.get_logger()


class _Client(aiokafka.AIOKafkaConsumer):  # type: ignore[misc]
    """Faust has no setting for the isolation level, and would obey a command that was rolled back."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings | {"isolation_level": "read_committed"})


class _Consumer(driver.Consumer):
    fetched_at = 0.0
    #: The offset after the last command that was answered, by partition.
    answered: ClassVar[dict[Any, int]] = {}

    def getmany(self, timeout: float) -> Any:
        self.fetched_at = time.monotonic()
        return super().getmany(timeout)

    def _filter_tps_with_pending_acks(self, topics: Any = None) -> Any:
        """Faust also asks when it is stopped before it has a client, and so an assignment."""
        return iter(self.answered and self.answered.keys() & self.assignment())

    def _new_offset(self, tp: Any) -> int | None:
        """Faust acknowledges what it skips during a rebalance, even under `noack`. Never commit that."""
        super()._new_offset(tp)  # Lets it forget its acknowledgements.
        return self.answered[tp]


class _App(faust.App):
    class BootStrategy(faust.app.BootStrategy):
        enable_kafka_producer = False

    def _create_directories(self) -> None:
        """It has no tables, so it needs no data folder."""


def _credentials(access: Access) -> Any:
    if access.token:
        return faust.auth.OAuthCredentials(oauth_cb=Tokens(access.token), ssl_context=access.tls)
    if access.mechanism:
        return faust.SASLCredentials(
            username=access.username,
            password=access.password,
            mechanism=access.mechanism,
            ssl_context=access.tls,
        )
    return faust.SSLCredentials(access.tls) if access.tls else None


def _hush_outages() -> None:
    """Faust prints several tracebacks when it loses Kafka. `serve` reports that in one line."""

    def unexpected(error: BaseException | None) -> bool:
        return not isinstance(error, aiokafka.errors.KafkaError)

    def thread_ended(end: threading.ExceptHookArgs) -> None:
        if unexpected(end.exc_value):
            threading.__excepthook__(end)

    threading.excepthook = thread_ended
    # Whatever the error is, _App logs it too.
    driver.AIOKafkaConsumerThread.on_crash = lambda *_: None  # type: ignore[method-assign]
    for handler in logging.getLogger().handlers:
        handler.addFilter(lambda entry: not entry.exc_info or unexpected(entry.exc_info[1]))


def _make_app(config: Config) -> Any:
    # Faust offers no hook for either. This process runs nothing else.
    aiokafka.AIOKafkaConsumer, driver.Transport.Consumer = _Client, _Consumer
    access = read_access(config)
    return _App(
        config.group("_control"),  # No target's name starts with a sign.
        broker=[f"kafka://{server}" for server in access.servers],
        broker_credentials=_credentials(access),
        broker_client_id=config.kafka.get("client.id", f"laneway-{config.name}"),
        broker_session_timeout=access.session_timeout,
        broker_heartbeat_interval=min(1.0, access.session_timeout / 3),
        broker_rebalance_timeout=max(10.0, access.session_timeout),
        broker_request_timeout=max(10.0, access.session_timeout) + 5,
        broker_commit_interval=0.5,
        broker_max_poll_records=16,
        consumer_auto_offset_reset="earliest",
        stream_buffer_maxsize=16,
        stream_wait_empty=False,
        stream_recovery_delay=0,
        table_standby_replicas=0,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,
    )


def _sent_at(timestamp: float | None) -> datetime | None:
    """None unless the record's time is a plausible one."""
    return datetime.fromtimestamp(timestamp, UTC) if timestamp and 1e9 < timestamp < 1e11 else None


class _Desk:
    """Answers every command in order, whichever of them Faust delivers."""

    def __init__(self, app: Any, config: Config, stop: threading.Event) -> None:
        self._app, self._config, self._stop = app, config, stop
        self.turn = asyncio.Lock()
        self.failed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def requeue(self, stream: Any) -> None:
        async for event in stream.noack().events():
            message = event.message
            record = Record(message.offset, message.value or b"", message.timestamp)
            await self._take_turn(message.tp, record.offset, record)
            await stream.ack(event)

    async def sweep(self) -> None:
        """No later record reveals that the last ones were dropped."""
        while True:
            ends, answered = {}, dict(_Consumer.answered)
            for tp in self._owned():
                with suppress(AssertionError):  # aiokafka's word for a partition that was just taken away.
                    ends[tp] = self._app.consumer.highwater(tp) or 0
            await asyncio.sleep(SWEEP_SECONDS)
            if answered == _Consumer.answered and not self.turn.locked():
                for tp in ends.keys() & self._owned():
                    await self._take_turn(tp, ends[tp])

    def _owned(self) -> set[Any]:
        return set(self._app.consumer.assignment())

    async def _take_turn(self, tp: Any, end: int, record: Record | None = None) -> None:
        """Answer what lies before `end`, and then `record`."""
        async with self.turn:
            try:
                if _Consumer.answered.get(tp, 0) < end:
                    with closing(read_unanswered(self._config, tp.partition, end)) as missed:
                        while tp in self._owned() and (each := await asyncio.to_thread(next, missed, None)):
                            await self._answer(tp, each)
                # Otherwise a rebalance came between, and the partition's owner goes on from the commit.
                if record and _Consumer.answered.get(tp, 0) >= end:
                    await self._answer(tp, record)
            except Exception as error:
                self.failed.set_exception(error)
                await asyncio.Future()

    async def _answer(self, tp: Any, record: Record) -> None:
        if record.offset < _Consumer.answered.get(tp, 0):
            return
        if record.value is not None:
            arguments = (record.value, record.offset, _sent_at(record.timestamp))
            if not await asyncio.to_thread(answer, self._config, *arguments, self._stop):
                await asyncio.Future()  # The process is ending, and no later command may pass this one.
        _Consumer.answered[tp] = record.offset + 1


async def serve(config: Config, stop: threading.Event, beat: Callable[[], None]) -> None:
    """Answer commands until `stop`, calling `beat` while all is well. Raises if the process must end."""
    _hush_outages()
    app = _make_app(config)
    desk, sweeping = _Desk(app, config, stop), None
    topic = app.topic(config.admin_topic, key_serializer="raw", value_serializer="raw")
    app.agent(topic, name="requeue", concurrency=1)(desk.requeue)
    starting, active = asyncio.ensure_future(app.start()), None
    while not stop.is_set():
        for task in (desk.failed, sweeping):
            if task and task.done():
                task.result()
        # A crashed App raises nothing in its host, and its start() can hang.
        cause = app.crash_reason or (starting.exception() if starting.done() else None)
        if cause or app.crashed:
            raise LanewayError(f"Kafka at {config.kafka['bootstrap.servers']}: {describe(repr(cause))}")
        if starting.done() and not app.rebalancing:
            sweeping = sweeping or asyncio.ensure_future(desk.sweep())
            if active != (active := bool(app.consumer.assignment())):
                log.info("control agent is active" if active else "control agent stands by")
            # A command may take long, and fetching waits for it. Each of its calls has a timeout.
            if desk.turn.locked() or time.monotonic() - app.consumer.fetched_at < FETCH_SECONDS:
                beat()
        await asyncio.sleep(0.2)
    # Leaving the group spares the successor the session timeout.
    await asyncio.wait([asyncio.ensure_future(app.stop())], timeout=LEAVE_SECONDS)
