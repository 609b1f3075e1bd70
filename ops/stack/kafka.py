"""Apache Kafka: one node that is both broker and KRaft controller."""

import logging
import secrets
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from . import java
from .ports import listening
from .process import Command, run
from .service import HOST, Service, Site

# A broker that is still starting makes librdkafka write errors to standard error.
_silence = logging.Logger("silence", logging.CRITICAL + 1)


def classpath() -> Path:
    java.home()
    return java.jars("kafka", "Kafka and Kafka Connect")


class Kafka(Service):
    ports = ("client", "controller")

    def install(self) -> Path:
        return classpath()

    def prepare(self, site: Site) -> Command:
        config = site.render("kafka.properties").name
        # The storage tool writes this file last.
        if not (site.directory / "data" / "meta.properties").exists():
            cluster_id = secrets.token_hex(11)  # 22 characters of base64, and no leading dash
            arguments = "kafka.tools.StorageTool", "format", "-c", config, "-t", cluster_id
            tool = java.command(site, classpath(), *arguments, flags=("-XX:TieredStopAtLevel=1",))
            run(tool, site.log, "format Kafka's storage")
        return java.command(site, classpath(), "kafka.Kafka", config)

    def ready(self, site: Site) -> bool:
        if not listening(site.ports["client"]):
            return False
        admin = AdminClient({"bootstrap.servers": _address(site)}, logger=_silence)
        try:
            cluster = admin.list_topics(timeout=2)
        except KafkaException:
            return False
        return bool(cluster.brokers)

    def env(self, site: Site) -> dict[str, str]:
        return {"KAFKA_BOOTSTRAP_SERVERS": _address(site)}


def _address(site: Site) -> str:
    return f"{HOST}:{site.ports['client']}"
