"""The Debezium connector's configuration."""

import re

from ....runtime.kafka import compression
from ....runtime.postgres import Connection
from ....schemas.config import Config
from ...queries import schema_of
from ..records import MAX_RECORD_BYTES, OPTIONAL, REQUIRED, constant_headers
from .slot import slot_name, waits_for_standbys
from .tls import tls_properties

HEARTBEAT_MS = 2000
#: Connect keeps a connector's properties in a topic, and shows them to anyone who can reach it.
PASSWORD_VARIABLE = "LANEWAY_POSTGRES_PASSWORD"
PASSWORD = f"${{env:{PASSWORD_VARIABLE}}}"
TRANSACTIONS = "exactly.once.support"
REQUEST_LIMIT = "producer.override.max.request.size"
#: What a task fails with at an event that was written after the publication had changed.
TRIPPED = "Invalid partition: -1"
_FOR_EVER = 2**31 - 1
_STRINGS = "org.apache.kafka.connect.storage.StringConverter"
_TRANSFORMS = "org.apache.kafka.connect.transforms"


def connector_name(config: Config) -> str:
    return f"{config.name}.outbox"


def heartbeat_topic(config: Config) -> str:
    return f"{config.name}.heartbeat"


def properties(connection: Connection, config: Config, topic_limit: int = MAX_RECORD_BYTES) -> dict[str, str]:
    outbox = f"{config.postgres.schema_name}.outbox"
    columns = ", ".join([*REQUIRED, *(column for column, _, _ in OPTIONAL), "link_key", "extras", "payload"])
    in_order = f"SELECT {columns}, NULL::integer AS tripped FROM {schema_of(config)}.outbox ORDER BY version"
    ours: dict[str, object] = {
        "name": connector_name(config),
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "topic.prefix": config.name,
        **_database(connection, config),
        "plugin.name": "pgoutput",
        "slot.name": slot_name(config),
        # A slot that survives a failover is safe only if Debezium cannot be ahead of the standby.
        "slot.failover": waits_for_standbys(connection),
        "publication.name": slot_name(config),
        "publication.autocreate.mode": "disabled",
        "table.include.list": re.escape(outbox),
        # With a new slot, first send what is still in the outbox, in order.
        "snapshot.mode": "when_needed",
        "snapshot.select.statement.overrides": outbox,
        f"snapshot.select.statement.overrides.{outbox}": in_order,
        "snapshot.fetch.size": 256,
        "max.queue.size.in.bytes": 64 * 2**20,
        "poll.interval.ms": 5,  # The default adds half a second to every event.
        "retriable.restart.connector.wait.ms": 2000,
        "heartbeat.interval.ms": HEARTBEAT_MS,
        "heartbeat.action.query": f"UPDATE {schema_of(config)}.heartbeat SET beat_at = now()",
        # Anyone's pg_logical_emit_message would go to a topic that does not exist, and hang the task.
        "message.prefix.exclude.list": "(?s).*",
        "extended.headers.enabled": False,
        "errors.tolerance": "none",
        "key.converter": _STRINGS,
        "value.converter": _STRINGS,
        "header.converter": _STRINGS,
        # Without transactions, Connect goes on to send what it has queued behind a record that was refused.
        TRANSACTIONS: "required" if config.relay.transactions else "requested",
        "producer.override.acks": "all",
        # Connect's defaults, which a worker may have changed: no batch passes one that is retried or expires.
        "producer.override.max.in.flight.requests.per.connection": 1,
        "producer.override.retries": _FOR_EVER,
        "producer.override.delivery.timeout.ms": _FOR_EVER,
        "producer.override.compression.type": compression(config.kafka),
        # The producer's own refusal stops the task at once. The broker's comes after later events have left.
        REQUEST_LIMIT: min(topic_limit, MAX_RECORD_BYTES),
        "producer.override.buffer.memory": max(32 * 2**20, 2 * config.max_event_bytes),
        **_transforms(config),
    }
    merged = ours | config.relay.connector
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in merged.items()
    }


def _database(connection: Connection, config: Config) -> dict[str, object]:
    """From the live connection, which has resolved service files, password files and PG* variables.

    Debezium takes one host, so of several it gets the one that the connection has chosen.
    """
    info, store_password = connection.info, config.relay.store_password
    found: dict[str, object] = {
        "database.hostname": "localhost" if info.host.startswith(("/", "@")) else info.host,
        "database.port": info.port,
        "database.dbname": info.dbname,
        "database.user": info.user,
        "database.password": info.password if store_password or not info.password else PASSWORD,
        "database.targetServerType": "primary",  # It would make a slot on a former primary, and stay there.
    }
    return found | tls_properties(info.get_parameters(), config.relay.connector, store_password)


def _transforms(config: Config) -> dict[str, object]:
    """On its way through, an event's topic is "!" and its `extras`, which picks the headers to drop."""
    columns = [*REQUIRED.items(), *((column, header) for column, header, _ in OPTIONAL)]
    steps: dict[str, dict[str, object]] = {
        "outbox": {
            "type": "io.debezium.transforms.outbox.EventRouter",
            "table.field.event.key": "link_key",
            "table.fields.additional.placement": ",".join(
                ["tripped:partition", *(f"{c}:header:{h}" for c, h in columns)]
            ),
            "route.by.field": "extras",
            "route.topic.replacement": "!${routedByValue}",
        },
        "id": {"type": f"{_TRANSFORMS}.DropHeaders", "headers": "id"},
    }
    predicates: dict[str, dict[str, object]] = {}
    for column, header, letter in OPTIONAL:
        steps[column] = {"type": f"{_TRANSFORMS}.DropHeaders", "headers": header, "predicate": f"no_{column}"}
        predicates[f"no_{column}"] = {
            "type": f"{_TRANSFORMS}.predicates.TopicNameMatches",
            "pattern": f"![^{letter}]*",
        }
    for header, value in constant_headers(config).items():
        steps[header] = {"type": f"{_TRANSFORMS}.InsertHeader", "header": header, "value.literal": value}
    # Whatever is not an event goes to the heartbeat topic: a record for a missing topic hangs the task.
    router = f"{_TRANSFORMS}.RegexRouter"
    steps["others"] = {"type": router, "regex": "[^!].*", "replacement": heartbeat_topic(config)}
    steps["events"] = {"type": router, "regex": "!.*", "replacement": config.events_topic}
    flat: dict[str, object] = {}
    for section, parts in (("transforms", steps), ("predicates", predicates)):
        flat[section] = ",".join(parts)
        flat |= {
            f"{section}.{name}.{key}": value for name, part in parts.items() for key, value in part.items()
        }
    return flat
