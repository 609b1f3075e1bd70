"""Debezium on the outbox, or on a table.

On the outbox it has its router alone, deletes no row, and leaves out the two constant headers. Of a table it
sends the new row as JSON, with no schema, envelope or header, and needs no full replica identity.
"""

from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from benchmarks.connect import JSON, STRINGS, standalone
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
        "snapshot.mode": "no_data",
        "extended.headers.enabled": "false",
        "poll.interval.ms": 5,
        "max.batch.size": 8192,
        "max.queue.size": 32_768,
        "header.converter": STRINGS,
        "producer.override.batch.size": 1_000_000,
        "producer.override.linger.ms": 20,
        "producer.override.compression.type": "lz4",
    }
    return standalone(job, Connect().install(), properties | (_table(job) if job.table else _outbox(job)))


def _table(job: Job) -> dict[str, object]:
    """The topic is named after the job and the table."""
    return {
        "table.include.list": job.table,
        "decimal.handling.mode": "double",
        "key.converter": JSON,
        "key.converter.schemas.enable": "false",
        "value.converter": JSON,
        "value.converter.schemas.enable": "false",
        "transforms": "row",
        "transforms.row.type": "org.apache.kafka.connect.transforms.ExtractField$Value",
        "transforms.row.field": "after",
    }


def _outbox(job: Job) -> dict[str, object]:
    return {
        "table.include.list": "laneway.outbox",
        "transforms": "outbox",
        "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
        "transforms.outbox.table.field.event.key": "link_key",
        "transforms.outbox.table.fields.additional.placement": ",".join(
            f"{column}:header:{header}" for column, header in REQUIRED.items()
        ),
        "transforms.outbox.route.by.field": "type",
        "transforms.outbox.route.topic.replacement": job.settings["topic"],
    }
