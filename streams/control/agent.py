"""The requeue agent. This is the only module that imports Faust, and only the child process imports it.

Faust commits past an event whose handler raised. So the agent takes one event at a time, retries inside
the loop, and acknowledges only after the receipt is in Kafka. To give up it ends the process.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, ClassVar

import aiokafka  # type: ignore[import-untyped]
import faust
import faust.auth
import structlog
from faust.transport.drivers import aiokafka as driver

from ...schemas.config import Config
from ...schemas.errors import LanewayError, describe
from ...schemas.tokens import Token
from .handler import answer
from .security import Access, read_access

LEAVE_SECONDS = 3.0
#: Faust asks for records every second or two. After this long its fetcher has died.
FETCH_SECONDS = 10.0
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

    def _new_offset(self, tp: Any) -> int | None:
        """Faust acknowledges what it skips during a rebalance, even under `noack`. Never commit that."""
        acknowledged = super()._new_offset(tp)
        return min(acknowledged, self.answered[tp]) if acknowledged and tp in self.answered else None


class _App(faust.App):
    class BootStrategy(faust.app.BootStrategy):
        enable_kafka_producer = False

    def _create_directories(self) -> None:
        """It has no tables, so it needs no data folder."""


class _Tokens(aiokafka.abc.AbstractTokenProvider):  # type: ignore[misc]
    """It is asked at each new connection."""

    def __init__(self, fetch: Callable[[], Token]) -> None:
        self._fetch, self._extensions = fetch, dict[str, str]()

    async def token(self) -> str:
        token, _, _, self._extensions = await asyncio.to_thread(self._fetch)
        return token

    def extensions(self) -> dict[str, str]:
        return self._extensions


def _credentials(access: Access) -> Any:
    if access.token:
        return faust.auth.OAuthCredentials(oauth_cb=_Tokens(access.token), ssl_context=access.tls)
    if access.mechanism:
        return faust.SASLCredentials(
            username=access.username,
            password=access.password,
            mechanism=access.mechanism,
            ssl_context=access.tls,
        )
    return faust.SSLCredentials(access.tls) if access.tls else None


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


async def serve(config: Config, stop: threading.Event, beat: Callable[[], None]) -> None:
    """Answer commands until `stop`, calling `beat` while all is well. Raises if the process must end."""
    app = _make_app(config)
    failed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    busy = False

    async def requeue(stream: Any) -> None:
        nonlocal busy
        async for event in stream.noack().events():
            record, busy = event.message, True
            try:
                arguments = (record.value or b"", record.offset, _sent_at(record.timestamp))
                if await asyncio.to_thread(answer, config, *arguments, stop):
                    _Consumer.answered[record.tp], busy = record.offset + 1, False
                    await stream.ack(event)
                    continue
            except Exception as error:
                failed.set_exception(error)
            await asyncio.Future()  # Taking the next event would let Faust commit past this one.

    topic = app.topic(config.admin_topic, key_serializer="raw", value_serializer="raw")
    app.agent(topic, name="requeue", concurrency=1)(requeue)
    starting, active = asyncio.ensure_future(app.start()), None
    while not stop.is_set():
        if failed.done():
            failed.result()
        # A crashed App raises nothing in its host, and its start() can hang.
        cause = app.crash_reason or (starting.exception() if starting.done() else None)
        if cause or app.crashed:
            raise LanewayError(f"Kafka at {config.kafka['bootstrap.servers']}: {describe(repr(cause))}")
        if starting.done() and not app.rebalancing:
            if active != (active := bool(app.consumer.assignment())):
                log.info("control agent is active" if active else "control agent stands by")
            # A command may take long, and fetching waits for it. Each of its calls has a timeout.
            if busy or time.monotonic() - app.consumer.fetched_at < FETCH_SECONDS:
                beat()
        await asyncio.sleep(0.2)
    # Leaving the group spares the successor the session timeout.
    await asyncio.wait([asyncio.ensure_future(app.stop())], timeout=LEAVE_SECONDS)
