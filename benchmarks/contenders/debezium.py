"""Debezium with its outbox router alone. It deletes no row, and leaves out the two constant headers."""

from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from benchmarks.connect import STRINGS, standalone
from benchmarks.worker import Job
from laneway.ops.stack.connect import Connect
from laneway.outbox.relays.records import REQUIRED

PATHS, JVM = ("outbox",), True


def install() -> str:
    return next(Connect().install().glob("debezium-connector-postgres-*.jar")).stem


def command(job: Job) -> list[str | Path]:
    url, name = urlsplit(job.site.database), job.site.name
    with psycopg.connect(job.site.database, autocommit=True) as connection:
        # The backlog is one transaction, which must not spill to disk.
        connection.execute(f"ALTER DATABASE {name} SET logical_decoding_work_mem = '1GB'")
    properties = {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "topic.prefix": name,
        "database.hostname": url.hostname,
        "database.port": url.port,
        "database.dbname": name,
        "database.user": url.username,
        "database.password": url.password,
        "plugin.name": "pgoutput",
        "slot.name": name,
        "publication.autocreate.mode": "filtered",
        "table.include.list": "laneway.outbox",
        "snapshot.mode": "no_data",
        "extended.headers.enabled": "false",
        "poll.interval.ms": 5,
        "max.batch.size": 8192,
        "max.queue.size": 32_768,
        "header.converter": STRINGS,
        "producer.override.batch.size": 1_000_000,
        "producer.override.linger.ms": 20,
        "producer.override.compression.type": "lz4",
        "transforms": "outbox",
        "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
        "transforms.outbox.table.field.event.key": "link_key",
        "transforms.outbox.table.fields.additional.placement": ",".join(
            f"{column}:header:{header}" for column, header in REQUIRED.items()
        ),
        "transforms.outbox.route.by.field": "type",
        "transforms.outbox.route.topic.replacement": job.settings["topic"],
    }
    return standalone(job, Connect().install(), properties)
