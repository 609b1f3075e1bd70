"""The node's half of a pull: serve what is owed a page at a time, and retire what the centre confirms.

A cursor names its pull, and how far that has come in each class. Serving stamps each row with the pull, and
reconciling retires only rows with that stamp. So no cursor, be it stale, forged or another spool's, retires a
row that merely sorts before it.
"""

import json
import re
import secrets
from typing import Annotated, NamedTuple

import msgspec

from ...runtime.errors import describe
from ..publishing.errors import SpoolError
from .backlog import DAMAGE, LISTED, behind, set_aside
from .file import File
from .rows import DAMAGED, FORWARDED, HELD, PENDING, RECONCILED, REFUSED, REJECTED, now, verified

PROTOCOL = 1
PAGE_ROWS = 5000
PAGE_BYTES = 2**20
_Version = Annotated[int, msgspec.Meta(ge=1, lt=2**53)]
_OWED = (PENDING, HELD, REFUSED)
#: A merge of three ranges of the index, each of them in order already.
AFTER = (
    " UNION ALL ".join(
        f"SELECT version, checksum, event, {behind(DAMAGED)} FROM events INDEXED BY by_state"
        f" WHERE state = {state} AND settled = 0 AND urgent = ?1 AND version > ?2"
        for state in _OWED
    )
    + " ORDER BY version"
)


class BadRequest(SpoolError):
    """The centre's request is at fault, and the spool is not."""


class Ask(msgspec.Struct, forbid_unknown_fields=True):
    deployment: str
    cursor: str | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=PAGE_ROWS)] = PAGE_ROWS


class Served(msgspec.Struct, gc=False):
    version: _Version
    checksum: int
    event: msgspec.Raw


class Page(msgspec.Struct):
    spool: str
    rows: list[Served]
    cursor: str
    more: bool
    damaged: int
    """Rows that cannot be served. Each holds back its lane."""


class Confirm(msgspec.Struct, forbid_unknown_fields=True):
    deployment: str
    cursor: str
    rejected: dict[_Version, str] = {}


class Retired(msgspec.Struct):
    reconciled: int
    rejected: int


#: Over HTTP: the path of each request, and its reply.
ROUTES = {Ask: (f"/v{PROTOCOL}/pull", Page), Confirm: (f"/v{PROTOCOL}/reconcile", Retired)}


class _Cursor(NamedTuple):
    pull: int
    generation: int
    bulk: int
    urgent: int


def _parse(file: File, text: str) -> _Cursor:
    if not re.fullmatch(re.escape(file.uid) + r"(\.[0-9]{1,18}){4}", text):
        raise BadRequest("this spool did not give out that cursor; start again without one")
    return _Cursor(*map(int, text.split(".")[1:]))


def answer(file: File, request: Ask | Confirm) -> Page | Retired:
    return serve(file, request) if isinstance(request, Ask) else reconcile(file, request)


def serve(file: File, ask: Ask) -> Page:
    cursor = None if ask.cursor is None else _parse(file, ask.cursor)
    rows: list[Served] = []
    skipped: list[int] = []
    with file.writing() as db:
        (generation,) = file.one("SELECT generation FROM spool")
        if cursor is None or cursor.generation != generation:
            cursor = _Cursor(secrets.randbits(47), generation, 0, 0)
        reached = [cursor.bulk, cursor.urgent]
        seen, size, more, damaged = 0, 0, False, None
        for urgent in (1, 0):
            found = db.execute(AFTER, (urgent, reached[urgent]))
            for version, expected, event, stopped in found:
                if more := seen >= ask.limit or size >= PAGE_BYTES or damaged is not None:
                    break
                seen += 1
                reached[urgent] = version
                if stopped:
                    skipped.append(version)
                    continue
                if verified(version, expected, event):
                    rows.append(Served(version, expected, msgspec.Raw(event)))
                    size += len(event)
                else:
                    damaged = version  # The page ends here, and the next one knows which lane to leave out.
            found.close()
        if damaged:
            set_aside(file, DAMAGED, {damaged: DAMAGE})
        db.execute(
            f"UPDATE events SET served = ? WHERE {LISTED}",
            (cursor.pull, json.dumps([row.version for row in rows])),
        )
        # They may have been in a page that never arrived.
        db.execute(
            f"UPDATE events SET served = NULL WHERE {LISTED} AND served NOT NULL", (json.dumps(skipped),)
        )
        (unservable,) = file.one(f"SELECT sum(count) FROM totals WHERE slot / 2 = {DAMAGED}")
    text = ".".join(map(str, (file.uid, cursor.pull, generation, *reached)))
    return Page(file.uid, rows, text, more, unservable)


def reconcile(file: File, confirm: Confirm) -> Retired:
    """Safe to repeat. It covers every page of the pull up to the cursor."""
    cursor, time = _parse(file, confirm.cursor), now()
    with file.writing() as db:
        if file.one("SELECT generation FROM spool") != (cursor.generation,):
            return Retired(0, 0)  # Rows may have changed class, so its positions no longer say what it saw.
        rejected = db.executemany(
            f"UPDATE events SET state = {REJECTED}, settled = ?, reason = ? WHERE version = ? AND served = ?"
            f" AND +state < {FORWARDED} AND version <= CASE urgent WHEN 1 THEN ? ELSE ? END",
            [
                (time, describe(reason), version, cursor.pull, cursor.urgent, cursor.bulk)
                for version, reason in confirm.rejected.items()
            ],
        ).rowcount
        reconciled = sum(
            db.execute(
                f"UPDATE events INDEXED BY by_state SET state = {RECONCILED}, settled = ?, reason = NULL"
                f" WHERE state IN {_OWED} AND settled = 0 AND urgent = ? AND version <= ? AND served = ?",
                (time, urgent, reached, cursor.pull),
            ).rowcount
            for urgent, reached in ((1, cursor.urgent), (0, cursor.bulk))
        )
    return Retired(reconciled, max(rejected, 0))
