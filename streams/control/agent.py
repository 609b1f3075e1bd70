"""The requeue agent. This is the only module that imports Faust, and only the child process imports it.

Faust holds the agent's place in its group, and wakes it when a record arrives. But it delivers records that
were rolled back, drops others around a rebalance, and would commit past both those and one whose handler
raised. So the agent reads each command with the other client, retries inside the loop, and commits only after
the receipt is in Kafka. To give up it ends the process.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import aiokafka  # type: ignore[import-untyped]
import faust
import faust.auth
import structlog
from faust.transport.consumer import CONSUMER_FETCHING
from faust.transport.drivers.aiokafka import AIOKafkaConsumerThread

from ...runtime.errors import LanewayError, describe
from ...schemas.config import Config
from .handler import answer_unanswered
from .login import Tokens
from .security import Access, read_access

LEAVE_SECONDS, COMMIT_SECONDS = 3.0, 30.0
#: Faust asks for records every second or two. After this long its fetcher has died.
FETCH_SECONDS = 10.0
#: Between looks for the commands that Faust has woken nobody for.
SWEEP_SECONDS = 2.0
log = structlog.get_logger()


class _App(faust.App):
    class BootStrategy(faust.app.BootStrategy):
        enable_kafka_producer = False

    async def on_first_start(self) -> None:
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
    AIOKafkaConsumerThread.on_crash = lambda *_: None  # type: ignore[method-assign]
    for handler in logging.getLogger().handlers:
        handler.addFilter(lambda entry: not entry.exc_info or unexpected(entry.exc_info[1]))


def _make_app(config: Config) -> Any:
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


class _Desk:
    """Answers every command in order, whichever of them Faust delivers."""

    def __init__(self, app: Any, config: Config, stop: threading.Event) -> None:
        self._app, self._config, self._stop = app, config, stop
        self._arrived, self.busy = asyncio.Event(), False
        #: By partition: the offset that was last committed from here.
        self._committed: dict[Any, int] = {}
        # Without acknowledgements Faust commits nothing by itself.
        topic = app.topic(config.admin_topic, key_serializer="raw", value_serializer="raw", acks=False)
        app.agent(topic, name="requeue")(self._wake)

    async def work(self) -> None:
        while True:
            self._arrived.clear()
            for tp in list(self._app.consumer.assignment()):
                end = 0
                with suppress(AssertionError):  # aiokafka's word for a partition that was just taken away.
                    end = self._app.consumer.highwater(tp) or 0
                if self._committed.get(tp, 0) < end:
                    self.busy = True
                    await self._catch_up(tp, end)
                    self.busy = False
            with suppress(TimeoutError):
                await asyncio.wait_for(self._arrived.wait(), SWEEP_SECONDS)

    async def _wake(self, stream: Any) -> None:
        async for _ in stream:
            self._arrived.set()

    async def _catch_up(self, tp: Any, end: int) -> None:
        """If a rebalance comes between, the partition's owner goes on from the last commit."""
        consumer = self._app.consumer
        with closing(answer_unanswered(self._config, tp.partition, end, self._stop)) as offsets:
            while tp in consumer.assignment() and (offset := await asyncio.to_thread(next, offsets, 0)) > 0:
                try:
                    # Faust's public `commit` takes no offsets.
                    if not await asyncio.wait_for(consumer._commit({tp: offset}), COMMIT_SECONDS):
                        return
                except TimeoutError:
                    raise LanewayError(f"Kafka has confirmed no commit in {COMMIT_SECONDS:g} s") from None
                self._committed[tp] = offset


async def serve(config: Config, stop: threading.Event, beat: Callable[[], None]) -> None:
    """Answer commands until `stop`, calling `beat` while all is well. Raises if the process must end."""
    _hush_outages()
    app = _make_app(config)
    desk, working = _Desk(app, config, stop), None
    starting, active = asyncio.ensure_future(app.start()), None
    while not stop.is_set():
        # A crashed App raises nothing in its host, and its start() can hang.
        cause = app.crash_reason or (starting.exception() if starting.done() else None)
        if cause or app.crashed:
            raise LanewayError(f"Kafka at {config.kafka['bootstrap.servers']}: {describe(repr(cause))}")
        if working and working.done():
            working.result()
        if starting.done() and not app.rebalancing:
            working = working or asyncio.ensure_future(desk.work())
            if active != (active := bool(app.consumer.assignment())):
                log.info("control agent is active" if active else "control agent stands by")
            fetched_at = app.consumer.diag.last_transition.get(CONSUMER_FETCHING, 0)
            # A command may take long, and is not cut short. Each of its calls has a timeout.
            if desk.busy or time.monotonic() - fetched_at < FETCH_SECONDS:
                beat()
        await asyncio.sleep(0.2)
    # Leaving the group spares the successor the session timeout.
    await asyncio.wait([asyncio.ensure_future(app.stop())], timeout=LEAVE_SECONDS)
