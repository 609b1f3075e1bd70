"""Produces to one topic, and tells a record's own faults from those of the cluster."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType  # type: ignore[attr-defined]

from ...runtime.errors import describe
from ...runtime.kafka import REQUEST_TIMEOUT_SECONDS, Producer, compression
from ...schemas.events.event import Headers
from ..base import Failure, Reject, SinkContext, Unavailable

#: A key, a value and headers.
Record = tuple[bytes, bytes | None, Headers]
_BATCH_BYTES = 1_000_000
_TOO_LARGE = ("oversized", "raise the topic's max.message.bytes, or leave out fields")
_INVALID = ("invalid_record", "the broker's validation refuses it, and its log says why")
#: A broker gives these to every record that shared a batch with the one at fault.
_FAULTS = {
    KafkaError.MSG_SIZE_TOO_LARGE: _TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE: ("oversized", "raise the topic's segment.bytes"),
    KafkaError.INVALID_RECORD: _INVALID,
    KafkaError._INVALID_DIFFERENT_RECORD: _INVALID,
}
_MISSING = ("missing_topic", "create it, or correct the target's topic")
_DENIED = ("permission_denied", "allow the user to describe and write the topic")
_LOGIN = ("authentication", "correct the sasl and ssl properties")
_UNREACHABLE = ("unreachable", "check that it runs, and bootstrap.servers")
_OUTAGES = {
    KafkaError.UNKNOWN_TOPIC_OR_PART: _MISSING,
    KafkaError._UNKNOWN_TOPIC: _MISSING,
    KafkaError._UNKNOWN_PARTITION: _MISSING,
    KafkaError.TOPIC_AUTHORIZATION_FAILED: _DENIED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: _DENIED,
    KafkaError._AUTHENTICATION: _LOGIN,
    KafkaError._SSL: _LOGIN,
    KafkaError._TRANSPORT: _UNREACHABLE,
    KafkaError._TIMED_OUT: _UNREACHABLE,
    KafkaError._INVALID_ARG: ("configuration", "correct that property"),
    # The client retries for want of a leader, replicas or disk, and then reports only this.
    KafkaError._MSG_TIMED_OUT: (
        "timeout",
        "check the brokers and their replicas, or raise the target's timeout",
    ),
}


class Topic:
    def __init__(self, name: str, properties: Mapping[str, Any], context: SinkContext) -> None:
        self.name, self._properties, self._timeout, self._once = (
            name,
            properties,
            context.timeout,
            context.once,
        )
        self.policy: list[str] | None = None
        """Its cleanup.policy once it is open, if the user may know."""
        self._producer: Producer | None = None
        self._errors = context.once("errors", dict[bytes, KafkaError])

    def open(self) -> None:
        try:
            settings = self._settings()
            batch_bytes = min(int(settings.get("max.message.bytes", _BATCH_BYTES)), _BATCH_BYTES)
            self._producer = self._once(batch_bytes, lambda: Producer(self._producing(batch_bytes)))
        except KafkaException as error:
            raise self._outage(error.args[0]) from None
        self.policy = settings["cleanup.policy"].replace(" ", "").split(",") if settings else None

    def close(self) -> None:
        if self._producer is not None:
            self._producer.purge()  # A record that landed late would stand behind its successors.
            self._producer = None

    def send(self, records: Sequence[Record]) -> dict[bytes, Failure]:
        """The failures, by key. The keys are distinct, and the records may land in any order."""
        errors = self._attempt(records)
        if causes := [error for error in errors.values() if error.code() not in _FAULTS]:
            outage = self._outage(causes[0])
            if len(errors) == len(records):
                raise outage
            return dict.fromkeys(errors, outage)
        if errors and len(records) == 1:
            ((key, error),) = errors.items()
            code, fix = _FAULTS[error.code()]
            return {key: Reject(f"the topic {self.name} refuses the event: {error.str()}; {fix}", code=code)}
        # Halving the whole batch, as the runtime would, would repeat the records that Kafka has taken.
        suspects = [record for record in records if record[0] in errors] if errors else []
        half = len(suspects) // 2
        return {
            k: v for part in (suspects[:half], suspects[half:]) if part for k, v in self.send(part).items()
        }

    def _attempt(self, records: Sequence[Record]) -> dict[bytes, KafkaError]:
        assert self._producer is not None
        produce, name, errors = self._producer.produce, self.name, self._errors
        errors.clear()
        try:
            for key, value, headers in records:
                try:
                    # Any partition, the default callback, the time of now. A keyword would cost half more.
                    produce(name, value, key, -1, None, None, 0, headers)  # type: ignore[arg-type]
                except KafkaException as error:
                    errors[key] = error.args[0]
            if self._producer.flush(self._timeout):
                raise self._outage(KafkaError(KafkaError._MSG_TIMED_OUT))
        except KafkaException as error:  # A fatal error of the producer.
            raise self._outage(error.args[0]) from None
        return dict(errors)

    def _settings(self) -> dict[str, str]:
        """Checks that the topic is there. Returns nothing where the user may not read its settings."""
        problems: list[KafkaError] = []
        properties: dict[str, Any] = {**self._common(), "error_cb": problems.append}
        admin = AdminClient(properties)
        seconds = min(self._timeout / 3, REQUEST_TIMEOUT_SECONDS)
        try:
            missing = admin.list_topics(self.name, seconds).topics[self.name].error
        except KafkaException as error:
            admin.poll(0)  # A refused login shows only here. The request just times out.
            logins = (problem for problem in problems if _OUTAGES.get(problem.code()) is _LOGIN)
            raise self._outage(next(logins, error.args[0])) from None
        if missing:
            raise self._outage(missing)
        resource = ConfigResource(ResourceType.TOPIC, self.name)
        try:
            found = admin.describe_configs([resource], request_timeout=seconds)[resource].result()
        except KafkaException as error:
            if _OUTAGES.get(error.args[0].code()) is _DENIED:
                return {}
            raise
        return {name: entry.value for name, entry in found.items()}

    def _common(self) -> dict[str, Any]:
        own = {"allow.auto.create.topics": False, "logger": logging.getLogger("laneway.librdkafka")}
        given = {key: value for key, value in self._properties.items() if key != "transactional.id"}
        return {"enable.metrics.push": False, **given, **own}

    def _producing(self, batch_bytes: int) -> dict[str, Any]:
        errors = self._errors  # Not through self: a cycle would keep the client's threads until a collection.

        def failed(error: KafkaError, message: Message) -> None:
            errors[message.key() or b""] = error

        return {
            "compression.type": compression(self._properties),
            "batch.size": batch_bytes,
            **self._common(),
            "partitioner": "murmur2_random",  # Java's, and that of the events topic.
            "enable.idempotence": True,
            "acks": "all",
            "message.max.bytes": 1_000_000_000,  # The topic's limit decides, after compression.
            "message.timeout.ms": max(int(self._timeout * 800), 10),
            "queue.buffering.max.messages": 0,  # No limit: the batch is the bound.
            "queue.buffering.max.kbytes": 2**31 - 1,
            "delivery.report.only.error": True,
            "on_delivery": failed,
        }

    def _outage(self, error: KafkaError) -> Unavailable:
        servers = self._properties.get("bootstrap.servers")
        problem = f"cannot write to the topic {self.name} at {servers}: {describe(error.str())}"
        if error.code() in _OUTAGES:
            code, fix = _OUTAGES[error.code()]
            return Unavailable(f"{problem}; {fix}", code=code)
        return Unavailable(problem)
