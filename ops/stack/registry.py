"""The services that a stack can run, by name."""

from collections.abc import Iterable

from ...runtime.errors import LanewayError
from .connect import Connect
from .elasticsearch import Elasticsearch
from .kafka import Kafka
from .minio import MinIO
from .mongodb import MongoDB
from .neo4j import Neo4j
from .opensearch import OpenSearch
from .postgres import Postgres, Standby
from .redis import Redis
from .service import Service

# In launch order: a service comes after those it needs.
SERVICES: dict[str, Service] = {
    "postgres": Postgres(),
    "standby": Standby(),
    "redis": Redis(),
    "valkey": Redis("valkey", "9.1.0"),
    "kafka": Kafka(),
    "kafka2": Kafka(),
    "kafka3": Kafka(),
    "connect": Connect(),
    "mongodb": MongoDB(),
    "minio": MinIO(),
    "opensearch": OpenSearch(),
    "elasticsearch": Elasticsearch(),
    "neo4j": Neo4j(),
}
DEFAULT = ("postgres", "redis", "kafka", "connect")
CLUSTER = ("kafka2", "kafka3", "standby")
#: The other names of their sinks.
ALIASES = {"mongo": "mongodb", "pg": "postgres", "s3": "minio"}


def known(name: str) -> str:
    """The registry's spelling of `name`."""
    found = ALIASES.get(name.lower(), name.lower())
    if found not in SERVICES:
        raise LanewayError(f"There is no service named {name!r}. Choose from: {', '.join(sorted(SERVICES))}.")
    return found


def with_needs(names: Iterable[str]) -> list[str]:
    """`names` and all that they need, in launch order."""
    wanted = {known(name) for name in names}
    for name in reversed(SERVICES):
        if name in wanted:
            wanted.update(SERVICES[name].needs)
    return [name for name in SERVICES if name in wanted]
