"""Puts spooled rows on the events topic, for the forwarder and for a pull alike.

The relay's sender keeps lane order. This adds the search for a row that Kafka will never take.
"""

from collections.abc import Callable, Sequence

from confluent_kafka import KafkaError, KafkaException

from ...runtime import kafka
from ...runtime.errors import LanewayError
from ...schemas.config import Config
from ..relays.records import Record
from ..relays.sender import Sender

#: The only answers that are about a record. Any other is an outage, be it of rights, clocks or replicas.
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)


class Uplink:
    """Its methods raise a LanewayError for an outage, and can be called again afterwards."""

    def __init__(self, config: Config, name: str, while_waiting: Callable[[], None] = lambda: None) -> None:
        self._config, self._name, self._while_waiting = config, name, while_waiting
        self._admin = kafka.admin(config)
        self._sender: Sender | None = None
        self._topic_id = ""

    def send(self, records: Sequence[Record]) -> tuple[int, str | None]:
        """How many records from the start Kafka now has, and why it refuses the next, if it does.

        It takes at least one or refuses the first. Some of the others may have arrived too, in lane order.
        """
        count = len(records)
        while refusal := self._attempt(records[:count]):
            if count == 1:
                return 0, refusal
            # The broker blames a whole batch. Stop short of the likeliest culprit, or else halve.
            sizes = [len(record[1]) for record in records[:count]]
            largest = max(sizes)
            count = max(sizes.index(largest), 1) if largest * count > 2 * sum(sizes) else count // 2
        return count, None

    def serve(self) -> None:
        self._admin.poll(0)
        if self._sender:
            self._sender.serve()

    def close(self) -> None:
        if self._sender:
            self._sender.close()
            self._sender = None

    def _attempt(self, records: Sequence[Record]) -> str | None:
        config = self._config
        try:
            if self._sender is None:
                self._topic_id = self._topic()
                name = self._name if config.spool.transactions else None
                self._sender = Sender(config, self._while_waiting, name, config.spool.send_timeout)
            self._sender.send(records)
            if self._topic() != self._topic_id:
                raise LanewayError("the events topic was replaced during a send, which will be repeated")
        except BaseException as error:
            self.close()
            if not isinstance(error, KafkaException):
                raise
            if error.args[0].code() not in _TOO_LARGE:
                raise LanewayError(f"Kafka did not take the events: {kafka.reason(error)}") from None
            return (
                f"Kafka refuses its payload of {len(records[0][1])} bytes: {kafka.reason(error)}; "
                "raise max_event_bytes at the centre, and run `laneway init` there"
            )
        return None

    def _topic(self) -> str:
        config = self._config
        found = kafka.describe_topic(config, self._admin, config.events_topic)
        if found is None:
            raise LanewayError(
                f"the topic {config.events_topic} does not exist; run `laneway init` at the centre"
            )
        if found.partitions != config.partitions:
            raise LanewayError(
                f"the topic {config.events_topic} has {found.partitions} partitions and the configuration "
                f"says {config.partitions}, so a lane's events could pass each other; correct `partitions`"
            )
        return found.id
