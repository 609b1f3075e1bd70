"""An effect target's first entry in the ledger: where its history ends, or whose place it takes."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import NamedTuple
from uuid import UUID

from ...outbox.capture import install as outbox
from ...runtime import postgres
from ...runtime.errors import LanewayError
from ...schemas.config import Config
from ...schemas.events.event import Event
from ...sinks.registry import effect_options
from .. import ledger
from ..doubts import store as doubts
from ..origins.past import Past, past_of
from ..topics.offsets import Offsets
from .identity import require_no_former
from .needs import compile_needs
from .steps import Wanted

_FIND = """
    SELECT t.id, e.start, e.namespace, e.first_version, e.first_topic, e.first_offsets, e.first_outbox,
        e.first_time
    FROM targets t JOIN effect_targets e ON e.target_id = t.id
    WHERE (t.deployment, t.name) = (%s, %s)
"""
_CREATE = """
    WITH target AS (
        INSERT INTO targets (deployment, name, heal, partitions) VALUES (%s, %s, false, %s)
        ON CONFLICT (deployment, name) DO UPDATE SET name = excluded.name RETURNING id
    )
    INSERT INTO effect_targets (
        target_id, start, first_version, first_topic, first_offsets, first_outbox, first_time)
    SELECT id, %s, %s, %s, %s::bigint[], %s::bigint[], %s::timestamptz FROM target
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
    namespace: UUID
    wanted: Callable[[Event], Sequence[Wanted]]
    past: Past
    """What it was told to skip."""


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
            else:
                require_no_former(config, connection, target)
                connection.execute(_CREATE, [config.name, target, *_outset(config, target, options.start)])
        if links is not None:
            connection.execute("UPDATE effect_targets SET links = %s WHERE target_id = %s", [links, found[0]])
    return Enrolment(found[0], found[1], found[2], wanted, Past(*found[3:]))


def _outset(config: Config, target: str, start: str) -> list[object]:
    partitions = config.partitions
    if config.source_of(target):
        if start == "backfill":
            problem = 'a source has no table to read; write "now" or "earliest"'
            raise config.error(f"targets.{target}.start", problem)
        partitions = Offsets(config, target).topic().partitions
    return [partitions, start, *(Past() if start == "earliest" else past_of(config, target))]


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
    doubts.rename(connection, config, old, new)
