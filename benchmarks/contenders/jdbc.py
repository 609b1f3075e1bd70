"""Debezium's JDBC sink on Kafka Connect, doing unfenced upserts."""

import json
import tarfile
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.connect import BYTES, standalone
from benchmarks.trial import BUILD
from benchmarks.worker import Job
from laneway.ops.stack import java

PATHS, JVM = ("postgres",), True
BATCH = 2000
#: Given to the converter, so that the records need not carry it.
FIELDS = [
    {"field": "id", "type": "int64"},
    {"field": "customer_id", "type": "int64"},
    {"field": "status", "type": "string"},
    {"field": "total", "type": "double"},
    {"field": "placed_at", "type": "string", "name": "io.debezium.time.ZonedTimestamp"},
    {"field": "reference", "type": "string", "name": "io.debezium.data.Uuid"},
    {"field": "email", "type": "string"},
    {"field": "note", "type": "string"},
]


def _plugin() -> Path:
    [archive] = java.jars("jdbc", "Debezium's JDBC sink", folder=Path(__file__).parent).glob("*.tar.gz")
    folder = BUILD / archive.name.removesuffix("-plugin.tar.gz")
    if not folder.exists():
        with tarfile.open(archive) as opened:
            opened.extractall(f"{folder}.part", filter="data")
        Path(f"{folder}.part/debezium-connector-jdbc").rename(folder)
    return folder


def install() -> str:
    return _plugin().name


def command(job: Job) -> list[str | Path]:
    url = urlsplit(job.settings["dsn"])
    properties = {
        "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
        "topics": job.settings["topic"],
        "connection.url": f"jdbc:postgresql://{url.hostname}:{url.port}{url.path}?reWriteBatchedInserts=true",
        "connection.username": url.username,
        "connection.password": url.password,
        "collection.name.format": job.settings["table"],
        "insert.mode": "upsert",
        "primary.key.mode": "record_value",
        "primary.key.fields": "id",
        "batch.size": BATCH,
        "use.reduction.buffer": "true",
        "dialect.postgres.unnest.insert.enabled": "true",
        "header.converter": BYTES,
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.schema.content": json.dumps({"type": "struct", "name": "order", "fields": FIELDS}),
        "consumer.override.group.id": job.settings["group"],
        "consumer.override.isolation.level": "read_committed",
        "consumer.override.max.poll.records": BATCH,
    }
    return standalone(job, _plugin(), properties)
