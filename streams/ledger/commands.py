"""Carries out a command in the ledger. Any call may be repeated, at any point, by any number of agents."""

import uuid
from datetime import UTC, datetime, timedelta
from typing import Any

import psycopg
from psycopg.types.json import Jsonb

from ...runtime.errors import ConfigError
from ...runtime.postgres import Connection
from ...schemas.commands import Command, Receipt, Refusal, Selection, validated
from ...schemas.config import Config
from ...sinks.registry import is_effect
from .dead_letters import LETTERS, condition

#: A page holds its partitions' rows, so lane agents wait for one page and never for a whole command.
PAGE_IDS = 500
#: A `discard --all` that waited a week for an agent must not take that week's dead letters with it. The time
#: of sending is by another machine's clock, hence the allowance. The price: it takes the first minute's.
CLOCK_ALLOWANCE = timedelta(minutes=1)

_FIND = """
    SELECT id, content = %(content)s, matched, skipped FROM commands
    WHERE deployment = %(deployment)s AND command_id = %(command_id)s
"""
_STORE = f"""
    WITH chosen AS MATERIALIZED (
        SELECT d.id, d.created_at <= %(horizon)s AND NOT in_doubt(d) AS timely FROM {LETTERS} WHERE {{where}}
    ), stored AS (
        INSERT INTO commands (deployment, command_id, content, matched, skipped)
        SELECT %(deployment)s, %(command_id)s, %(content)s,
               count(*) FILTER (WHERE timely), count(*) FILTER (WHERE NOT timely) FROM chosen
        ON CONFLICT DO NOTHING RETURNING id
    )
    INSERT INTO command_pages
    SELECT stored.id, c.page, array_agg(c.id)
    FROM stored, (
        SELECT id, (row_number() OVER (ORDER BY id) - 1) / {PAGE_IDS} AS page FROM chosen WHERE timely
    ) c
    WHERE NOT %(dry_run)s GROUP BY 1, 2
"""
# A command that is done in the statement that stores it.
_AT_ONCE = """
    WITH stored AS (
        INSERT INTO commands (deployment, command_id, content, matched, skipped, changed, finished_at)
        VALUES (%(deployment)s, %(command_id)s, %(content)s, %(count)s, 0, %(changed)s, now())
        ON CONFLICT DO NOTHING RETURNING id
    )"""
_DECIDE = f"""{_AT_ONCE}
    SELECT dead_letter_decide(
        %(deployment)s, letter, %(applied)s, %(remote_id)s, %(discard)s, %(actor)s, %(dry_run)s)
    FROM stored, unnest(%(ids)s::bigint[]) letter
"""
# A target that has never run gets its row here, so that it starts paused. Its first owner corrects `heal`.
_HOLD = f"""{_AT_ONCE}
    INSERT INTO targets (deployment, name, heal, partitions, hold)
    SELECT %(deployment)s, %(target)s, false, %(partitions)s, %(hold)s FROM stored WHERE NOT %(dry_run)s
    ON CONFLICT (deployment, name) DO UPDATE SET hold = excluded.hold
"""
_REFUSED = "LW101"


def execute(config: Config, connection: Connection, command: Command, sent_at: datetime | None) -> Receipt:
    """Returns once the command is finished. Raises Refusal."""
    values = {"deployment": config.name, "command_id": command.id, "content": Jsonb(command.content)}
    # What is stored comes before any check: a repeat gets its receipt even if its target is gone.
    while not (found := connection.execute(_FIND, values).fetchone()):
        selection = command.select or Selection()
        if command.command == "resolve":
            _decide(connection, command, selection.ids or (), values)
            continue
        if command.command in ("pause", "resume"):
            _hold(config, connection, command, selection.target or "", values)
            continue
        where, filters = condition(config, connection, selection)
        # Whoever names ids has seen those dead letters, whatever the clocks say.
        horizon = datetime.max.replace(tzinfo=UTC)
        if sent_at and not selection.ids:
            horizon = sent_at + CLOCK_ALLOWANCE
        extra = {"horizon": horizon, "dry_run": command.dry_run}
        connection.execute(_STORE.format(where=where), values | filters | extra, prepare=False)
    stored, same, matched, skipped = found
    if not same:
        error = "this id was used for a command with other content; give this one a new id"
        return Receipt(id=command.id, status="conflict", matched=0, error=error)
    while connection.execute("SELECT command_advance(%s)", [stored]).fetchone() == (False,):
        pass
    return Receipt(id=command.id, status="done", matched=matched, dry_run=command.dry_run, skipped=skipped)


def order(config: Config, connection: Connection, verb: str, target: str, actor: str) -> None:
    """A command for a whole target. It uses the ledger itself, and so needs no control agent."""
    fields = {"id": str(uuid.uuid4()), "command": verb, "select": {"target": target}, "actor": actor}
    execute(config, connection, validated(Command, fields), None)


def _decide(connection: Connection, command: Command, ids: tuple[int, ...], values: dict[str, Any]) -> None:
    """All the letters or none, in the statement that stores the command."""
    counts = {"ids": list(ids), "count": len(ids), "changed": 0 if command.dry_run else len(ids)}
    try:
        connection.execute(_DECIDE, command.model_dump() | values | counts)
    except psycopg.Error as error:
        if error.sqlstate == _REFUSED:
            raise Refusal(error.diag.message_primary) from None
        raise


def _hold(
    config: Config, connection: Connection, command: Command, written: str, values: dict[str, Any]
) -> None:
    try:
        target = config.target_name(written)
    except ConfigError as error:
        raise Refusal(str(error)) from None
    known = "SELECT FROM targets WHERE (deployment, name) = (%s, %s)"
    if not connection.execute(known, [config.name, target]).rowcount and (
        config.source_of(target) or is_effect(config, target)
    ):
        raise Refusal(f"'{target}' has never run, so there is nothing to {command.command}")
    hold = None
    if command.command == "pause":
        by = f" by {command.actor}" if command.actor else ""
        when = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
        hold = f"paused{by} at {when}; `laneway resume --target {target}` lets it go on"
    extra = {"target": target, "partitions": config.partitions, "hold": hold, "dry_run": command.dry_run}
    connection.execute(_HOLD, values | extra | {"count": 1, "changed": int(not command.dry_run)})
