"""Reading a target's links, and adopting records that already exist remotely."""

from collections.abc import Generator, Iterable
from typing import Any, NamedTuple

from psycopg.rows import dict_row

from ...runtime.errors import LanewayError, printable
from ...runtime.postgres import Connection
from ...schemas.config import Config
from ...schemas.events.wire import record_id
from ..ledger.stored import record_digest

MAX_PROBLEMS = 10
_LIST = """
    SELECT l.type, nullif(l.tenant, '') AS tenant, l.subject AS key, l.remote_id, l.version,
           l.result, l.changed_at
    FROM links l JOIN targets t ON t.id = l.target_id
    WHERE (t.deployment, t.name) = (%(deployment)s, %(target)s) AND l.remote_id IS NOT NULL
      AND l.type = coalesce(%(type)s, l.type) AND l.tenant = coalesce(%(tenant)s, l.tenant)
      AND l.remote_id = coalesce(%(remote_id)s, l.remote_id)
    ORDER BY l.type, l.tenant, length(l.subject), l.subject
"""
_PROBLEMS = f"""
    SELECT line, problem FROM (
        SELECT i.line, CASE
            WHEN min(i.remote_id) OVER own <> max(i.remote_id) OVER own
                THEN format('the file gives %%s %%s more than one remote id', i.type, i.subject)
            WHEN min(i.subject) OVER theirs <> max(i.subject) OVER theirs
                THEN format('the file gives the remote id %%s to more than one record', i.remote_id)
            WHEN mine.remote_id <> i.remote_id
                THEN format('%%s %%s is linked to %%s already', i.type, i.subject, mine.remote_id)
            WHEN other.record <> i.record
                THEN format('the remote id %%s belongs to %%s %%s', i.remote_id, other.type, other.subject)
            WHEN mine.remote_id IS NULL AND mine.open_version IS NOT NULL
                THEN format('a create of %%s %%s has no result; if uncertain, use `laneway dlq resolve`',
                            i.type, i.subject)
        END AS problem
        FROM incoming i
        LEFT JOIN links mine ON (mine.record, mine.target_id) = (i.record, %(id)s)
        LEFT JOIN links other
            ON (other.remote_id, other.target_id + 0, other.type, other.tenant)
             = (i.remote_id, %(id)s, i.type, i.tenant)
        WINDOW own AS (PARTITION BY i.record), theirs AS (PARTITION BY i.remote_id, i.type, i.tenant)
    ) judged WHERE problem IS NOT NULL ORDER BY line LIMIT {MAX_PROBLEMS}
"""
_ADOPT = """
    INSERT INTO links AS l (target_id, record, type, tenant, subject, remote_id)
    SELECT DISTINCT %(id)s, record, type, tenant, subject, remote_id FROM incoming ORDER BY record
    ON CONFLICT (record, target_id) DO UPDATE
    SET remote_id = excluded.remote_id, calls = '{}', changed_at = now()
    WHERE l.remote_id IS NULL AND l.open_version IS NULL
"""


class Adoption(NamedTuple):
    line: int
    type: str
    tenant: str | None
    subject: str
    remote_id: str


def listing(
    config: Config, connection: Connection, target: str, **filters: str | None
) -> Generator[dict[str, Any], None, None]:
    """`filters` are type, tenant and remote_id. The server keeps the rows, so no transaction stays open."""
    with connection.cursor("links", row_factory=dict_row, withhold=True) as cursor:
        cursor.itersize = 2000
        yield from cursor.execute(_LIST, {"deployment": config.name, "target": target} | filters)


def adopt(connection: Connection, target_id: int, rows: Iterable[Adoption], dry_run: bool) -> tuple[int, int]:
    """All the rows or none. Returns how many there were, and how many were new. Raises LanewayError."""
    values = {"id": target_id}
    connection.execute(
        "CREATE TEMPORARY TABLE incoming"
        " (line integer, record uuid, type text, tenant text, subject text, remote_id text)"
    )
    total = 0
    with connection.cursor().copy("COPY incoming FROM STDIN") as copy:
        for line, kind, tenant, subject, remote_id in rows:
            record = record_digest(record_id(kind, tenant, subject))
            copy.write_row((line, record, kind.lower(), tenant or "", subject, remote_id))
            connection.silence.end()  # Postgres says nothing until the copy ends.
            total += 1
    connection.execute("ANALYZE incoming")
    with connection.transaction(force_rollback=dry_run):
        # Workers take these rows before any link, so none can open a checkpoint between check and insert.
        connection.execute(
            "SELECT FROM owners WHERE target_id = %(id)s ORDER BY partition FOR NO KEY UPDATE", values
        )
        if problems := connection.execute(_PROBLEMS, values).fetchall():
            lines = "".join(f"\n  line {line}: {printable(problem)}" for line, problem in problems)
            raise LanewayError(f"nothing was imported; correct the file and run this again{lines}")
        added = connection.execute(_ADOPT, values).rowcount
    # After the commit, so that no wait can look too early and then be taken as looked at.
    connection.execute("UPDATE waits SET look = true WHERE needs_record IN (SELECT record FROM incoming)")
    return total, added
