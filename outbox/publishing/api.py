"""`laneway.publish`, called from Python. The rules live in the SQL function."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, Literal, TypedDict, Unpack

import msgspec
import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from ...schemas.events.event import exact_encoder
from .calls import Values, explained, perform, steps
from .errors import InvalidEvent, NoTransaction

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class Options(TypedDict, total=False):
    """The keyword arguments of `publish`, for its other forms."""

    op: Literal["upsert", "delete"]
    link_key: str | None
    idempotency_key: str | None
    tenant: str | None
    metadata: Mapping[str, Any] | None
    traceparent: str | None


def publish(
    conn: psycopg.Connection[Any],
    type: str,
    payload: Mapping[str, Any],
    *,
    op: Literal["upsert", "delete"] = "upsert",
    link_key: str | None = None,
    idempotency_key: str | None = None,
    tenant: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    traceparent: str | None = None,
    schema: str = "laneway",
) -> int:
    """Add an event to the connection's transaction, and return its version. Never commits."""
    _require_transaction(conn, psycopg.Connection, "publish")
    values = values_of(type, payload, op, link_key, idempotency_key, tenant, metadata, traceparent)
    # A cursor of our own, since the caller's factories may change placeholders and rows.
    with explained(schema), psycopg.Cursor(conn, row_factory=tuple_row) as cursor:
        return perform(steps(conn, schema, values), lambda *step: cursor.execute(*step).fetchall()[0])


async def apublish(
    conn: psycopg.AsyncConnection[Any],
    type: str,
    payload: Mapping[str, Any],
    *,
    schema: str = "laneway",
    **options: Unpack[Options],
) -> int:
    """`publish`, for an async connection."""
    _require_transaction(conn, psycopg.AsyncConnection, "apublish")
    plan = steps(conn, schema, values_of(type, payload, **options))
    with explained(schema):
        async with psycopg.AsyncCursor(conn, row_factory=tuple_row) as cursor:
            step = next(plan)
            while True:
                await cursor.execute(*step)
                try:
                    step = plan.send((await cursor.fetchall())[0])
                except StopIteration as end:
                    return int(end.value)


def _require_transaction(conn: psycopg.BaseConnection[Any], expected: type, function: str) -> None:
    if not isinstance(conn, expected):
        raise TypeError(f"{function} needs a psycopg 3 {expected.__name__}, and got {type(conn).__name__}")
    # In a pipeline the status says ACTIVE, inside a transaction or not. Only a sync tells which.
    status = conn.info.transaction_status
    unsynced = status == TransactionStatus.ACTIVE and not getattr(conn, "_num_transactions", 0)
    if conn.autocommit and (status == TransactionStatus.IDLE or unsynced):
        raise NoTransaction(
            f"the connection is in autocommit mode; call {function} inside `conn.transaction()`, "
            "together with the change that it reports"
        )


def values_of(
    type: str,
    payload: object,
    op: str = "upsert",
    link_key: str | None = None,
    idempotency_key: str | None = None,
    tenant: str | None = None,
    metadata: object = None,
    traceparent: str | None = None,
) -> Values:
    texts = {"link_key": link_key, "idempotency_key": idempotency_key, "tenant": tenant}
    texts |= {"type": type, "op": op, "traceparent": traceparent}
    for name, text in texts.items():
        _check(text, name)
    extra = None if metadata is None else _json(metadata, "metadata")
    return texts | {"payload": _json(payload, "payload"), "metadata": extra}


def _json(value: object, name: str) -> str:
    try:
        plain = msgspec.to_builtins(value, builtin_types=[Decimal], str_keys=True, enc_hook=_mapping)
        _check(plain, name)
        return exact_encoder.encode(plain).decode()
    except (TypeError, RecursionError) as error:
        raise InvalidEvent(f"the {name} cannot be written as JSON: {error}") from None


def _mapping(value: object) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(
            f"it holds a {type(value).__name__}; convert that to text, a number, a list or a dict"
        )
    return dict(value)


def _check(value: object, path: str) -> None:
    """The encoder would write NaN as null, and Postgres refuses these characters without saying where."""
    if isinstance(value, str):
        if found := _UNSTORABLE.search(value):
            raise InvalidEvent(f"{path} holds U+{ord(found[0]):04X}, which Postgres cannot store; remove it")
    elif isinstance(value, float | Decimal):
        if not Decimal(value).is_finite():
            raise InvalidEvent(f"{path} is {value}, which JSON cannot hold; send it as text, or as None")
    elif isinstance(value, dict):
        for key, each in value.items():
            _check(key, f"a field name in {path}")
            _check(each, f"{path}.{key}")
    elif isinstance(value, list | tuple):
        for index, each in enumerate(value):
            _check(each, f"{path}[{index}]")
