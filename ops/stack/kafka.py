"""Apache Kafka: one node or three, each both a broker and a KRaft controller."""

import logging
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

from confluent_kafka import Consumer, KafkaException, TopicPartition

from . import java
from .ports import listening
from .process import POLL_SECONDS, Command, failure, run, running
from .service import HOST, Service, Site
from .versions import Releases, numbers

#: The default is that of kafka.pom. Before 3.3 a broker needs ZooKeeper.
RELEASES = Releases("LANEWAY_KAFKA_VERSION", default="4.4.0", oldest="3.3.1")
NODES = ("kafka", "kafka2", "kafka3")
SHORT_LIVED = ("-XX:TieredStopAtLevel=1",)
CONTROLLER_TIMEOUT_SECONDS = 120
#: A busy machine needs many seconds. Only a broker that died while it was fenced costs all of them.
FENCE_TIMEOUT_SECONDS = 30

# A broker that is still starting makes librdkafka write errors to standard error.
_silence = logging.Logger("silence", logging.CRITICAL + 1)


def classpath(version: str = RELEASES.default) -> Path:
    """Only the default has Connect, which works with every broker."""
    java.home()
    if version == RELEASES.default:
        return java.jars("kafka", "Kafka and Kafka Connect")
    rivals = "log4j", "reload4j", "slf4j-log4j12", "slf4j-reload4j"
    return java.jars("broker", f"Kafka {version}", without=rivals, version=version)


class Kafka(Service):
    ports = ("client", "controller")
    peers = NODES

    def install(self) -> Path:
        return classpath(RELEASES.asked())

    def prepare(self, site: Site) -> Command:
        version = RELEASES.settle(site, _nodes(site)[0])
        config, jars = site.render("kafka.properties").name, classpath(version)
        crashed = not (site.directory / "data" / ".kafka_cleanshutdown").exists()
        if clustered := len(_nodes(site)) > 1:
            site.override(config, _cluster_settings(site))
        # The storage tool writes this file last.
        if not (site.directory / "data" / "meta.properties").exists():
            cluster_id = _nodes(site)[0].secret[:22]  # 22 characters of base64, and no leading dash
            arguments = "kafka.tools.StorageTool", "format", "-c", config, "-t", cluster_id
            tool = java.command(site, jars, *arguments, flags=SHORT_LIVED)
            run(tool, site.log, "format Kafka's storage")
        elif not clustered and crashed and numbers(version) >= (4,):
            _fence_crashed_broker(site, jars, config)
        flags = java.QUICK_START if clustered else ()  # Three optimising compilers would starve the brokers.
        return java.command(site, jars, "kafka.Kafka", config, flags=flags)

    def ready(self, site: Site) -> bool:
        if not listening(site.ports["client"]):
            return False
        # Groups work only some seconds after topics do, and not until someone has asked for one.
        settings = {"bootstrap.servers": site.address, "group.id": "ready", "logger": _silence}
        with closing(Consumer(settings)) as consumer:
            try:
                consumer.committed([TopicPartition("ready", 0)], timeout=3)
                brokers = consumer.list_topics("ready", timeout=3).brokers.values()
            except KafkaException:
                return False
        return any(broker.port == site.ports["client"] for broker in brokers)

    def env(self, site: Site) -> dict[str, str]:
        return {"KAFKA_BOOTSTRAP_SERVERS": ",".join(node.address for node in _nodes(site))}


def _nodes(site: Site) -> list[Site]:
    return list(site.peers.values()) or [site]


def _cluster_settings(site: Site) -> dict[str, object]:
    nodes = dict(enumerate(_nodes(site), 1))
    return {
        "node.id": next(id for id, node in nodes.items() if node.directory == site.directory),
        "controller.quorum.voters": ",".join(
            f"{id}@{HOST}:{node.ports['controller']}" for id, node in nodes.items()
        ),
        "offsets.topic.replication.factor": 3,
        "transaction.state.log.replication.factor": 3,
        "transaction.state.log.min.isr": 2,
        "min.insync.replicas": 2,
        "default.replication.factor": 3,
    }


def _fence_crashed_broker(site: Site, jars: Path, config: str) -> None:
    """Run the controller alone until it has noticed that the broker died.

    Otherwise the new broker acts on its predecessor's leadership before it takes requests. When that
    lapses, it marks a half-finished commit complete without writing its marker, and read_committed
    consumers of the partition hang for ever. The price is one more JVM start after a crash.
    """
    listener = f"CONTROLLER://{HOST}:{site.ports['controller']}"
    settings = ["process.roles=controller", f"listeners={listener}", f"advertised.listeners={listener}"]
    settings += ["broker.session.timeout.ms=400", "broker.heartbeat.interval.ms=100"]
    overrides = [word for setting in settings for word in ("--override", setting)]
    command = java.command(site, jars, "kafka.Kafka", config, *overrides, flags=SHORT_LIVED)
    log = site.directory / "recovery.log"
    log.write_bytes(b"")
    with running(command, log) as controller:

        def logs(text: bytes, seconds: float) -> bool:
            deadline = time.monotonic() + seconds
            while text not in log.read_bytes():
                if controller.poll() is not None or time.monotonic() > deadline:
                    return False
                time.sleep(POLL_SECONDS)
            return True

        if not logs(b"Performing controller activation", CONTROLLER_TIMEOUT_SECONDS):
            raise failure("Kafka's controller did not start after a crash.", log)
        logs(b"Fencing broker", FENCE_TIMEOUT_SECONDS)  # never, if the broker died while fenced
        controller.terminate()
        with suppress(subprocess.TimeoutExpired):
            controller.wait(CONTROLLER_TIMEOUT_SECONDS)
