"""Who did what. It is the table of commands, with a row too for what was done without one."""

import uuid
from contextlib import closing

import psycopg
import structlog
from psycopg.types.json import Jsonb

from ...runtime.errors import LanewayError, describe
from ...runtime.postgres import Connection
from ...schemas.config import Config
from . import connect
from .dead_letters import Row, read_rows

_NOTE = """
    INSERT INTO commands (deployment, command_id, content, matched, skipped, finished_at)
    VALUES (%s, %s, %s, 0, 0, now()) ON CONFLICT DO NOTHING
"""
_PAGE = """
    SELECT id, received_at AS at, content ->> 'actor' AS actor, content ->> 'command' AS command,
           content - 'actor' - 'command' AS details, finished_at IS NOT NULL AS finished,
           CASE WHEN content ->> 'command' IN ('requeue', 'discard', 'resolve') THEN matched END AS matched
    FROM commands WHERE deployment = %s AND id < %s ORDER BY id DESC LIMIT %s
"""
log = structlog.get_logger()


def note(config: Config, command: str, actor: str | None, once: str = "", **details: object) -> None:
    """After the deed, which stands even if the ledger is down. Notes with the same `once` count as one."""
    content = {"command": command, "actor": actor, **details}
    try:
        with closing(connect(config, timeout=5)) as connection:
            connection.execute(_NOTE, [config.name, f"audit:{once or uuid.uuid4()}", Jsonb(content)])
    except (psycopg.Error, LanewayError) as error:
        log.warning("not recorded in the audit", command=command, reason=describe(error))


def page(config: Config, connection: Connection, limit: int, before: int | None = None) -> list[Row]:
    """Newest first."""
    return read_rows(connection, _PAGE, [config.name, before or 2**63 - 1, limit])
