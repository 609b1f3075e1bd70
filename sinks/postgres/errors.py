"""Which Postgres errors are one event's fault, and which would stop any event."""

import re
from functools import cache

import psycopg

from ...runtime.errors import describe
from ...runtime.postgres import complaint
from ..base import Blocked, Failure, Reject, Retry, Unavailable
from ..fence import collision
from .table import Table

COLLISION, CASCADE, LOCKED = "LW001", "LW002", "55P03"
INEXACT, RESPELT = "laneway_inexact ", "laneway_respelt "
#: The constraints that an event of another row can satisfy.
TAKEN, UNRELATED = (
    ("unique_violation", "exclusion_violation"),
    ("foreign_key_violation", "restrict_violation"),
)
#: SQLSTATE classes that no event causes: connection, feature, transaction state, authorization, database,
#: schema, rollback, rights and names, resources, locks, operator, system, snapshot, configuration, internal.
OUTAGE_CLASSES = ("08", "0A", "25", "28", "3D", "3F", "40", "42", "53", "55", "57", "58", "72", "F0", "XX")
#: Within those, the states that types such as tsvector, ltree and geometry also give for a bad value.
AMBIGUOUS = ("0A000", "42601", "XX000")

_WAITED = "end the transaction that holds the lock, or raise the target's timeout"
_CAUSES = {
    "25006": ("read_only", "point dsn at a primary that accepts writes"),
    "3F000": ("missing_table", "create it"),
    "42P01": ("missing_table", "create it"),
    "42501": ("permission_denied", "grant that right to the user in dsn"),
    "53100": ("full", "free some disk space on the server"),
    "55P03": ("timeout", _WAITED),
    "57014": ("timeout", _WAITED),
}


def is_outage(error: psycopg.Error) -> bool:
    return error.sqlstate is None or error.sqlstate[:2] in OUTAGE_CLASSES


def outage(error: psycopg.Error, table: str) -> Unavailable:
    problem = f"cannot write to {table}: {complaint(error)}"
    if error.sqlstate is None:  # libpq gives none for a connection that failed or broke
        if re.search("authentication failed|no password supplied", problem):
            return Unavailable(f"{problem}; correct the user and password in dsn", code="authentication")
        return Unavailable(problem, code="unreachable")
    if error.sqlstate in _CAUSES:
        code, fix = _CAUSES[error.sqlstate]
        if "must be owner" in problem:
            fix = "make the user in dsn its owner, or a member of that role"
        return Unavailable(f"{problem}; {fix}", code=code)
    return Unavailable(problem, code=condition(error.sqlstate))


def fault(
    table: Table, state: str, message: str, field: str | None, constraint: str | None, max_wait: float
) -> Failure:
    """An event's failure. Postgres quotes rows in an error's detail, which never gets here."""
    if state == COLLISION:
        return collision(
            f"this key in {table.name}; for tenants, set tenant_column and make it part of the unique index; "
            "for types, give each a table of its own"
        )
    if state == LOCKED:
        return Blocked(f"{table.name}: another transaction holds a lock that this row needs", code="locked")
    if state == CASCADE:
        return Blocked(
            f"{table.name}: this delete would cascade to rows that other events decide, so it waits for "
            "those; if none will come, delete or change the rows that refer to this one",
            code="cascade",
            seconds=max_wait,
        )
    if RESPELT in message and not field:
        problem = (
            f"{table.name}: another row has this key in another spelling, and its delete has not arrived"
        )
        return Blocked(problem, code="equal_key", seconds=max_wait)
    code = condition(state)
    if state in AMBIGUOUS:
        code = "invalid_text_representation"
    if state.startswith("22") or state in AMBIGUOUS:  # These messages quote the value.
        inexact = INEXACT in message
        code = "inexact_number" if inexact else code
        message = "it would be rounded" if inexact else code.replace("_", " ")
    for column in (*table.key, table.tenant, *table.columns.values()):
        if column and column.name == field:
            message = f"field '{field}' does not fit its column of type {column.declared}: {message}"
    message = describe(f"{table.name}: {message}")
    if constraint and code in TAKEN + UNRELATED:  # Without one, it is a trigger's own word.
        return Blocked(message, code=code, seconds=max_wait)
    return (Retry if code in UNRELATED else Reject)(message, code=code)


@cache
def condition(state: str) -> str:
    """The name that the Postgres manual gives a SQLSTATE, such as check_violation."""
    try:
        name = psycopg.errors.lookup(state).__name__
    except KeyError:
        return f"sqlstate_{state.lower()}"
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name.rstrip("_")).lower()
