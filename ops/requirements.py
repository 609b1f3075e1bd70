"""What Laneway needs of its servers, and whether the clients of every role can work with `[kafka]`."""

import asyncio
import secrets
import time
from contextlib import ExitStack, closing
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from ..outbox.capture.install import MIN_POSTGRES
from ..runtime import kafka, postgres
from ..runtime.errors import LanewayError, describe
from ..schemas.config import Config
from ..streams.control.security import read_access
from ..streams.lanes.feed import TUNING

MIN_KAFKA = "2.8"
#: A new classic group waits 3 s for more members, and the other kind is answered at a heartbeat, every 5 s.
JOIN_SECONDS = 12
_NO_TOPIC_ID = "A" * 22
_NO_PROTOCOL = "it needs Kafka 4.0 or later, so remove kafka.group.protocol or upgrade the brokers"
_FIXES = {
    KafkaError.INVALID_SESSION_TIMEOUT: "set kafka.session.timeout.ms within the brokers' limits",
    KafkaError.GROUP_AUTHORIZATION_FAILED: "allow this user to read the groups of this deployment",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "allow this user to read the topics of this deployment",
}


def require_ledger(config: Config) -> None:
    """The source is held to the same version when its tables are examined."""
    with postgres.connect(config.ledger_dsn, "init") as connection:
        if (found := connection.info.server_version // 10_000) < MIN_POSTGRES:
            raise LanewayError(
                f"the ledger's database runs Postgres {found}, and Laneway needs {MIN_POSTGRES} or later; "
                "upgrade the server"
            )


def require_topic_ids(config: Config) -> None:
    """Kafka does not tell its version, so this asks for what came with that one."""
    topic = kafka.describe_topic(config, kafka.admin(config), config.events_topic)
    if topic and topic.id == _NO_TOPIC_ID:
        raise LanewayError(
            "Kafka gives its topics no ids, so a topic that was deleted and created again would lose events "
            f"unnoticed; use Kafka {MIN_KAFKA} or later, with an inter.broker.protocol.version as high"
        )


def require_compression(config: Config) -> None:
    codec = kafka.compression(config.kafka)
    if kafka.is_event_hubs(config.kafka) and codec not in ("none", "gzip"):
        raise config.error("kafka.compression.type", f"Event Hubs refuses {codec}; remove this setting")


def try_kafka(config: Config) -> None:
    """Make each kind of client as a worker does, and join a group under each protocol that is in use."""
    require_compression(config)
    require_topic_ids(config)
    access = read_access(config)
    kafka.producer(config, {"message.timeout.ms": kafka.REQUEST_TIMEOUT_SECONDS * 1000})
    control = {"group.protocol": "classic", "session.timeout.ms": int(access.session_timeout * 1000)}
    with ExitStack() as leaving:
        members = [
            _Member(config, "a target", {}, TUNING, leaving),
            _Member(config, "the control agent", control | {"heartbeat.interval.ms": 500}, {}, leaving),
        ]
        if access.tls or access.mechanism:
            from ..streams.control.login import try_login

            asyncio.run(try_login(access))
        deadline = time.monotonic() + JOIN_SECONDS
        while members := [each for each in members if not each.has_joined()]:
            if time.monotonic() > deadline:
                raise members[-1].left_waiting()


class _Member:
    """Of a group of its own, which stores no offset, so that Kafka soon forgets it."""

    def __init__(
        self, config: Config, role: str, required: dict[str, Any], tuning: dict[str, Any], leaving: ExitStack
    ) -> None:
        self.role, self._joined = role, False
        self._protocol = kafka.group_protocol(config.kafka | required)
        group = config.group(f"_check.{secrets.token_hex(4)}")
        self._consumer = leaving.enter_context(closing(kafka.consumer(config, group, required, tuning)))
        self._consumer.subscribe([config.admin_topic], on_assign=self._on_assign)

    def has_joined(self) -> bool:
        try:
            message = self._consumer.poll(0.05)
            error = None if message is None else message.error()
        except KafkaException as failure:
            error = failure.args[0]
        if error is None or self._joined:
            return self._joined
        reason = describe(error.str())
        if self._protocol == "consumer" and "support" in reason.lower():
            fix = _NO_PROTOCOL
        else:
            fix = _FIXES.get(error.code(), "check the [kafka] settings")
        raise self._refusal(reason, fix)

    def left_waiting(self) -> LanewayError:
        """If a broker lacks the newer protocol, the client reports nothing and keeps asking."""
        fix = _NO_PROTOCOL if self._protocol == "consumer" else "check the brokers' load and logs"
        return self._refusal(f"no answer in {JOIN_SECONDS} s", fix)

    def _refusal(self, reason: str, fix: str) -> LanewayError:
        problem = f"{self.role} cannot join a group by the {self._protocol} protocol"
        return LanewayError(f"{problem}: {reason}; {fix}")

    def _on_assign(self, *_: object) -> None:
        self._joined = True
