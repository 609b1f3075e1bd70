"""Where a topic begins and ends, and where each target stands in it, as an outsider sees that."""

import math
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, closing
from functools import cached_property
from typing import Any, Self

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from ...runtime import kafka
from ...runtime.errors import LanewayError
from ...runtime.reader import NO_END, Reader
from ..rules.steps import Position
from .topic import EventsTopic, OffsetMetadata, read_metadata, write_metadata

_TIMEOUT = kafka.REQUEST_TIMEOUT_SECONDS


class Offsets(EventsTopic):
    """Every method raises a LanewayError if Kafka does not answer."""

    _askers: dict[str, Consumer] | None = None

    def stay_connected(self) -> Self:
        """For a caller that asks often, since connecting costs more than asking. It must call `close`."""
        self._askers = {}
        return self

    def close(self) -> None:
        while self._askers:
            self._askers.popitem()[1].close()

    @cached_property
    def retention(self) -> float | None:
        """In seconds. None if the topic has no limit in time, or this user may not read it."""
        try:
            settings = kafka.topic_settings(self._admin, self.name)
        except KafkaException:
            return None
        limit = int(settings["retention.ms"]) if "delete" in settings["cleanup.policy"] else -1
        return limit / 1000 if limit >= 0 else None

    def ends(self, topic: kafka.Topic, stable: bool = False) -> dict[int, int]:
        """Past every record, or with `stable`, up to the first transaction that is still open.

        A relay deletes outbox rows once its commit is acknowledged, which is before the partitions learn of
        it. So the stable end can lie before an event that has already left the outbox.
        """
        latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
        level = IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED
        return self._list_offsets(range(topic.partitions), latest, isolation_level=level)

    def committed(self, target: str, topic: kafka.Topic) -> dict[int, Position]:
        commits = self.commits(target, topic).items()
        return {n: Position(offset, metadata.ledger if metadata else 0) for n, (offset, metadata) in commits}

    def commits(self, target: str, topic: kafka.Topic) -> dict[int, tuple[int, OffsetMetadata | None]]:
        """Without the offsets that were committed in an earlier topic of this name."""
        commits = {}
        for found in self._fetch(self._config.group(target), topic):
            if found.offset >= 0:
                metadata = read_metadata(found.metadata)
                if metadata is None or metadata.topic == topic.id:
                    commits[found.partition] = found.offset, metadata
        return commits

    def members(self, target: str) -> int:
        group = self._config.group(target)
        answer = self._admin.describe_consumer_groups([group], request_timeout=_TIMEOUT)[group]
        return 0 if _no_group(answer) else len(self._result(answer).members)

    def move(self, target: str, topic: kafka.Topic, offsets: Mapping[int, int]) -> None:
        self.place(target, topic, {n: Position(offset, 0) for n, offset in offsets.items()})

    def place(self, target: str, topic: kafka.Topic, positions: Mapping[int, Position]) -> None:
        """Kafka itself refuses this while the group has members."""
        group = self._config.group(target)
        places = [
            TopicPartition(self.name, n, offset, write_metadata(topic.id, mark))
            for n, (offset, mark) in positions.items()
        ]
        request = ConsumerGroupTopicPartitions(group, places)
        [answer] = self._admin.alter_consumer_group_offsets([request], request_timeout=_TIMEOUT).values()
        for each in self._result(answer).topic_partitions:
            if each.error:
                raise LanewayError(
                    f"Kafka refused to move the offsets of the group {group}: {each.error.str()}; "
                    "stop the target's workers, and run this again"
                )

    def forget(self, target: str) -> None:
        """Delete the target's group. Kafka refuses that while it has members."""
        group = self._config.group(target)
        answer = self._admin.delete_consumer_groups([group], request_timeout=_TIMEOUT)[group]
        if not _no_group(answer):
            self._result(answer)

    def reader(self, follow: bool = False) -> Reader:
        """No target's group can have this name."""
        return Reader(self._config, self._config.group("_reader"), self.name, follow)

    def records(self, stretches: Mapping[int, range], deadline: float | None) -> Iterator[Any]:
        """Those at these offsets of these partitions. Without a deadline it waits for more, for ever."""
        with closing(self.reader(follow=deadline is None)) as reader:
            reader.begin(stretches)
            while reader.unread and time.monotonic() < (deadline or math.inf):
                yield from reader.page(100, 0.1)

    def first_records(self, offsets: Mapping[int, int]) -> list[Any]:
        """The record at each of these offsets or after it, where there is one."""
        deadline, found = time.monotonic() + _TIMEOUT, []
        with closing(self.reader()) as reader:
            reader.begin({n: range(offset, NO_END) for n, offset in offsets.items()})
            while reader.unread:
                if time.monotonic() > deadline:
                    raise LanewayError(
                        f"Kafka sends nothing from partition {min(reader.unread)} of {self.name}"
                    )
                for record in reader.page(1, 0.1):
                    reader.end(record.partition())
                    found.append(record)
        return found

    def _fetch(self, group: str, topic: kafka.Topic) -> list[TopicPartition]:
        asker = self._askers.pop(group, None) if self._askers else None
        with ExitStack() as leaving:
            asker = kafka.consumer(self._config, group) if asker is None else asker
            leaving.callback(asker.close)
            try:
                found = kafka.committed(
                    asker, [TopicPartition(self.name, n) for n in range(topic.partitions)]
                )
            except KafkaException as failure:
                raise kafka.unreachable(self._config, failure) from None
            if self._askers is not None:
                self._askers[group] = asker
                leaving.pop_all()
            return found

    def _result(self, answer: Future[Any]) -> Any:
        try:
            return answer.result()
        except KafkaException as error:
            raise kafka.unreachable(self._config, error) from None


def _no_group(answer: Future[Any]) -> bool:
    error = answer.exception()
    return isinstance(error, KafkaException) and error.args[0].code() == KafkaError.GROUP_ID_NOT_FOUND
