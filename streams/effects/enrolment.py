"""An effect target's first entry in the ledger: where its history ends, or whose place it takes."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import NamedTuple
from uuid import UUID

from ...outbox import install as outbox
from ...outbox.queries import schema_of
from ...schemas import postgres
from ...schemas.config import Config
from ...schemas.errors import LanewayError
from ...schemas.event import Event
from ...sinks.registry import effect_options
from .. import ledger
from ..offsets import Offsets
from ..sources.history import kafka_id
from .needs import compile_needs
from .steps import Wanted

_FIND = """
    SELECT t.id, e.start, e.first_version, e.namespace, e.first_topic, e.first_offsets
    FROM targets t JOIN effect_targets e ON e.target_id = t.id
    WHERE (t.deployment, t.name) = (%s, %s)
"""
_CREATE = """
    WITH target AS (
        INSERT INTO targets (deployment, name, heal, partitions) VALUES (%s, %s, false, %s)
        ON CONFLICT (deployment, name) DO UPDATE SET name = excluded.name RETURNING id
    )
    INSERT INTO effect_targets (target_id, start, first_version, first_topic, first_offsets)
    SELECT id, %s, %s, %s, %s::bigint[] FROM target
"""
# The new epoch shuts out a frozen worker of the old name.
_RENAME = """
    WITH renamed AS (UPDATE targets SET name = %(new)s WHERE id = %(id)s),
    fenced AS (UPDATE owners SET epoch = epoch + 1 WHERE target_id = %(id)s)
    UPDATE effect_targets SET former_names = array_remove(former_names, %(new)s) || %(old)s::text
    WHERE target_id = %(id)s
"""


class Enrolment(NamedTuple):
    target_id: int
    start: str
    first_version: int
    namespace: UUID
    wanted: Callable[[Event], Sequence[Wanted]]
    first_topic: str | None = None
    first_offsets: Sequence[int] = ()
    """Where history ends in each partition of a source's topic, which has the id `first_topic`."""


def enrol(config: Config, target: str, links: bool | None = None) -> Enrolment:
    """Safe to repeat: `start` and `renamed_from` count only the first time. `links` is the sink's."""
    options = effect_options(config, target)
    wanted = compile_needs(config, target, options.needs, outbox.type_keys(config))
    with closing(ledger.connect(config)) as connection, connection.transaction():
        connection.execute("LOCK effect_targets IN SHARE ROW EXCLUSIVE MODE")
        while not (found := connection.execute(_FIND, [config.name, target]).fetchone()):
            if options.renamed_from and (
                former := connection.execute(_FIND, [config.name, options.renamed_from]).fetchone()
            ):
                _rename(config, connection, former[0], options.renamed_from, target)
            elif options.start is None:
                raise config.error(
                    f"targets.{target}.renamed_from",
                    f"the ledger has no effect target '{options.renamed_from}'; correct it, or give `start`",
                )
            elif config.source_of(target):
                connection.execute(_CREATE, [config.name, target, *_in_source(config, target, options.start)])
            else:
                first = 0 if options.start == "earliest" else _next_version(config)
                start = [config.partitions, options.start, first, None, None]
                connection.execute(_CREATE, [config.name, target, *start])
        if links is not None:
            connection.execute("UPDATE effect_targets SET links = %s WHERE target_id = %s", [links, found[0]])
    return Enrolment(found[0], found[1], found[2], found[3], wanted, found[4], found[5] or ())


def _in_source(config: Config, target: str, start: str) -> list[object]:
    if start == "backfill":
        raise config.error(
            f"targets.{target}.start", 'a source has no table to read; write "now" or "earliest"'
        )
    offsets = Offsets(config, target)
    topic = offsets.topic()
    ends = offsets.ends(topic) if start == "now" else {}
    return [topic.partitions, start, 0, kafka_id(topic.id), [ends[n] for n in sorted(ends)]]


def _next_version(config: Config) -> int:
    with closing(postgres.connect(config.source_dsn, "source")) as source:
        return int(source.execute(f"SELECT {schema_of(config)}.next_version()").fetchall()[0][0])


def _rename(config: Config, connection: postgres.Connection, id: int, old: str, new: str) -> None:
    where = f"targets.{new}.renamed_from"
    if old in config.target_names:
        raise config.error(where, f"'{old}' is still a target; remove its table, or this key")
    if connection.execute(
        "SELECT FROM targets WHERE (deployment, name) = (%s, %s)", [config.name, new]
    ).rowcount:
        raise config.error(where, f"the ledger knows '{new}' as another target; choose a name that is unused")
    offsets = Offsets(config, new)
    if offsets.members(old):
        raise LanewayError(f"workers still run '{new}' under its former name '{old}'; stop them")
    topic = offsets.topic()
    if positions := offsets.committed(old, topic):
        offsets.place(new, topic, positions)
    connection.execute(_RENAME, {"id": id, "old": old, "new": new})
