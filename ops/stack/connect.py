"""Kafka Connect, in distributed mode, with Debezium's Postgres connector."""

import os
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from . import java, kafka
from .ports import listening
from .process import Command
from .service import HOST, Service, Site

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
        if not listening(site.ports["client"]):
            return False
        try:
            return httpx.get(f"{_url(site)}/health", timeout=2, trust_env=False).is_success
        except httpx.TransportError:
            return False

    def env(self, site: Site) -> dict[str, str]:
        return {"CONNECT_URL": _url(site)}


def password(site: Site) -> dict[str, str]:
    return {"LANEWAY_POSTGRES_PASSWORD": urlsplit(site.peer_env["DATABASE_URL"]).password or ""}


def _url(site: Site) -> str:
    return f"http://{HOST}:{site.ports['client']}"
