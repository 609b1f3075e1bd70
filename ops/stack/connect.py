"""Kafka Connect, in distributed mode, with Debezium's Postgres connector."""

import os
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from . import java, kafka
from .ports import listening
from .process import Command
from .service import Service, Site, answers

MAIN_CLASS = "org.apache.kafka.connect.cli.ConnectDistributed"


class Connect(Service):
    needs = ("kafka", "postgres")

    def install(self) -> Path:
        # The worker supplies these, and a plugin's own copies would clash with them.
        return java.jars("debezium", "Debezium", without=("connect-api", "kafka-clients", "slf4j-api"))

    def prepare(self, site: Site) -> Command:
        # Connect takes each entry of plugin.path's directory for one plugin.
        plugin = site.directory / "plugins" / "debezium"
        plugin.parent.mkdir(exist_ok=True)
        plugin.unlink(missing_ok=True)
        plugin.symlink_to(self.install())
        config = site.render("connect.properties", kafka=site.peer_env["KAFKA_BOOTSTRAP_SERVERS"])
        if "," in site.peer_env["KAFKA_BOOTSTRAP_SERVERS"]:
            topics = "config", "offset", "status"
            site.override(config.name, {f"{topic}.storage.replication.factor": 3 for topic in topics})
        command = java.command(site, kafka.classpath(), MAIN_CLASS, config.name)
        return replace(command, env={**os.environ, **password(site)})

    def ready(self, site: Site) -> bool:
        return listening(site.ports["client"]) and answers(f"http://{site.address}/health")

    def env(self, site: Site) -> dict[str, str]:
        return {"CONNECT_URL": f"http://{site.address}"}


def password(site: Site) -> dict[str, str]:
    return {"LANEWAY_POSTGRES_PASSWORD": urlsplit(site.peer_env["DATABASE_URL"]).password or ""}
