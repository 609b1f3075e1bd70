"""The DLQ topic, and the real publisher's page between it and the ledger."""

from contextlib import suppress
from types import SimpleNamespace

from confluent_kafka import KafkaError, KafkaException

from laneway.runtime.deadlines import DELIVERY_SECONDS
from laneway.streams.lanes.dlq import publish_page
from tests.simulator.truth import Broken

CONFIG = SimpleNamespace(dlq_topic="dlq", events_topic="events", kafka={})
TIMED_OUT, TOO_LARGE = KafkaError(KafkaError._MSG_TIMED_OUT), KafkaError(KafkaError.MSG_SIZE_TOO_LARGE)


class _Crash(Exception):
    pass


class DlqTopic:
    """It is also the producer."""

    def __init__(self, world):
        self.world, self.down = world, False
        self.records, self._queue = {}, []  # by dead letter

    def publish(self):
        """A fault: the topic may go or return, and a publisher takes a page."""
        self.down = self.world.chance(0.3)
        with suppress(_Crash, KafkaException):
            publish_page(CONFIG, self._lease, self, self._mark)
        self._queue.clear()

    def check_drained(self):
        self.down = False
        self.world.tick(DELIVERY_SECONDS + 6)
        while publish_page(CONFIG, self._lease, self, self._mark):
            pass
        for id, version in self.world.ledger.letter_versions().items():
            whole = self.world.truth.events[version].payload
            if self.records.get(id) != (b"" if _too_large(id) else whole):
                raise Broken(f"the dead letter of v{version} is not in the DLQ topic")

    def produce(self, topic, key, value, headers, on_delivery):
        self._queue.append((int(dict(headers)["laneway_dlq_id"]), value, on_delivery))

    def flush(self, timeout):
        while self._queue:
            self._may_crash()
            id, value, delivered = self._queue.pop(0)
            if self.down:
                self.world.note("DLQ outage")
                delivered(TIMED_OUT, None)
            elif value and _too_large(id):
                delivered(TOO_LARGE, None)
            else:
                self.records[id] = value
                delivered(TIMED_OUT if self.world.fault("DLQ acknowledgement lost") else None, None)

    def _lease(self):
        return self.world.ledger.lease_letters()

    def _mark(self, letters):
        self._may_crash()
        self.world.ledger.mark_letters(letters)

    def _may_crash(self):
        if self.world.fault("DLQ publisher crash"):
            raise _Crash


def _too_large(id):
    return id % 4 == 3
