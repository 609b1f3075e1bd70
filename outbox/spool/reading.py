"""What a spool holds: its rows, and the figures of its backlog."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ...runtime.errors import suggest
from ...schemas.events.event import exact_json
from .file import FORMAT, File
from .rows import FORWARDED, HELD, STATE_NAMES, moment, now, verified

PAGE_ROWS = 500
PAGE_BYTES = 4 * 2**20
_OLDEST = "SELECT written FROM events WHERE state = ? AND settled = 0 AND urgent = ? ORDER BY version LIMIT 1"


@dataclass(frozen=True)
class SpoolRow:
    """Of a damaged row only the fields up to `parent_id` are known, and the others are None."""

    id: str
    version: int
    state: str
    reason: str | None
    urgent: bool
    link_key: str
    correlation_id: str | None
    parent_id: str | None
    time: datetime | None = None
    node: str | None = None
    type: str | None = None
    op: str | None = None
    tenant: str | None = None
    traceparent: str | None = None
    metadata: dict[str, Any] | None = None
    payload: dict[str, Any] | None = None


@dataclass(frozen=True)
class Backlog:
    count: int
    bytes: int
    oldest_age_seconds: float | None


@dataclass(frozen=True)
class SpoolStatus:
    path: str
    format: int
    file_bytes: int
    last_version: int
    owed: Backlog
    urgent: Backlog
    bulk: Backlog
    states: dict[str, int]
    held: int
    """Pending rows that were found waiting behind an abandoned one."""


def page(file: File, after: int, state: str | None, **equal: str | None) -> list[SpoolRow]:
    """The next rows by version. `equal` has columns and their values."""
    given = {column: value for column, value in equal.items() if value is not None}
    where = "".join(f" AND {column} = ?" for column in given)
    if state is not None:
        name = state.strip().lower().replace("-", "_").replace(" ", "_")
        if name not in STATE_NAMES:
            raise ValueError(f"no state {state!r}; {suggest(name, set(STATE_NAMES))}")
        numbers = ", ".join(str(number) for number, each in enumerate(STATE_NAMES) if each == name)
        where += f" AND +state IN ({numbers})"  # Its index would have to be sorted for every page.
    rows, size = [], 0
    with file.reading() as db:
        cursor = db.execute(
            "SELECT version, checksum, event, id, state, reason, urgent, link_key, correlation_id, parent_id"
            f" FROM events WHERE version > ?{where} ORDER BY version LIMIT {PAGE_ROWS}",
            (after, *given.values()),
        )
        for version, expected, event, id, number, reason, urgent, *links in cursor:
            if number not in range(len(STATE_NAMES)):
                raise file.damaged(f"the row of version {version} has no known state")
            if number == HELD:
                reason = "it waits behind an abandoned row of its lane"
            fields: list[Any] = [id, version, STATE_NAMES[number], reason, bool(urgent), *links]
            if it := verified(version, expected, event):
                fields += [moment(it.time), it.node, it.type, it.op, it.tenant, it.traceparent]
                fields += [it.metadata and exact_json.decode(it.metadata), exact_json.decode(it.payload)]
                size += len(event)
            else:
                fields[3] = reason or "it is damaged"
            rows.append(SpoolRow(*fields))
            if size >= PAGE_BYTES:
                break
        cursor.close()
    return rows


def status(file: File) -> SpoolStatus:
    with file.reading() as db:
        totals = db.execute("SELECT slot / 2, slot % 2, count, bytes FROM totals").fetchall()
        owed = [
            (urgent, count, size, db.execute(_OLDEST, (state, urgent)).fetchone())
            for state, urgent, count, size in totals
            if state < FORWARDED and count
        ]
        (last_version,) = file.one("SELECT last_version FROM spool")
        file_bytes = file.one("PRAGMA page_count")[0] * file.one("PRAGMA page_size")[0]
    if not all(first for *_, first in owed):
        raise file.damaged("it counts rows that it cannot find")

    def backlog(*classes: int) -> Backlog:
        parts = [part for part in owed if part[0] in classes]
        age = max(now() - min(part[3][0] for part in parts), 0) / 1e6 if parts else None
        return Backlog(sum(part[1] for part in parts), sum(part[2] for part in parts), age)

    states = dict.fromkeys(STATE_NAMES, 0)
    for state, _, count, _ in totals:
        states[STATE_NAMES[state]] += count
    held = sum(count for state, _, count, _ in totals if state == HELD)
    return SpoolStatus(
        str(file.path), FORMAT, file_bytes, last_version, backlog(0, 1), backlog(1), backlog(0), states, held
    )


def check(file: File) -> None:
    """Read the whole file, and raise at the first damage."""
    with file.reading() as db:
        if (found := file.one("PRAGMA integrity_check(1)")[0]) != "ok":
            raise file.damaged(" ".join(found.split()))
        rows = db.execute("SELECT version, checksum, event, id FROM events WHERE +state < 4")
        for version, expected, event, id in rows:
            if not verified(version, expected, event):
                raise file.damaged(
                    f"the row {id!r} does not match its checksum",
                    "it will be set aside; write its event again, and run `laneway spool reject` for it",
                )
