"""Finding and reading dead letters. Listing and commands select by the same condition."""

from collections.abc import Iterator
from typing import Any

from psycopg.rows import dict_row

from ...runtime.errors import suggest
from ...runtime.postgres import Connection
from ...schemas.commands import Refusal, Selection
from ...schemas.config import Config
from ...schemas.events.event import unpack_headers

PAGE_ROWS = 500
Row = dict[str, Any]
LETTERS = "dead_letters d JOIN targets t ON t.id = d.target_id"
_FILTERS = {
    "target": 'lower(t.name COLLATE "C") = %(target)s',
    "type": 'lower(d.type COLLATE "C") = %(type)s',
    "tenant": "d.tenant = %(tenant)s",
    # As it is listed, or as it was sent: the two differ for a key that is very long.
    "link_key": "(d.link_key = %(link_key)s OR d.key = convert_to(%(link_key)s, 'UTF8'))",
    "error_code": "d.error_code = %(error_code)s",
    "ids": "d.id = ANY (%(ids)s::bigint[])",
    "before": "d.created_at < %(before)s",
    "after": "d.created_at > %(after)s",
}
_SUMMARY = """
    d.id, t.name AS target, d.status, d.type, d.tenant, d.subject, d.link_key, d.version, d.error_code,
    d.error, d.attempts, d.created_at, d.resolved_at, d.resolved_by, d.partition, d.kafka_offset AS offset,
    coalesce((SELECT l.held - 1 FROM lanes l WHERE l.id = d.lane_id AND d.status = 'dead'), 0) AS waiting,
    d.status = 'dead' AND in_doubt(d) AS in_doubt
"""
_BEHIND = """
    SELECT h.type, h.tenant, h.subject, h.version, h.kafka_offset AS offset,
           h.attempts, h.error_code, h.error, h.held_at
    FROM held h, dead_letters d
    WHERE d.id = %s AND d.status = 'dead' AND h.lane_id = d.lane_id AND h.id > d.held_id
    ORDER BY h.id LIMIT %s
"""
_GROUPS = f"""
    SELECT g.*, (SELECT error FROM dead_letters WHERE id = g.first) AS error FROM (
        SELECT t.name AS target, d.type, d.error_code, count(*), min(d.id) AS first,
               max(d.created_at) AS latest, (sum(count(*)) OVER ())::bigint AS total,
               (sum(count(*) FILTER (WHERE d.error_code = 'uncertain')) OVER ())::bigint AS uncertain,
               count(*) OVER () AS groups
        FROM {LETTERS} WHERE {{where}} GROUP BY 1, 2, 3 ORDER BY 4 DESC, 5 LIMIT %(limit)s
    ) g ORDER BY count DESC, first
"""
_REACH = f"""
    SELECT count(*) FILTER (WHERE NOT doubted) AS letters, count(*) FILTER (WHERE doubted) AS in_doubt,
           coalesce(sum(held - 1) FILTER (WHERE NOT doubted), 0)::bigint AS waiting
    FROM (SELECT in_doubt(d) AS doubted, (SELECT held FROM lanes WHERE id = d.lane_id)
          FROM {LETTERS} WHERE {{where}} OFFSET 0) chosen
"""
_LANE = """
    SELECT l.held, head.dead_letter_id, head.attempts, head.error_code, head.error
    FROM lanes l CROSS JOIN LATERAL (SELECT * FROM held WHERE lane_id = l.id ORDER BY id LIMIT 1) head
    WHERE l.id = (SELECT lane_id FROM dead_letters WHERE id = %s)
"""


def condition(
    config: Config, connection: Connection, selection: Selection, resolved: bool = False
) -> tuple[str, Row]:
    """A WHERE clause over LETTERS, and its parameters. Raises Refusal for a target that does not exist."""
    if selection.target and selection.target not in map(str.lower, config.target_names):
        # A target that has left the configuration keeps its dead letters.
        known = connection.execute("SELECT name FROM targets WHERE deployment = %s", [config.name])
        names = {*config.target_names, *(name for (name,) in known)}
        if selection.target not in map(str.lower, names):
            raise Refusal(f"there is no target '{selection.target}'; {suggest(selection.target, names)}")
    given = selection.model_dump(exclude_none=True)
    clauses = ["t.deployment = %(deployment)s", *(_FILTERS[name] for name in given)]
    if not resolved:
        clauses.append("d.status = 'dead'")
    return " AND ".join(clauses), given | {"deployment": config.name, "ids": list(selection.ids or ())}


def count(config: Config, connection: Connection, selection: Selection, resolved: bool = False) -> int:
    where, values = condition(config, connection, selection, resolved)
    return int(connection.execute(f"SELECT count(*) FROM {LETTERS} WHERE {where}", values).fetchall()[0][0])


def groups(config: Config, connection: Connection, selection: Selection, limit: int) -> list[Row]:
    """The largest by target, type and error code. Each has its oldest error, and totals over all groups."""
    where, values = condition(config, connection, selection)
    return read_rows(connection, _GROUPS.format(where=where), values | {"limit": limit})


def reach(config: Config, connection: Connection, selection: Selection) -> Row:
    """What a command would act on: its `letters`, the events `waiting` behind them, and those `in_doubt`."""
    where, values = condition(config, connection, selection)
    return read_rows(connection, _REACH.format(where=where), values)[0]


def listing(
    config: Config,
    connection: Connection,
    selection: Selection,
    resolved: bool = False,
    after: int = 0,
    page_rows: int = PAGE_ROWS,
) -> Iterator[Row]:
    """Oldest first, without payloads. No transaction stays open between pages, however slow the reader."""
    where, values = condition(config, connection, selection, resolved)
    query = f"SELECT {_SUMMARY} FROM {LETTERS} WHERE {where} AND d.id > %(last)s"
    query += f" ORDER BY d.id LIMIT {page_rows:d}"

    def rows(last: int = after) -> Iterator[Row]:
        while page := read_rows(connection, query, values | {"last": last}):
            yield from page
            last = page[-1]["id"]

    return rows()


def show(config: Config, connection: Connection, id: int, max_behind: int) -> Row | None:
    """One dead letter with its original `value` and `headers`, and the first events `behind` it."""
    query = f"SELECT {_SUMMARY}, d.value, d.headers FROM {LETTERS} WHERE t.deployment = %s AND d.id = %s"
    for letter in read_rows(connection, query, [config.name, id]):
        behind = read_rows(connection, _BEHIND, [id, max_behind])
        return letter | {"headers": unpack_headers(letter["headers"]), "behind": behind}
    return None


def lane_now(connection: Connection, id: int) -> Row | None:
    """What has become of a dead letter's lane: its size and its first event, or None once it has drained."""
    return next(iter(read_rows(connection, _LANE, [id])), None)


def read_rows(connection: Connection, query: str, values: Row | list[Any]) -> list[Row]:
    return connection.cursor(row_factory=dict_row).execute(query, values, prepare=False).fetchall()
