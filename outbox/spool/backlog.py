"""How rows change state. A row that is set aside holds back the rest of its lane, and no other."""

import json
from collections.abc import Iterable, Mapping

import structlog

from ...runtime.errors import describe
from ..publishing.errors import SpoolError
from .file import File
from .rows import DAMAGED, FORWARDED, HELD, PENDING, RECONCILED, REFUSED, REJECTED, Row, now, verified

PURGE_ROWS = 1000
PURGE_BYTES = 4 * 2**20
DAMAGE = "its checksum does not match, so the file was changed or the disk is failing"
DISAGREEMENT = "its rows and their index disagree"
LISTED = "version IN (SELECT value FROM json_each(?))"


def behind(*states: int) -> str:
    """SQL: an earlier row of this one's lane is in one of these states."""
    return (
        "EXISTS (SELECT 1 FROM events e INDEXED BY stopped_lanes WHERE e.link_key = events.link_key"
        f" AND e.state BETWEEN 1 AND 3 AND e.state IN ({', '.join(map(str, states))})"
        " AND e.version < events.version)"
    )


_STOPPED = behind(REFUSED, DAMAGED)
DUE = (
    f"SELECT version, checksum, event, {_STOPPED} FROM events INDEXED BY by_state"
    f" WHERE state = {PENDING} AND settled = 0 AND urgent = ? ORDER BY version"
)
EXPIRED = (
    "SELECT version, length(event) FROM events INDEXED BY by_state WHERE state = ? AND settled <= ? LIMIT ?"
)


def take(file: File, max_rows: int, max_bytes: int) -> list[Row]:
    """The next rows to push, urgent ones first. Of each lane they are the oldest that are owed."""
    stuck = None
    while True:
        rows: list[Row] = []
        held, damaged, size = [], [], 0
        with file.reading() as db:
            # A flood of urgent rows still leaves the others a tenth of each batch.
            for urgent, share in ((1, 0.9), (0, 1)):
                cursor = db.execute(DUE, (urgent,))
                for version, expected, event, stopped in cursor:
                    if stopped:
                        held.append(version)
                    elif entry := verified(version, expected, event):
                        rows.append((version, entry))
                        size += len(event)
                    else:
                        damaged.append(version)
                    if len(rows) + len(held) + len(damaged) >= max_rows * share or size >= max_bytes * share:
                        break
                cursor.close()
        if held or damaged:
            if stuck == (held, damaged):
                raise file.damaged(DISAGREEMENT)
            stuck = held, damaged
            with file.writing() as db:
                set_aside(file, DAMAGED, dict.fromkeys(damaged, DAMAGE))
                db.execute(
                    f"UPDATE events SET state = {HELD} WHERE {LISTED} AND +state = {PENDING} AND {_STOPPED}",
                    (json.dumps(held),),
                )
        if not damaged and (rows or not held):
            return rows


def set_aside(file: File, state: int, reasons: Mapping[int, str]) -> None:
    for version, reason in reasons.items():
        structlog.get_logger().error("a row is set aside, and its lane waits", version=version, error=reason)
    file.db.executemany(
        "UPDATE events SET state = ?, reason = ? WHERE version = ? AND state < ?",
        [(state, describe(reason), version, state) for version, reason in reasons.items()],
    )


def settle(file: File, forwarded: Iterable[int], refused: Mapping[int, str]) -> None:
    with file.writing() as db:
        db.execute(
            f"UPDATE OR ROLLBACK events SET state = {FORWARDED}, settled = ?"
            f" WHERE {LISTED} AND +state < {FORWARDED}",
            (now(), json.dumps(list(forwarded))),
        )
        set_aside(file, REFUSED, refused)


def retry(file: File, ids: Iterable[str] | None) -> int:
    """Make abandoned rows pending again: these, or all."""
    return _resolve(file, ids, f"state = {PENDING}, reason = NULL")


def reject(file: File, ids: Iterable[str], reason: str) -> int:
    """Give abandoned rows up for good, so that their lanes go on."""
    change = f"state = {REJECTED}, settled = ?, reason = ? || '; before that: ' || reason"
    return _resolve(file, ids, change, now(), describe(reason))


def _resolve(file: File, ids: Iterable[str] | None, change: str, *values: object) -> int:
    update = f"UPDATE events SET {change} WHERE state IN ({REFUSED}, {DAMAGED})"
    with file.writing() as db:
        db.execute("UPDATE spool SET generation = generation + 1")
        if ids is None:
            return db.execute(update, values).rowcount
        distinct = dict.fromkeys(ids)
        for id in distinct:
            if not db.execute(f"{update} AND id = ?", (*values, id)).rowcount:
                raise SpoolError(
                    f"no abandoned row has the id {id!r}, so nothing was changed; "
                    "see `laneway spool show --state push_abandoned`"
                )
        return len(distinct)


def purge_page(file: File, before: int, rejected: bool = False) -> int:
    """Drop one page of the rows that were settled by then, and say how many."""
    for state in _purgeable(rejected):
        with file.reading() as db:
            found = db.execute(EXPIRED, (state, before, PURGE_ROWS)).fetchall()
        versions, size = [], 0
        for version, length in found:
            versions.append(version)
            if (size := size + (length or 0)) >= PURGE_BYTES:
                break
        if versions:
            with file.writing() as db:
                # The row itself must say that it is settled, whatever the index said.
                delete = f"DELETE FROM events WHERE {LISTED} AND +state = ?"
                if count := db.execute(delete, (json.dumps(versions), state)).rowcount:
                    return count
    return 0


def purge(file: File, seconds: float, rejected: bool = False, dry_run: bool = False) -> int:
    """With 0 seconds the clock has no say, so rows also go that were settled while it was ahead."""
    before, total = now() - int(seconds * 1e6) if seconds else 2**63 - 1, 0
    if dry_run:
        query = "SELECT count(*) FROM events INDEXED BY by_state WHERE state = ? AND settled <= ?"
        with file.reading() as db:
            return sum(db.execute(query, (state, before)).fetchone()[0] for state in _purgeable(rejected))
    while count := purge_page(file, before, rejected):
        total += count
    return total


def _purgeable(rejected: bool) -> tuple[int, ...]:
    return (FORWARDED, RECONCILED, REJECTED) if rejected else (FORWARDED, RECONCILED)
