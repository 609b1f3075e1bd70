"""Sends a command through the admin topic, and waits for its receipt."""

import time
from contextlib import closing, suppress

from confluent_kafka import Consumer, KafkaException, TopicPartition

from ...runtime import kafka
from ...runtime.errors import LanewayError
from ...runtime.reader import NO_END, Reader
from ...schemas.commands import Command, Receipt
from ...schemas.commands.wire import read_receipt, write_command
from ...schemas.config import Config
from ...schemas.job_commands import JobCommand
from .delivery import deliver


class NoAnswer(LanewayError):
    """The command is in the admin topic, and its receipt has not come yet."""


def send_command(config: Config, command: Command | JobCommand, timeout: float = 30) -> Receipt:
    """Raises NoAnswer after `timeout` seconds. Sending the same command again is always safe."""
    with closing(Reader(config, config.group("_receipts"), config.results_topic, follow=True)) as results:
        results.begin(
            _from_now(config, results.consumer)
        )  # Before sending, or a quick receipt would be missed.
        try:
            deliver(config, config.admin_topic, command.id, write_command(command))
        except KafkaException as error:
            raise LanewayError(
                f"Kafka did not confirm command {command.id}: {kafka.reason(error)}. It may still have "
                "arrived; sending it again under the same id is safe"
            ) from None
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            with suppress(KafkaException):  # The client recovers by itself, or the time runs out.
                for record in results.page(1, 0.1):
                    if record.key() == command.id.encode():
                        return read_receipt(record.value() or b"")
    raise NoAnswer(
        f"no control agent answered in {timeout:g} s. Start one with `laneway run --role control`, or read "
        f"the log of the one that runs. Command {command.id} stays queued in {config.admin_topic}, and is "
        "carried out once an agent gets to it"
    )


def _from_now(config: Config, results: Consumer) -> dict[int, range]:
    wait = kafka.REQUEST_TIMEOUT_SECONDS
    try:
        for name in (config.admin_topic, config.results_topic):
            topic = results.list_topics(name, timeout=wait).topics[name]
            if topic.error:
                raise LanewayError(
                    f"the topic {name} cannot be used: {topic.error.str()}; run `laneway init`"
                )
        places = [TopicPartition(config.results_topic, partition) for partition in topic.partitions]
        return {at.partition: range(results.get_watermark_offsets(at, wait)[1], NO_END) for at in places}
    except KafkaException as error:
        raise kafka.unreachable(config, error) from None
